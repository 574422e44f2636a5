import * as api from "./api.js";

const $ = (id) => document.getElementById(id);
const STAGES = {
  waiting: "Waiting for the model",
  parsing: "Reading the text",
  asking: "Writing questions",
  checking: "Checking the questions",
};
const text = $("text");
let quiz = { text: "", terms: [], name: "Questions", questions: [] };
let earlier = [];  // For Undo.
let isBusy = false;
let isSaved = true;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function change(changes) {
  earlier.push(structuredClone(quiz));
  quiz = { ...quiz, ...changes };
  isSaved = false;
  draw();
}

// Where a question's sentence begins, or -1 if the text no longer has it.
function sentenceStart({ sentence, answer, start }) {
  if (answer === null) return quiz.text.indexOf(sentence);
  if (!quiz.text.startsWith(answer, start)) return -1;
  const found = quiz.text.lastIndexOf(sentence, start);
  return found >= 0 && found + sentence.length >= start + answer.length ? found : -1;
}

function drawMarks(current) {
  const parts = [];
  let cursor = 0;
  const marked = quiz.questions.filter((x) => x.answer && quiz.text.startsWith(x.answer, x.start));
  for (const asked of marked.sort((a, b) => a.start - b.start || (b === current) - (a === current))) {
    const start = Math.max(asked.start, cursor), end = asked.start + asked.answer.length;
    if (end <= start) continue;
    const className = asked === current ? "current" : "";
    parts.push(quiz.text.slice(cursor, start), element("mark", { className }, quiz.text.slice(start, end)));
    cursor = end;
  }
  $("marks").replaceChildren(...parts, `${quiz.text.slice(cursor)}\n`);
  const shown = $("marks").querySelector(".current");
  if (shown) text.scrollTop = shown.offsetTop - text.clientHeight / 3;
  $("marks").scrollTop = text.scrollTop;
}

function fit(box) {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
}

function card(asked, n) {
  const made = $("card").content.firstElementChild.cloneNode(true);
  const box = made.querySelector(".question");
  box.value = asked.question;
  box.ariaLabel = `Question ${n + 1}`;
  box.oninput = () => { asked.question = box.value; isSaved = false; fit(box); };
  const first = sentenceStart(asked), { sentence, answer } = asked;
  const at = answer === null ? -1 : first >= 0 ? asked.start - first : sentence.indexOf(answer);
  made.querySelector(".sentence").append(...(at < 0 ? [sentence]
    : [sentence.slice(0, at), element("mark", {}, answer), sentence.slice(at + answer.length)]));
  const options = asked.choices.length > 1 ? asked.choices : [];
  made.querySelector(".options").append(...options.map((value, i) => element("li", {}, element("input", {
    value,
    readOnly: i === asked.correct_choice,
    ariaLabel: `${i === asked.correct_choice ? "Right" : "Wrong"} option of question ${n + 1}`,
    oninput: (event) => { asked.choices[i] = event.target.value; isSaved = false; },
  }))));
  for (const button of made.querySelectorAll("button")) {
    button.ariaLabel = `${button.textContent}, question ${n + 1}`;
    button.onclick = () => act(button.dataset.action, n);
  }
  made.addEventListener("focusin", () => drawMarks(asked));
  return made;
}

function draw() {
  if (text.value !== quiz.text) text.value = quiz.text;
  $("questions").replaceChildren(...quiz.questions.map(card));
  document.querySelectorAll(".question").forEach(fit);
  $("empty").hidden = quiz.questions.length > 0;
  $("undo").hidden = !earlier.length;
  $("export").ariaDisabled = !quiz.questions.length;
  drawMarks();
}

function focusCard(n, selector) {
  const cards = $("questions").children;
  (cards[Math.min(n, cards.length - 1)]?.querySelector(selector) ?? $("questions-title")).focus();
}

function act(action, n) {
  const questions = [...quiz.questions], asked = questions[n];
  if (action === "show") {
    const start = asked.answer === null ? Math.max(sentenceStart(asked), 0) : asked.start;
    text.focus();
    text.setSelectionRange(start, start + (asked.answer ?? asked.sentence).length);
    drawMarks(asked);
    return;
  }
  const to = n + { up: -1, down: 1, drop: 0 }[action];
  if (to < 0 || to >= questions.length) return;
  questions.splice(n, 1);
  if (action !== "drop") questions.splice(to, 0, asked);
  change({ questions });
  $("status").textContent = action === "drop" ? `Question ${n + 1} is dropped.` : `It is now question ${to + 1}.`;
  focusCard(to, `[data-action="${action}"]`);
}

