"""The OpenAPI document. Its schemas come from the same structs that are read and written."""

from typing import Annotated, Any

import msgspec
from fastapi import FastAPI
from msgspec import Meta, Struct

from taskyard.contract.limits import Priority
from taskyard.contract.messages.erasure import Erasure
from taskyard.contract.messages.schedules import NamedSchedule, Schedules
from taskyard.contract.result import Result, Selection, SignalReceipt, TaskOutcome, TaskPage
from taskyard.contract.task import Id, Labels, OnFailure, Task
from taskyard_gateway.http.problems import MEDIA_TYPE, Problem

MOST_CHOSEN = 1000
"""How many tasks one request may cancel or retry."""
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


class EraseOne(Struct, forbid_unknown_fields=True):
    """With `dry_run`, it only says what it would erase."""

    dry_run: bool = False


class EraseByLabels(Struct, forbid_unknown_fields=True):
    """Pass a dry run's `before`, to erase no task that was sent since."""

    labels: Labels
    dry_run: bool = False
    before: float | None = None


class TemplateRun(Struct, forbid_unknown_fields=True):
    parameters: dict[str, Any] = {}
    task_id: Id | None = None
    dry_run: bool = False
    labels: Labels = {}
    priority: Priority | None = None


class ChosenTask(Struct):
    """A row of a preview will do. Its other fields are passed over."""

    task_id: Id
    caller: str = ""
    parent: str | None = None
    queued: bool = False


class Chosen(Struct, forbid_unknown_fields=True):
    """The tasks to act on. A preview can be posted as it is."""

    tasks: Annotated[list[ChosenTask], Meta(max_length=MOST_CHOSEN)]
    is_behind: bool = False
    warnings: list[str] = []


class ChosenToRetry(Chosen):
    """With `force`, a step that may have taken effect is repeated too."""

    force: bool = False


class Outcomes(Struct):
    outcomes: list[TaskOutcome]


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


_REQUESTS = (NamedSchedule, Chosen, ChosenToRetry, Task, Decision, Retry, TemplateRun, Template)
_RESPONSES = (Schedules, Selection, Outcomes, Result, SignalReceipt, TaskPage, Templates, Tools, Services, Me, Problem)
_ERASING = (EraseOne, EraseByLabels, Erasure)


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
            _, schemas = msgspec.json.schema_components((*_REQUESTS, *_RESPONSES, *_ERASING), ref_template=_REFERENCE)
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
