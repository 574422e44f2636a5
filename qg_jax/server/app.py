"""The routes."""

import asyncio
import dataclasses
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles

import qg_jax
from qg_jax.errors import UserError
from qg_jax.generation import formats
from qg_jax.generation.options import Options
from qg_jax.generation.pipeline import Pipeline
from qg_jax.generation.questions import Outcome
from qg_jax.generation.requests import text_request, with_terms
from qg_jax.readers.fields import BadRow
from qg_jax.server import documents, schema
from qg_jax.server.batcher import Batcher
from qg_jax.server.limits import Guard, Limits

_PROGRESS_SECONDS = 0.2
_SUFFIXES = formats.SUFFIXES | {"squad": ".json", "qa": ".jsonl"}
_BYTES = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


def make_app(pipeline: Pipeline, limits: Limits, hosts: frozenset[str] | None) -> FastAPI:
    batcher = Batcher(pipeline)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        batcher.close()

    # FastAPI's own pages of documentation would load their scripts from elsewhere.
    app = FastAPI(
        title="qg_jax", version=qg_jax.__version__, docs_url=None, redoc_url=None, lifespan=lifespan
    )
    app.add_middleware(Guard, limits=limits, hosts=hosts)
    for kind in (UserError, BadRow, RequestValidationError, UnicodeError):
        app.add_exception_handler(kind, lambda _, error: JSONResponse(_refusal(error), 422))

    def check_length(text: str) -> None:
        if len(text) > limits.max_characters:
            raise HTTPException(
                413, f"The text has more than {limits.max_characters:,} characters."
            )

    @app.get("/api/info")
    async def info() -> dict[str, Any]:
        """The server's version and limits, and whether its model asks about answers."""
        about = {"version": qg_jax.__version__, "reads_answer": pipeline.reads_answer}
        return about | limits._asdict()

    @app.post("/api/generate", response_model=schema.Questions)
    async def generate(ask: schema.Ask) -> Any:
        """Questions about one text."""
        check_length(ask.text)
        wanted = Options(ask.num_questions, ask.n_best, ask.choices, ask.verify, ask.min_score)
        wanted.check()
        if (wanted.num_questions or 0) > limits.max_questions:
            raise UserError(f"num_questions can be {limits.max_questions} at most.")
        request = await run_in_threadpool(text_request, ask.text, ask.answer, ask.answer_start, "")
        state: dict[str, Any] = {"stage": "waiting", "done": 0, "total": 0}
        result = asyncio.wrap_future(
            batcher.submit(
                with_terms(request, ask.terms),
                wanted,
                lambda stage, done, total: state.update(stage=stage, done=done, total=total),
            )
        )
        if ask.stream:
            return StreamingResponse(_lines(result, state), media_type="application/x-ndjson")
        return _questions(await result)

    @app.post("/api/read", openapi_extra={"requestBody": _BYTES})
    async def read(upload: Request, name: str = "upload") -> schema.Text:
        """The clean prose of the file in the request's body. Its name helps to tell its format."""
        content = await upload.body()
        return await run_in_threadpool(documents.read, content, name, limits.max_characters)

    @app.post("/api/export", response_class=Response, responses={200: _BYTES})
    def export(wanted: schema.Export) -> Response:
        """The questions as a file, in the order given."""
        check_length(wanted.text)
        name = quote(wanted.name + _SUFFIXES[wanted.format], safe="")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return Response(documents.exported(wanted), 200, headers, "application/octet-stream")

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


def _questions(outcome: Outcome) -> dict[str, Any]:
    questions = [dataclasses.asdict(one.question) for one in outcome.chosen]
    return {"questions": questions, "warnings": outcome.notes}


async def _lines(result: asyncio.Future[Outcome], state: dict[str, Any]) -> AsyncIterator[str]:
    try:
        while not result.done():
            yield json.dumps({"progress": dict(state)}) + "\n"
            await asyncio.wait([result], timeout=_PROGRESS_SECONDS)
        yield json.dumps(_questions(result.result())) + "\n"
    except UserError as error:
        yield json.dumps(_refusal(error)) + "\n"
    finally:
        result.cancel()  # The caller may have left.


def _refusal(error: Exception) -> dict[str, str]:
    cause = str(error)
    if isinstance(error, RequestValidationError):
        faults = error.errors()[:5]
        cause = "; ".join(f"{'.'.join(map(str, x['loc']))}: {x['msg']}" for x in faults)
    return {"detail": cause.replace('"context"', '"text"').encode(errors="replace").decode()}
