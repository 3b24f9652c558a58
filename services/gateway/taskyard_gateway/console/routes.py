"""The console's static files, and the routes that it needs beyond REST."""

import hashlib
from pathlib import Path

from fastapi import FastAPI, Request, Response

from taskyard import TaskyardError
from taskyard_gateway.console import outline
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_response

_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`, which trusts the machine's own table.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def install(app: FastAPI, gateway: Gateway) -> None:
    files = {
        path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in _STATIC.rglob("*") if path.suffix in _TYPES
    }
    page = files.pop("index.html")  # Its links are relative to the root.

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def index(request: Request) -> Response:
        return _file(request, page, ".html")

    @app.api_route("/console/{name:path}", methods=["GET", "HEAD"], include_in_schema=False)
    async def static(name: str, request: Request) -> Response:
        if name not in files:
            raise TaskyardError("not_found", f"The console is at /, and has no file {name[:100]!r}.")
        return _file(request, files[name], Path(name).suffix)

    # Everything under /console/ is open, and these need a login.
    outline.install(app, gateway)

    @app.get("/console-api/audit", include_in_schema=False)
    async def audit(request: Request, again: bool = False) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.audit(verify=True, again=again or None))


def _file(request: Request, content: bytes, suffix: str) -> Response:
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, media_type=_TYPES[suffix], headers=headers)
