"""What a model is asked to reply, and how its reply is read."""

import re
from typing import Any

import msgspec

from taskyard import ToolError
from taskyard.providers import Judgement, Proposal

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


# `input` is open, which strict structured output cannot express. So no schema is sent as strict.
_STEP = _object(
    "id",
    "capability",
    "input",
    id=_TEXT,
    capability=_TEXT,
    input={"type": "object", "additionalProperties": True, "description": "As the tool's input_schema gives it."},
    needs=_TEXTS,
)
SCHEMAS = {
    "plan": _object(
        "steps",
        "last",
        steps={"type": "array", "items": _STEP},
        last={"type": "boolean"},
        criteria=_TEXTS,
        skills=_TEXTS,
        question=_TEXT,
    ),
    "review": _object(
        "reason", "verdict", reason=_TEXT, verdict={"type": "string", "enum": ["accept", "retry", "escalate"]}
    ),
}

_FENCED = re.compile(r"^```\w*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LOADS_SOMETHING = re.compile(r"(?<=!)(?=\[)|(?<=<)(?=[A-Za-z])")
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


def read_plan(text: str) -> Proposal:
    try:
        fields = _fields(text)
        # Read leniently, a reply of another shape would have no steps, and so say that the work is done.
        if "steps" not in fields and (unknown := fields.keys() - SCHEMAS["plan"]["properties"].keys()):
            raise ValueError(f"it has no `steps`, and a plan has no field {min(unknown)[:40]!r}")
        if isinstance(fields.get("steps"), list):
            fields["steps"] = [_step(step) for step in fields["steps"]]
        proposal = msgspec.convert(fields | {"invalid": None}, Proposal, strict=False)
    except _UNREADABLE as error:
        return Proposal(invalid=f"The reply is not a plan: {str(error)[:300]}. Reply with one JSON object.")
    # The question reaches the caller as the answer, so it is cleaned like one.
    proposal.question = AnswerText().add(proposal.question or "") or None
    return proposal


def read_judgement(text: str) -> Judgement:
    try:
        fields = _fields(text)
        judgement = msgspec.convert(fields | {"verdict": str(fields.get("verdict")).strip().lower()}, Judgement)
    except _UNREADABLE as error:
        raise ToolError("tool_failed", f"The model's reply is not a review: {str(error)[:300]}.") from None
    judgement.reason = AnswerText().add(judgement.reason)
    return judgement


def _fields(text: str) -> dict[str, Any]:
    fenced = _FENCED.search(text)
    return _without_nulls(msgspec.json.decode(fenced[1] if fenced else text, type=dict[str, Any]))


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _step(step: Any) -> Any:
    if not isinstance(step, dict):
        return step
    # Some models write an open object as JSON text, and number their steps.
    if isinstance(step.get("input"), str):
        step["input"] = msgspec.json.decode(step["input"])
    if type(step.get("id")) is int:
        step["id"] = str(step["id"])
    return _without_nulls(step)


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
