"""The OpenAPI document. Its schemas come from the same structs that are read and written."""

from typing import Annotated, Any

import msgspec
from fastapi import FastAPI
from msgspec import Meta, Struct

from taskyard.contract.result import Result, SignalReceipt, TaskPage
from taskyard.contract.schedules import NamedSchedule, Schedules
from taskyard.contract.task import Id, Labels, OnFailure, Task
from taskyard_gateway.http.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{name}"


class Decision(Struct, kw_only=True, forbid_unknown_fields=True):
    """An operator's answer to one of a Result's `approvals`. `approval` is that one's `id`."""

    step: Id
    approved: bool
    approval: str | None = None
    reason: Annotated[str, Meta(max_length=2000)] | None = None
    task_id: Id | None = None
    owner: str | None = None


class Retry(Struct, forbid_unknown_fields=True):
    """`from` is a step to run again, with all that follows from it. `set` has new inputs, by step and name.

    With `force`, a step that has taken effect, or may have, is repeated too.
    """

    force: bool = False
    from_: str | None = msgspec.field(default=None, name="from")
    set_: dict[str, dict[str, Any]] | None = msgspec.field(default=None, name="set")


class TemplateRun(Struct, forbid_unknown_fields=True):
    parameters: dict[str, Any] = {}
    task_id: Id | None = None
    dry_run: bool = False
    labels: Labels = {}


class Template(Struct):
    """A named plan, whose steps read `${params.NAME}`."""

    name: str
    steps: list[Any]
    description: str = ""
    parameters: dict[str, Any] = {}
    parallel: bool = False
    on_failure: OnFailure | None = None
    shared: bool = False


class Templates(Struct):
    templates: list[Template]


class Tools(Struct):
    tools: list[dict[str, Any]]


class Services(Struct):
    services: list[dict[str, Any]]
    demo: bool


class Me(Struct):
    """`login` says whether this gateway needs one."""

    caller: str
    operator: bool
    login: bool


_REQUESTS = (NamedSchedule, Task, Decision, Retry, TemplateRun, Template)
_RESPONSES = (Schedules, Result, SignalReceipt, TaskPage, Templates, Tools, Services, Me, Problem)


def content(kind: type, media_type: str = "application/json") -> dict[str, Any]:
    return {media_type: {"schema": {"$ref": _REFERENCE.format(name=kind.__name__)}}}


def documented(
    responses: dict[int, tuple[str, dict[str, Any]]], body: dict[str, Any] | None = None, *, required: bool = True
) -> dict[str, Any]:
    """The arguments with which a route describes itself: for each status, its meaning and its content."""
    problems = content(Problem, MEDIA_TYPE)
    every = [*responses.items(), ("4XX", ("Refused", problems)), ("5XX", ("Try again", problems))]
    extra: dict[str, Any] = {"security": [{"bearer": []}, {"apiKey": []}]}
    if body:
        extra["requestBody"] = {"required": required, "content": body}
    return {
        "responses": {status: {"description": about, "content": held} for status, (about, held) in every},
        "status_code": min(responses),
        "openapi_extra": extra,
        "tags": ["REST"],
    }


def install(app: FastAPI) -> None:
    generate = app.openapi

    def document() -> dict[str, Any]:
        whole = generate()
        components = whole.setdefault("components", {})
        if "securitySchemes" not in components:
            _, schemas = msgspec.json.schema_components((*_REQUESTS, *_RESPONSES), ref_template=_REFERENCE)
            # Python's anchors are not JSON Schema's.
            text = msgspec.json.encode(schemas).replace(rb'"\\A', b'"^').replace(rb'\\Z"', b'$"')
            components["schemas"] = components.get("schemas", {}) | msgspec.json.decode(text)
            components["securitySchemes"] = {
                "bearer": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "An API key, an OIDC token, or the mesh's token.",
                },
                "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
                "signalKey": {
                    "type": "apiKey",
                    "in": "query",
                    "name": "key",
                    "description": "A key that only sends signals.",
                },
            }
        return whole

    app.openapi = document  # type: ignore[method-assign]