// Runs one call at a time. The text cannot change meanwhile, since the answers are places in it.
async function busy(message, work) {
  if (isBusy) return;
  const setBusy = (value) => {
    isBusy = text.readOnly = $("generate").ariaDisabled = $("selection").ariaDisabled = value;
    $("progress").hidden = !value;
  };
  setBusy(true);
  $("progress").removeAttribute("value");
  $("error").textContent = "";
  $("status").textContent = message;
  try {
    $("status").textContent = await work();
  } catch (error) {
    $("status").textContent = "";
    $("error").textContent = error.message;
  } finally {
    setBusy(false);
  }
}

function warn(warnings) {
  $("warnings").replaceChildren(...warnings.map((x) => element("li", {}, `${x[0].toUpperCase()}${x.slice(1)}.`)));
}

async function ask(options) {
  if (!quiz.text.trim()) throw new Error("Paste a text or open a file first.");
  const chosen = { choices: Number($("choices").value) || null, verify: $("verify").checked };
  const found = await api.generate({ text: quiz.text, terms: quiz.terms, ...chosen, ...options }, (progress) => {
    if ($("status").textContent !== STAGES[progress.stage]) $("status").textContent = STAGES[progress.stage];
    if (progress.total) Object.assign($("progress"), { max: progress.total, value: progress.done });
  });
  warn(found.warnings);
  return found.questions;
}

function askAboutSelection() {
  busy(STAGES.waiting, async () => {
    const answer = quiz.text.slice(text.selectionStart, text.selectionEnd);
    if (!answer.trim()) throw new Error("Select the words to ask about first.");
    const [asked] = await ask({ answer, answer_start: api.codePoints(quiz.text, text.selectionStart) });
    if (!asked) return "No question was found.";
    change({ questions: [...quiz.questions, asked] });
    focusCard(quiz.questions.length - 1, ".question");
    return `Question ${quiz.questions.length} is added.`;
  });
}

function open(file) {
  if (!file) return;
  busy(`Reading ${file.name}`, async () => {
    const { max_bytes: most } = await api.info();
    if (file.size > most) throw new Error(`${file.name} is larger than ${most / 1e6} MB.`);
    const found = await api.read(file);
    const name = file.name.replace(/\.\w+$/, "").slice(0, 100) || "Questions";
    change({ text: found.text.replace(/\r\n?/g, "\n"), terms: found.terms, name, questions: [] });
    warn(found.warnings);
    $("generate").focus();
    return `${file.name} is read.`;
  });
}

// The answers after an edit move with it.
text.oninput = () => {
  const [before, now] = [quiz.text, text.value];
  const tail = now.length - text.selectionEnd;
  let head = 0;
  while (head < Math.min(before.length, now.length) - tail && before[head] === now[head]) head++;
  for (const asked of quiz.questions) if (asked.start >= head) asked.start += now.length - before.length;
  quiz.text = now;
  drawMarks();
};
text.onscroll = () => { $("marks").scrollTop = text.scrollTop; };
text.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) { event.preventDefault(); askAboutSelection(); }
};
$("selection").onclick = askAboutSelection;
$("ask").onsubmit = (event) => {
  event.preventDefault();
  busy(STAGES.waiting, async () => {
    const questions = await ask({ num_questions: Number($("count").value) });
    const place = (asked) => (asked.answer === null ? sentenceStart(asked) : asked.start);
    change({ questions: questions.sort((a, b) => place(a) - place(b)) });
    return `${questions.length} ${questions.length === 1 ? "question" : "questions"}.`;
  });
};
$("save").onsubmit = (event) => {
  event.preventDefault();
  busy("Exporting", async () => {
    if (!quiz.questions.length) throw new Error("There are no questions to export yet.");
    const blank = quiz.questions.findIndex((asked) => !asked.question.trim());
    if (blank >= 0) throw new Error(`Question ${blank + 1} is empty. Write it or drop it.`);
    const lost = quiz.questions.findIndex((asked) => sentenceStart(asked) < 0);
    if (lost >= 0) throw new Error(`The sentence of question ${lost + 1} has changed. Ask about it again, and drop the old one.`);
    const file = await api.exported(quiz.text, quiz.questions, $("format").value, quiz.name);
    const link = element("a", { href: URL.createObjectURL(file), download: file.name });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
    isSaved = true;
    return `${file.name} is saved.`;
  });
};
$("undo").onclick = () => {
  if (isBusy) return;
  quiz = earlier.pop();
  draw();
  $("status").textContent = "Undone.";
  if ($("undo").hidden) $("questions-title").focus();
};
$("open").onclick = () => $("file").click();
$("file").onchange = () => { open($("file").files[0]); $("file").value = ""; };
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  const { files } = event.dataTransfer;
  document.body.classList.remove("dragging");
  if (!files.length) return;
  event.preventDefault();
  if (files.length > 1) $("error").textContent = "Drop one file at a time.";
  else open(files[0]);
};
window.onresize = () => document.querySelectorAll(".question").forEach(fit);
window.onbeforeunload = (event) => { if (!isSaved && quiz.questions.length) event.preventDefault(); };
quiz.text = text.value;  // A browser may have restored it.
draw();
