"""Writes docs/asyncapi.yaml from the structs and subjects that the mesh uses: `make asyncapi`."""

import ast
import importlib.metadata
import inspect
import itertools
import json
import re
import textwrap
from pathlib import Path
from typing import Any, get_args

import msgspec
import yaml
from msgspec import Struct, defstruct

from taskyard.contract import subjects
from taskyard.contract.errors import CODES, Error
from taskyard.contract.events import Event as TypedEvent
from taskyard.contract.limits import PausedList
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Failure
from taskyard.contract.messages.erasure import EraseRequest, Erasure
from taskyard.contract.messages.listing import ListRequest
from taskyard.contract.messages.queued import QueuedPage, QueuedRequest
from taskyard.contract.messages.schedules import NamedSchedule, Schedule, Schedules
from taskyard.contract.result import BlobRef, Result, SignalReceipt, Status, StepNote, TaskPage
from taskyard.contract.task import Task
from taskyard.journal.event import CONTENT_TYPE, Event
from taskyard.journal.facts import EVENT_TYPES
from taskyard_auditor.query.chain_check import Verdict
from taskyard_auditor.query.messages import Page, Query
from taskyard_planner.api import pause_verbs, schedule_verbs, signal_verb, task_verbs, template_verbs
from taskyard_planner.templates.template import Template

DOCS = Path(__file__).parent.parent / "docs"
TARGET = DOCS / "asyncapi.yaml"
Json = dict[str, Any]


class LargeReply(Struct, kw_only=True):
    """In place of a reply that is too large for one message."""

    ref: BlobRef
    task_id: str | None = None
    status: Status | None = None
    error: Error | None = None
    trace_id: str = ""
    trace_url: str | None = None


class Acknowledgement(Struct):
    """JetStream's. The task is stored unless it has `error` or `duplicate`."""

    stream: str
    seq: int = 0
    duplicate: bool = False
    error: Json | None = None


class LargeData(Struct):
    """The data of an event that has a large or secret field. A large one is null, and `refs` has its name."""

    refs: dict[str, BlobRef]


# The planner gives these as plain objects. The tests hold them to real replies.
_Nothing = defstruct("Nothing", [])
_Removed = defstruct("Removed", [("removed", str)])
_Capability = defstruct("Capability", [("name", str), ("needs_approval", bool), ("tools", list[Manifest])])

VERBS: dict[str, tuple[str, type[Struct], *tuple[type[Struct], ...]]] = {
    "get": (
        "The Result so far. It waits a second for a new task, and keeps a rejection for a day.",
        task_verbs.Get,
        Result,
    ),
    "list": ("A page of the tasks that pass every filter.", ListRequest, TaskPage),
    "queued": ("A page of the tasks that pass every filter, and that no planner has begun.", QueuedRequest, QueuedPage),
    "cancel": (
        "Stop a task. The Result is not final yet if its undos take over 12 s or need an approval. "
        "A task that has ended keeps its Result.",
        task_verbs.AboutTask,
        Result,
    ),
    "approve": ("For operators: allow or refuse a step that waits.", task_verbs.Approve, Result),
    "pause": ("For operators: have the steps of an agent or a tool wait.", pause_verbs.PauseTools, PausedList),
    "resume": ("For operators: end a pause.", pause_verbs.Resume, PausedList),
    "paused": ("The agents and tools that are paused.", _Nothing, PausedList),
    "signal": (
        "Store a signal, or the answer to a question, for a step that waits.",
        signal_verb.SendSignal,
        SignalReceipt,
    ),
    "erase": ("Erase the content of finished tasks.", EraseRequest, Erasure),
    "tools": ("Every manifest in the catalog.", _Nothing, defstruct("Tools", [("tools", list[Manifest])])),
    "capabilities": (
        "What the policy lets this caller use. `needs_approval` is true if any input would wait for an operator.",
        _Nothing,
        defstruct("Capabilities", [("capabilities", list[_Capability])]),
    ),
    "audit": ("For operators: a page of the audit, or the auditor's verdict on it.", Query, Page, Verdict),
    "template-register": ("Check and keep a template.", Template, Template),
    "template-save": ("Keep a completed task's steps as a template.", template_verbs.SaveTemplate, Template),
    "template-list": (
        "The caller's templates, and the shared ones.",
        template_verbs.ListTemplates,
        defstruct("Templates", [("templates", list[Template])]),
    ),
    "template-fill": (
        "The task that a template gives.",
        template_verbs.FillTemplate,
        defstruct("Filled", [("task", Task), ("template", str)]),
    ),
    "template-run": (
        "Submit the task that a template gives. The reply is a `running` Result, once that is stored.",
        template_verbs.RunTemplate,
        Result,
    ),
    "template-remove": ("Remove a template.", template_verbs.RemoveTemplate, _Removed),
    "schedule-set": ("Check and keep a schedule, in place of any of that name.", NamedSchedule, Schedule),
    "schedule-list": ("Schedules, with their next ticks and last runs.", schedule_verbs.ListSchedules, Schedules),
    "schedule-pause": ("Skip a schedule's ticks until it is resumed.", schedule_verbs.AboutSchedule, Schedule),
    "schedule-resume": ("Go on from a schedule's next tick.", schedule_verbs.AboutSchedule, Schedule),
    "schedule-run": ("Start a run of a schedule now.", schedule_verbs.RunSchedule, Result),
    "schedule-remove": ("Remove a schedule.", schedule_verbs.AboutSchedule, _Removed),
}
"""For each public verb: what it does, its request, and its replies."""

