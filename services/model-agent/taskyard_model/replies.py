"""What a model is asked to reply, and how its reply is read.

A call, a plan or a review is the one JSON object in the reply, with or without a fence or sentences round it.
Reasoning is dropped, even where only a closing `</think>` marks it. A stream holds text back for that tag only if
the model's name or its last reply suggests one, so another model's first answer can stream its reasoning, which the
Result then leaves out.
"""

import contextlib
import json
import re
from typing import TYPE_CHECKING, Any

import msgspec

from taskyard import ToolError
from taskyard.providers import Filling, Judgement, Proposal

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelResponse

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


# `input` is open, which strict structured output cannot express. So no schema is sent as strict.
_STEP = {
    "id": _TEXT,
    "capability": _TEXT,
    "input": {"type": "object", "additionalProperties": True, "description": "As the tool's input_schema gives it."},
    "needs": _TEXTS,
}
# One plain type each, with no union, which small models and the grammars of local servers handle best.
_BRANCHING = {"if": _TEXT, "for_each": _TEXT, "max_parallel": {"type": "integer"}}
_NOT_FOR_MODELS = ("undo", "wait", "sleep", "task", "condition", "when", "unless", "foreach", "forEach", "for-each")
"""Other fields of a step are remarks, and are passed over. Without one of these, it would not do what was meant."""


def _plan(step: dict[str, Any]) -> dict[str, Any]:
    steps = {"type": "array", "items": _object("id", "capability", "input", **step)}
    return _object(
        "steps", "last", steps=steps, last={"type": "boolean"}, criteria=_TEXTS, skills=_TEXTS, question=_TEXT
    )


PLAIN_PLAN = _plan(_STEP)
SCHEMAS = {
    "fill": _object("capability", "input", "sure", capability=_TEXT, input=_STEP["input"], sure={"type": "boolean"}),
    "plan": _plan(_STEP | _BRANCHING),
    "review": _object(
        "reason", "verdict", reason=_TEXT, verdict={"type": "string", "enum": ["accept", "retry", "escalate"]}
    ),
}

_REASONING = re.compile(r".*(?<!`)</think>", re.DOTALL)
"""Some chat templates put the opening tag in the prompt, and pydantic-ai drops only what has both tags."""
_OBJECT_OR_TAG = re.compile(r"""\{\s*(?:["'/]|\w+\s*:)|</think>""")
_AFTER_BROKEN_OBJECT = re.compile(r"```|</think>|\Z")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LOADS_SOMETHING = re.compile(r"(?<=!)(?=\[)|(?<=<)(?=[A-Za-z])")
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


def without_reasoning(text: str) -> str:
    return text[found.end() :] if (found := _REASONING.match(text)) else text


def arguments(response: "ModelResponse") -> list[str]:
    """The JSON of each tool call, as the model wrote it."""
    return [call.args if isinstance(call.args, str) else json.dumps(call.args or {}) for call in response.tool_calls]


def read_plan(response: "ModelResponse", *, may_branch: bool = True) -> Proposal:
    try:
        fields = _fields(response, "plan", "steps")
        # Read leniently, a reply of another shape would have no steps, and so say that the work is done.
        if "steps" not in fields and (unknown := fields.keys() - SCHEMAS["plan"]["properties"].keys()):
            raise ValueError(f"it has no `steps`, and a plan has no field {min(unknown)[:40]!r}")
        if not ("steps" in fields or any(map(fields.get, ("last", "question", "skills")))):
            raise ValueError("it has no `steps`")
        if isinstance(fields.get("steps"), list):
            fields["steps"] = [_step(step, may_branch) for step in fields["steps"]]
        proposal = msgspec.convert(fields | {"invalid": None}, Proposal, strict=False)
    except _UNREADABLE as error:
        return Proposal(invalid=f"The reply is not a plan: {_shown(error)}. Reply with one JSON object.")
    # The question reaches the caller as the answer, so it is cleaned like one.
    proposal.question = AnswerText().add(proposal.question or "") or None
    return proposal


