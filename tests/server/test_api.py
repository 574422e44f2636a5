import dataclasses
import json
import re
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import pytest

from qg_jax.server.batcher import Batcher
from tests import documents
from tests.generation.test_generate import MILL, SENTENCES
from tests.runs import ROOT

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(address, route, body=None, **headers):
    """Gives the status and the body."""
    if isinstance(body, dict):
        body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
    try:
        with OPENER.open(urllib.request.Request(f"{address}/{route}", body, headers)) as response:
            return response.status, response.read()
    except HTTPError as error:
        return error.code, error.read()


def test_the_api_gives_what_python_gives(address, generator):
    wanted = [dataclasses.asdict(x) for x in generator.generate(MILL, "1972", n_best=2, choices=3)]
    ask = {"text": MILL, "answer": "1972", "n_best": 2, "choices": 3}
    found = json.loads(call(address, "api/generate", ask)[1])
    assert found == {"questions": json.loads(json.dumps(wanted)), "warnings": []}
    *progress, last = call(address, "api/generate", ask | {"stream": True})[1].splitlines()
    assert json.loads(last) == found and all("progress" in json.loads(x) for x in progress)


@pytest.mark.parametrize("format_", ["jsonl", "squad", "html", "gift"])
def test_an_export_is_the_commands_output(address, generate, format_):
    text = "The govern-\nment built a ﬁne mill in 1902.[1] Ida sold it in 1972."
    questions = json.loads(call(address, "api/generate", {"text": text})[1])["questions"]
    body = {"text": text, "questions": questions, "format": format_}
    wanted = generate("--text", text, "--format", format_)[1]
    assert call(address, "api/export", body) == (200, wanted.encode())


def test_a_file_is_read(address, tmp_path):
    documents.write_docx(path := tmp_path / "a.docx")
    found = json.loads(call(address, "api/read?name=a.docx", path.read_bytes())[1])
    assert (found["text"], found["terms"]) == (documents.CLEAN, ["spillway"])


STRAY = {"question": "Q?", "answer": "1972", "answer_start": 3, "sentence": MILL}


@pytest.mark.parametrize(
    ("route", "body", "headers", "status", "cause"),
    [
        ("generate", {"text": " "}, {}, 422, "is empty"),
        ("generate", {"text": "\ud800"}, {}, 422, "text"),
        ("generate", {"text": MILL, "answer": "1066"}, {}, 422, "'1066' is not in"),
        ("generate", {"text": MILL, "count": 3}, {}, 422, "count"),
        ("generate", {"text": MILL, "num_questions": 501}, {}, 422, "500 at most"),
        ("generate", {"text": 5001 * "a"}, {}, 413, "5,000 characters"),
        ("read", b"", {"Content-Length": "200001"}, 413, "200,000 bytes"),
        ("read", [200_001 * b"a"], {}, 413, "200,000 bytes"),
        ("read?name=a.pdf", b"%PDF-1.4", {}, 422, "a.pdf"),
        ("export", {"text": MILL, "questions": [STRAY], "format": "qa"}, {}, 422, "answer_start"),
        ("generate", {"text": MILL}, {"Origin": "http://other.test"}, 403, "another site"),
        ("info", None, {"Host": "other.test"}, 403, "loopback"),
    ],
    ids=lambda _: "",
)
def test_a_refusal_gives_its_cause(address, route, body, headers, status, cause):
    found, answer = call(address, f"api/{route}", body, **headers)
    assert found == status and cause in json.loads(answer)["detail"]


def test_waiting_requests_share_a_batch_and_a_full_queue_refuses(address, generator, monkeypatch):
    pipeline, sizes = generator._pipeline, []
    entered, release, queued = threading.Event(), threading.Event(), threading.Semaphore(0)

    def held(requests, *arguments, ask=pipeline.ask_together):
        sizes.append(len(requests))
        entered.set()
        assert release.wait(60)
        return ask(requests, *arguments)

    def counted(*arguments, submit=Batcher.submit):
        result = submit(*arguments)
        queued.release()
        return result

    monkeypatch.setattr(pipeline, "ask_together", held)
    monkeypatch.setattr(Batcher, "submit", counted)
    with ThreadPoolExecutor(4) as pool:
        calls = []
        for text in SENTENCES[:4]:
            calls.append(pool.submit(call, address, "api/generate", {"text": text}))
            assert queued.acquire(timeout=60) and entered.wait(60)
        refused, _ = call(address, "api/generate", {"text": MILL})
        release.set()
    answers = [json.loads(one.result()[1])["questions"][0]["sentence"] for one in calls]
    assert (refused, sizes, answers) == (503, [1, 3], SENTENCES[:4])


def test_the_docs_have_every_route_and_field(address):
    spec, page = (
        json.loads(call(address, "openapi.json")[1]),
        (ROOT / "docs/serving.md").read_text(),
    )
    fields = [
        x for name in ("Ask", "Export") for x in spec["components"]["schemas"][name]["properties"]
    ]
    assert {*spec["paths"], *fields} <= set(re.findall(r"`(?:GET |POST )?([\w/]+)", page))


def test_a_taken_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, error = cli("serve", "--port", port := taken.getsockname()[1])
    assert status == 2 and f"127.0.0.1, port {port}" in error