_HEADERS = {
    subjects.CORRELATION_ID: "Up to 1,024 characters. It is echoed, and defaults to the task's id.",
    subjects.TRACEPARENT: "The W3C trace context, which the task continues.",
    subjects.TRACESTATE: "The W3C trace state, which goes with `traceparent`.",
    subjects.BAGGAGE: "W3C baggage, which reaches the task's tools. It is stored with the task.",
    subjects.REPLY_TO: "The inbox for the final Result of a submit, or of template-run.",
    subjects.OFFSET: "How many characters came before this piece. It returns to 0 if the model starts again.",
}
_PARAMETERS = {
    "caller": {"description": "Who is speaking: one subject token of up to 128 characters."},
    "task_id": {"description": "The task's id, with each byte outside `A-Za-z0-9_-` percent-encoded in upper case."},
}


def document() -> Json:
    asked = (subjects.CORRELATION_ID, subjects.TRACEPARENT, subjects.TRACESTATE, subjects.BAGGAGE)
    submitted = (*asked, subjects.REPLY_TO)
    requests = {request for _, request, *_ in VERBS.values()}
    replies = [Failure, LargeReply, *(reply for _, _, *replies in VERBS.values() for reply in replies)]
    schemas = _schemas([StepNote, Task, Acknowledgement, Event, LargeData, *requests, *replies, *EVENT_TYPES])
    _describe_requests(schemas, requests - {Template})
    _describe_replies(schemas)
    _describe_events(schemas)
    inbox = {_name(reply): _message(_schema(reply), subjects.CORRELATION_ID) for reply in replies}
    inbox["Acknowledgement"] = _message(_schema(Acknowledgement))
    channels: Json = {"inbox": {"address": None, "description": "An inbox of the caller's.", "messages": inbox}}
    operations: Json = {}

    def add(name: str, action: str, address: str, summary: str, messages: Json, *replies: type[Struct]) -> None:
        parameters = {key: _ref("components/parameters", key) for key in re.findall(r"{(\w+)}", address)}
        channels[name] = {"address": address, "parameters": parameters, "messages": messages}
        operations[name] = {"action": action, "summary": summary, **_on(name, *messages)}
        if replies:
            operations[name]["reply"] = _on("inbox", *map(_name, replies))

    def task(*headers: str) -> Json:
        words = {"type": "string", "description": "Plain words. A body that starts with `{` is read as JSON."}
        return {"Task": _message(_schema(Task), *headers), "Words": _message(words, *headers, media="text/plain")}

    caller, task_id = "{caller}", "{task_id}"
    summary = (
        "Store and run a task. The reply comes when it ends or first needs a person, and may come twice. If a task is "
        "asked again, and is parked for a sleep or a signal a minute later, that copy gets its `running` Result."
    )
    add("ask", "receive", subjects.ask(caller), summary, task(*asked), Result, LargeReply)
    summary = "Store a task, even with every planner down. Send no Nats-Msg-Id, since all callers share those."
    add("submit", "receive", subjects.submit(caller), summary, task(*submitted), Acknowledgement)
    summary = f"The final Result of a submitted task, to the inbox in its {subjects.REPLY_TO} header."
    operations["result"] = {"action": "send", "summary": summary, **_on("inbox", "Result", "LargeReply")}
    batch = {"Events": _message({"type": "array", "items": _schema(Event)}, *asked, media=CONTENT_TYPE)}
    events, text = (subjects.decode_id(subject(caller, task_id)) for subject in (subjects.events, subjects.text))
    add("events", "send", events, "A task's CloudEvents, once stored.", batch)
    piece = {"Piece": _message({"type": "string"}, subjects.OFFSET, media="text/plain")}
    add(
        "text",
        "send",
        text,
        "A model's answer as it is written. It is not stored, and the Result has the last word.",
        piece,
    )
    progress = subjects.decode_id(subjects.progress(caller, task_id))
    add(
        "progress",
        "send",
        progress,
        "A running tool's latest note. It is not stored, and is repeated every second.",
        {"Note": _message(_schema(StepNote))},
    )
    for verb, (summary, request, *given) in VERBS.items():
        body = _message(_schema(request), *(submitted if verb == "template-run" else [subjects.CORRELATION_ID]))
        add(verb, "receive", subjects.control(caller, verb), summary, {"Request": body}, *given, Failure, LargeReply)

    headers = {name: {"type": "string", "description": about} for name, about in _HEADERS.items()}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Taskyard",
            "version": importlib.metadata.version("taskyard"),
            "description": "The contract as the mesh sees it: a caller sends what the mesh receives. Later releases "
            "only add to it, so ignore fields and event types that you do not know. contract.md is the introduction. "
            "Each field is in its usual spelling and type, though the planner also reads some looser ones.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:4222", "pathname": "", "protocol": "nats"}},
        "channels": channels,
        "operations": operations,
        "components": {"parameters": _PARAMETERS, "schemas": _reachable(channels, schemas | headers)},
    }


