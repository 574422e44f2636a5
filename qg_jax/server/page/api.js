// Calls to the server. It counts offsets in code points, and JavaScript in UTF-16 units.

async function post(path, body, type = "application/json") {
  const response = await fetch(`api/${path}`, { method: "POST", body, headers: { "Content-Type": type } })
    .catch(() => { throw new Error("The server does not answer. Is qg-jax serve still running?"); });
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.detail ?? `The server failed with status ${response.status}.`);
  }
  return response;
}

export const codePoints = (text, units) => Array.from(text.slice(0, units)).length;

export async function info() {
  return (await fetch("api/info")).json();
}

export async function read(file) {
  return (await post(`read?name=${encodeURIComponent(file.name)}`, file, "application/octet-stream")).json();
}

// Each question gets a `start`, which is its answer's offset in UTF-16 units.
export async function generate(ask, onProgress) {
  const response = await post("generate", JSON.stringify({ ...ask, stream: true }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let held = "", chunk; !(chunk = await reader.read()).done;) {
    const lines = (held + chunk.value).split("\n");
    held = lines.pop();
    for (const line of lines.map((text) => JSON.parse(text))) {
      if (line.detail) throw new Error(line.detail);
      if (line.progress) { onProgress(line.progress); continue; }
      const characters = Array.from(ask.text);
      for (const asked of line.questions) {
        asked.start = asked.answer === null ? -1 : characters.slice(0, asked.answer_start).join("").length;
      }
      return line;
    }
  }
  throw new Error("The server stopped before it had the questions.");
}

export async function exported(text, questions, format, name) {
  const rows = questions.map(({ start, ...row }) => (
    { ...row, answer_start: row.answer === null ? null : codePoints(text, start) }));
  const response = await post("export", JSON.stringify({ text, questions: rows, format, name }));
  const fileName = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  return new File([await response.blob()], fileName);
}
