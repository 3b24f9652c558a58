"""Errors as HTTP gives them: a status, and problem+json (RFC 9457)."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match

from taskyard.contract.errors import ErrorCode, TaskyardError

MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[ErrorCode, int] = {
    "invalid_task": 400,
    "invalid_input": 400,
    "denied": 403,
    "blocked": 403,
    "over_budget": 403,
    "not_found": 404,
    "conflict": 409,
    "too_large": 413,
    "no_tool": 422,
    "outcome_unknown": 409,
    "no_data": 422,
    "rate_limited": 429,
    "overloaded": 503,
    "unavailable": 503,
    "timeout": 504,
}
_METHODS = ("GET", "POST", "DELETE")


class Problem(msgspec.Struct):
    """Why a request failed. `code` is one of the contract's, and `detail` names the cause."""

    type: str
    title: str
    status: int
    code: str
    detail: str


def status_of(error: TaskyardError) -> int:
    return _STATUSES.get(error.code, 502)


def problem(error: TaskyardError, status: int | None = None, headers: Mapping[str, str] | None = None) -> Response:
    status = status or status_of(error)
    detail = error.message.encode(errors="replace").decode()
    body = Problem("about:blank", HTTPStatus(status).phrase, status, error.code, detail)
    retry = {"Retry-After": "1"} if status in (429, 503) else {}
    return Response(msgspec.json.encode(body), status, {**retry, **(headers or {})}, MEDIA_TYPE)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(TaskyardError)
    async def refused(_: Request, error: TaskyardError) -> Response:
        return problem(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        causes = (f"{'.'.join(map(str, each['loc'][1:])) or 'The body'}: {each['msg']}." for each in error.errors()[:5])
        return problem(TaskyardError("invalid_input", " ".join(causes)))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        headers = dict(error.headers or {})
        if error.status_code == 405 and (allowed := [method for method in _METHODS if _serves(app, request, method)]):
            headers["Allow"] = ", ".join(allowed)  # Starlette names only the first route's.
        codes = (code for code, status in _STATUSES.items() if status == error.status_code)
        message = f"{request.method} {request.scope['path'][:200]}: {str(error.detail).rstrip('.')}."
        return problem(TaskyardError(next(codes, "invalid_input"), message), error.status_code, headers)

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        message = f"The gateway failed with {type(error).__name__}. Its log has the details."
        return problem(TaskyardError("tool_failed", message), 500)


def _serves(app: FastAPI, request: Request, method: str) -> bool:
    return any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in app.routes)