def render() -> str:
    unshared = json.loads(json.dumps(document()))  # YAML would give an anchor to each object that is used twice.
    text = yaml.safe_dump(unshared, sort_keys=False, width=120, allow_unicode=True)
    return f"# Generated by `make asyncapi`. Do not edit.\n{text}"


def _name(struct: type) -> str:
    return struct.__name__.lstrip("_")


def _ref(section: str, name: str) -> Json:
    return {"$ref": f"#/{section}/{name}"}


def _schema(struct: type | str) -> Json:
    return _ref("components/schemas", struct if isinstance(struct, str) else _name(struct))


def _on(channel: str, *messages: str) -> Json:
    listed = [_ref(f"channels/{channel}/messages", name) for name in messages]
    return {"channel": _ref("channels", channel), "messages": listed}


def _message(payload: Json, *headers: str, media: str | None = None) -> Json:
    message: Json = {"contentType": media} if media else {}
    if headers:
        message["headers"] = {"type": "object", "properties": {name: _schema(name) for name in headers}}
    if subjects.CORRELATION_ID in headers:
        message["correlationId"] = {"location": f"$message.header#/{subjects.CORRELATION_ID}"}
    return message | {"payload": payload}


def _schemas(structs: list[type]) -> Json:
    _, found = msgspec.json.schema_components(structs, ref_template="#/components/schemas/{name}")

    def portable(node: Json) -> Json:
        """Translate a pattern to JavaScript's syntax, which JSON Schema uses, or drop one with a Unicode `\\w`."""
        if isinstance(pattern := node.pop("pattern", None), str) and r"\w" not in pattern:
            node["pattern"] = pattern.replace(r"\A", "^").replace(r"\Z", "$")
        return node

    schemas = json.loads(json.dumps(found).replace("schemas/_", "schemas/"), object_hook=portable)
    schemas = {name.lstrip("_"): schema | {"title": name.lstrip("_")} for name, schema in schemas.items()}
    for struct in _nested(msgspec.inspect.multi_type_info(structs), set()):
        for field, about in _field_docs(struct).items():
            schemas[_name(struct)]["properties"][field]["description"] = about
    schemas["Error"]["properties"]["code"] = {"type": "string", "examples": list(CODES)}
    return schemas


