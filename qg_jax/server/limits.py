"""What the server refuses at once: too much, too many, or a call from another site's page."""

from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'"


class Limits(NamedTuple):
    max_bytes: int = 25_000_000  # Of a request's body.
    max_characters: int = 500_000  # Of a text.
    max_questions: int = 500  # That `num_questions` may ask for.
    max_queue: int = 64  # Requests that are being answered, or are waiting.


class Guard:
    def __init__(self, app: ASGIApp, limits: Limits, hosts: frozenset[str] | None) -> None:
        """`hosts` are the names that the server answers to. None stands for any."""
        self._app, self._limits, self._hosts, self._open = app, limits, hosts, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        is_work, received = scope["method"] == "POST", 0
        if refusal := self._refusal(Headers(scope=scope), is_work):
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await answer(scope, receive, send)
            return

        async def counted() -> Message:  # A body that comes in chunks states no length.
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._limits.max_bytes:
                raise self._too_large()
            return message

        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _POLICY
                headers["X-Content-Type-Options"] = "nosniff"
            await send(message)

        self._open += is_work
        try:
            await self._app(scope, counted, with_policy)
        finally:
            self._open -= is_work

    def _refusal(self, headers: Headers, is_work: bool) -> HTTPException | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        if self._hosts is not None and name.strip("[]").lower() not in self._hosts:
            return HTTPException(403, "This server answers only at its loopback address.")
        if is_work and origin is not None and urlsplit(origin).netloc != host:
            return HTTPException(403, "A page from another site may not call this server.")
        if int(headers.get("content-length", 0)) > self._limits.max_bytes:
            return self._too_large()
        if is_work and self._open >= self._limits.max_queue:
            cause = f"The server is busy with {self._open} requests. Try again shortly."
            return HTTPException(503, cause, {"Retry-After": "2"})
        return None

    def _too_large(self) -> HTTPException:
        return HTTPException(413, f"The request is larger than {self._limits.max_bytes:,} bytes.")
