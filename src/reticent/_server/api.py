"""The service over HTTP."""

import logging
from importlib.resources import files
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from litestar import Litestar, Request, Response, Router, get, post
from litestar.connection import ASGIConnection
from litestar.datastructures import ResponseHeader
from litestar.exceptions import HTTPException
from litestar.handlers import BaseRouteHandler
from litestar.openapi import OpenAPIConfig, ResponseSpec
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import FromQuery, JSONBody, PathParameter, QueryParameter

from reticent._server import limits, replies
from reticent._server.answers import Answers
from reticent._server.bodies import Preview, Query, Refusal
from reticent._server.replies import Format, Reply, refusal
from reticent._server.service import Service
from reticent._tables.render.page import style_sheet

Asking = Request[Any, Any, Any]

_log = logging.getLogger("reticent")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_REFUSALS = {
    status: ResponseSpec(Refusal, description=meaning, generate_examples=False)
    for status, meaning in {
        400: "Bad input. Nothing was charged.",
        401: "A bad token.",
        403: "Too little budget or allowance, or the analyst is suspended. Nothing was charged.",
        429: "Too many requests. Nothing was charged.",
        503: "The table is unavailable, for every query alike.",
    }.items()
}


class _Refused(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def application(service: Service) -> Litestar:
    scheme = {"token": SecurityScheme(type="http", scheme="bearer")}
    description = OpenAPIConfig(
        "Reticent",
        "1",
        description="Questions about a private table, answered within each person's budget.",
        components=Components(security_schemes=scheme),  # type: ignore[arg-type]
        use_handler_docstrings=True,
        path="/v1/docs",
        render_plugins=[JsonRenderPlugin()],
    )
    return Litestar(
        [_analysts(service), *_open_to_all()],
        openapi_config=description,
        request_max_body_size=limits.MOST_BODY_BYTES,
        response_headers=[
            ResponseHeader(name=k, value=v, documentation_only=False) for k, v in _HEADERS.items()
        ],
        exception_handlers={Exception: _failed},
        logging_config=None,
    )


def _analysts(service: Service) -> Router:
    async def admitted(connection: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler) -> None:
        if refused := await service.admit(_token(connection)):
            raise _Refused(refused)

    @get("/schema", responses=_REFUSALS)
    async def schema(request: Asking) -> Response[dict[str, Any]]:
        """The tables, with their columns' types, bounds and keys."""
        return _response(await service.ask(_token(request), Answers.schema))

    @get("/budget", responses=_REFUSALS)
    async def budget(request: Asking) -> Response[dict[str, Any]]:
        """The limit, spending and remainder of your `allowance`, and of the table's `tiers`."""
        return _response(await service.ask(_token(request), Answers.budget))

    @get("/releases", responses=_REFUSALS)
    async def releases(request: Asking) -> Response[list[dict[str, Any]]]:
        """Your charges, oldest first."""
        return _response(await service.ask(_token(request), Answers.releases))

    @get("/releases/{id:path}", responses=_REFUSALS)
    async def release(
        request: Asking,
        id: Annotated[str, PathParameter(description="As /v1/releases lists it.")],
        part: Annotated[str | None, QueryParameter(description="One query of several.")] = None,
        format: FromQuery[Format] = "json",
    ) -> Response[dict[str, Any]]:
        """One of your stored answers. It is free."""
        whole = request.scope["raw_path"].partition(b"?")[0].decode("latin-1")
        id = unquote(whole.partition("/releases/")[2])  # routing tidies the slashes of an id
        return _response(await service.ask(_token(request), Answers.release, id, part, format))

    @post("/plan", status_code=200, responses=_REFUSALS)
    async def plan(
        request: Asking,
        data: JSONBody[Preview],
        format: FromQuery[Literal["json", "view"]] = "json",
    ) -> Response[dict[str, Any]]:
        """The receipt that a query would have, with its expected `errors`. It is free."""
        return _response(await service.ask(_token(request), Answers.plan, data.options(), format))

    @post("/query", status_code=200, responses=_REFUSALS)
    async def query(
        request: Asking, data: JSONBody[Query], format: FromQuery[Format] = "json"
    ) -> Response[dict[str, Any]]:
        """Spend budget, and get an `id`, `rows` and a `receipt`. The same again is free."""
        return _response(await service.query(_token(request), data.options(), format))

    handlers = [schema, budget, releases, release, plan, query]
    return Router("/v1", route_handlers=handlers, guards=[admitted], security=[{"token": []}])


def _open_to_all() -> list[Any]:
    def asset(path: str, text: str, media_type: str) -> Any:
        async def handler() -> Response[bytes]:
            return Response(text.encode(), media_type=media_type)

        return get(path, include_in_schema=False, name=path)(handler)

    @get("/health")
    async def health() -> dict[str, str]:
        """That the service is running. It says nothing about the table."""
        return {"status": "ok"}

    @get("/openapi.json", include_in_schema=False)
    async def description(request: Asking) -> dict[str, Any]:
        return request.app.openapi_schema.to_schema()

    def read(name: str) -> str:
        return (files(__package__) / "web" / name).read_text("utf-8")

    return [
        health,
        description,
        asset("/", read("index.html"), "text/html"),
        asset("/app.js", read("app.js"), "text/javascript"),
        asset("/app.css", style_sheet() + read("app.css"), "text/css"),
    ]


def _token(connection: ASGIConnection[Any, Any, Any, Any]) -> str:
    scheme, _, token = connection.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _response(reply: Reply) -> Response[Any]:
    headers = _HEADERS | reply.headers
    return Response(
        reply.body, media_type=reply.media_type, status_code=reply.status, headers=headers
    )


def _failed(_: Asking, error: Exception) -> Response[Any]:
    if isinstance(error, _Refused):
        return _response(error.reply)
    if isinstance(error, RecursionError):
        return _response(refusal(400, "The JSON is nested too deeply. Flatten it."))
    if not isinstance(error, HTTPException) or error.status_code >= 500:
        _log.warning("A request failed: %r", error)
        return _response(replies.FAILED)
    return _response(refusal(error.status_code, _explained(error)))


def _explained(error: HTTPException) -> str:
    if error.status_code == 413:
        return f"A request has at most {limits.MOST_BODY_BYTES:,} bytes. Shorten it."
    faults = error.extra if isinstance(error.extra, list) else []
    causes = [f"{each.get('key')}: {each.get('message')}".removeprefix("data: ") for each in faults]
    return f"{'; '.join(causes) or error.detail}"[:300] + ". /openapi.json lists what may be asked."