def _nested(info: Any, seen: set[type]) -> set[type]:
    """Every struct that these types hold, at any depth."""
    if isinstance(info, msgspec.inspect.StructType):
        if info.cls in seen:
            return seen
        seen.add(info.cls)
    for part in msgspec.structs.astuple(info) if isinstance(info, Struct) else info if type(info) is tuple else ():
        _nested(part, seen)
    return seen


def _field_docs(struct: type) -> dict[str, str]:
    """The string under each field, which Python does not keep, by the field's name on the wire."""
    try:
        body = ast.parse(textwrap.dedent(inspect.getsource(struct))).body[0].body
    except (OSError, TypeError):
        return {}  # defstruct made it.
    fields = msgspec.structs.fields(struct) if issubclass(struct, Struct) else ()
    on_wire = {field.name: field.encode_name for field in fields}
    return {
        on_wire.get(field.target.id, field.target.id): inspect.cleandoc(ast.literal_eval(under.value))
        for field, under in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(under, ast.Expr)
    }


def _describe_requests(schemas: Json, requests: set[type[Struct]]) -> None:
    """Add what the planner checks beyond the structs: no unknown fields, either-or fields, and short forms."""
    for name in ("Task", "Step", *map(_name, requests)):
        schemas[name]["additionalProperties"] = False
    del schemas["Get"]["properties"]["sent"]  # The gateway's own.
    del schemas["Task"]["properties"]["outer"]  # The planner's own.
    del schemas["Query"]["description"]
    schemas["ListRequest"]["properties"]["owner"]["description"] = "For operators: a caller, or `*` for everyone."
    for name, choices in (("Task", ("text", "steps", "retry_of")), ("Step", ("capability", "task", "sleep", "wait"))):
        given = {"not": {"type": "null"}}
        schemas[name]["oneOf"] = [{"required": [field], "properties": {field: given}} for field in choices]
    criteria = schemas["Step"]["properties"]["criteria"]["anyOf"][0]
    criteria["items"] = {"anyOf": [criteria["items"], {"type": "string"}]}
    template, parameter = schemas["Template"]["properties"], schemas["Parameter"]
    template["steps"]["items"] = _schema("Step")
    template["parameters"]["additionalProperties"] = {"anyOf": [_schema("Parameter"), parameter["properties"]["type"]]}
    parameter["required"] = []


def _describe_replies(schemas: Json) -> None:
    """Make each reply match one schema only, since all of them come to the same inbox."""
    for struct in (Result, Page, Verdict):
        schemas[_name(struct)]["required"] = list(struct.__struct_fields__)
    events = {"type": "array", "items": _schema(Event), "description": "From `get` alone, if it asked for them."}
    schemas["Result"]["properties"]["events"] = events
    schemas["Result"]["description"] = "Where a task stands."
    schemas["Failure"]["not"] = {"anyOf": [{"required": ["status"]}, {"required": ["ref"]}]}


def _describe_events(schemas: Json) -> None:
    """Limit each event's data to the fields that its type in contract/events.py promises. The others are internal."""
    typed = {kind: get_args(each)[1] for each in get_args(TypedEvent) for kind in get_args(get_args(each)[0])}
    schemas["Event"]["description"] = "A CloudEvent 1.0."
    schemas["Event"]["required"] = list(Event.__struct_fields__)
    schemas["Event"]["properties"]["type"]["examples"] = list(EVENT_TYPES.values())
    schemas["Event"]["allOf"] = []
    for fact, kind in EVENT_TYPES.items():
        promised = typed[kind].__annotations__
        data = schemas[_name(fact)]
        data["properties"] = {name: each for name, each in data["properties"].items() if name in promised}
        for name, about in _field_docs(typed[kind]).items():
            if name in data["properties"]:
                data["properties"][name]["description"] = about
        data["required"] = [name for name in data["required"] if name in data["properties"]]
        either = {"anyOf": [_schema(fact), _schema(LargeData)]}
        case = {"if": {"properties": {"type": {"const": kind}}}, "then": {"properties": {"data": either}}}
        schemas["Event"]["allOf"].append(case)


def _reachable(start: Json, schemas: Json) -> Json:
    found: Json = {}
    while missing := set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps([start, found]))) - found.keys():
        found |= {name: schemas[name] for name in missing}
    return dict(sorted(found.items()))


if __name__ == "__main__":
    TARGET.write_text(render(), encoding="utf-8")