def read_filling(response: "ModelResponse") -> Filling:
    """A reply that cannot be read declines, so that the task goes on to a full plan."""
    try:
        fields = _fields(response, "fill", "capability")
        if isinstance(fields.get("input"), str):
            fields["input"] = msgspec.json.decode(fields["input"])
        filling = msgspec.convert(fields, Filling, strict=False)
    except _UNREADABLE:
        return Filling()
    return filling if filling.capability else Filling()


def read_judgement(response: "ModelResponse") -> Judgement:
    try:
        fields = _fields(response, "review", "verdict")
        judgement = msgspec.convert(fields | {"verdict": str(fields.get("verdict")).strip().lower()}, Judgement)
    except _UNREADABLE as error:
        raise ToolError("tool_failed", f"The model's reply is not a review: {_shown(error)}.") from None
    judgement.reason = AnswerText().add(judgement.reason)
    return judgement


def _shown(error: Exception) -> str:
    return AnswerText().add(str(error)[:300])


def _fields(response: "ModelResponse", tool: str, main_field: str) -> dict[str, Any]:
    """The one object in a reply: the arguments of its call of `tool`, or else what its text holds."""
    if other := next((call for call in response.tool_calls if call.tool_name != tool), None):
        raise ValueError(f"it calls {other.tool_name[:40]!r}, and nothing can be called but {tool!r}")
    text = response.text or ""
    texts = arguments(response) or _objects(text)
    if not texts:
        raise ValueError(f"it holds no JSON object, and says {without_reasoning(text).strip()[:200]!r}")
    objects = [msgspec.json.decode(each, type=dict[str, Any]) for each in texts]
    first, *others = [each for each in objects if main_field in each] or objects
    if any(each != first for each in others):
        raise ValueError("it holds several JSON objects that differ")
    return _without_nulls(first)


def _objects(text: str) -> list[str]:
    """The outermost JSON objects in a text, after any reasoning. Raises if the last is broken."""
    if text.lstrip().startswith("<think>") and "</think>" not in text:
        raise ValueError("its reasoning never ends")
    found: list[str] = []
    at, broken = 0, None
    while start := _OBJECT_OR_TAG.search(text, at):
        at, broken = start.end(), None
        if start[0] == "</think>":
            found.clear()
            continue
        try:
            at = json.JSONDecoder().raw_decode(text, start.start())[1]
            found.append(text[start.start() : at])
        except ValueError as error:  # An object inside a broken one is not the reply.
            at, broken = next(_AFTER_BROKEN_OBJECT.finditer(text, at)).start(), error
    if broken:
        raise ValueError(f"its JSON is malformed: {broken}")
    return found


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _step(step: Any, may_branch: bool) -> Any:
    if not isinstance(step, dict):
        return step
    # Some models write an open object as JSON text, and number their steps.
    if isinstance(step.get("input"), str):
        step["input"] = msgspec.json.decode(step["input"])
    if type(step.get("id")) is int:
        step["id"] = str(step["id"])
    if isinstance(step.get("for_each"), str) and step["for_each"].lstrip().startswith("["):
        with contextlib.suppress(msgspec.DecodeError):
            step["for_each"] = msgspec.json.decode(step["for_each"])
    if isinstance(step.get("if"), bool):
        step["if"] = str(step["if"]).lower()
    # Others fill in every field that the schema has, with a blank where they mean nothing.
    step = {
        name: value for name, value in _without_nulls(step).items() if name not in _BRANCHING or value not in ("", 0)
    }
    if "for_each" not in step:
        step.pop("max_parallel", None)
    if unknown := [name for name in (*_NOT_FOR_MODELS, *(() if may_branch else _BRANCHING)) if name in step]:
        raise ValueError(f"a step has no field {unknown[0]!r}")
    return step


class AnswerText:
    """An answer as it arrives, trimmed, and with a space put in each `![` and `<tag`.

    A page loads an image with no click, so a planted instruction could send data out in its address.
    """

    def __init__(self) -> None:
        self.text = ""
        self._space = ""

    def add(self, piece: str) -> str:
        """Add a piece, and give what `text` grew by."""
        piece = self._space + _UNPRINTABLE.sub("", piece)
        words = piece.rstrip()
        self._space = piece[len(words) :]
        last = self.text[-1:]
        added = _LOADS_SOMETHING.sub(" ", last + words if last else words.lstrip())[len(last) :]
        self.text += added
        return added
