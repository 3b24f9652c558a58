"""Turns a `Prompt` into two chat messages. What an operator wrote is in the first, and all data is in the second."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import msgspec

from taskyard.providers import Prompt
from taskyard_model.settings import ModelSettings


class ChatMessages(NamedTuple):
    system: str
    user: str


def chat_messages(role: str, prompt: Prompt, settings: ModelSettings) -> ChatMessages:
    system = [
        settings.system_prompt or _file("system"),
        _file("data"),
        _section("What the operator wants you to know", [settings.domain_context]),
        _section("Skills", _skills(prompt)),
        _section("Your job", [_file(role), _file("branching") if prompt.may_branch else None]),
    ]
    user = [
        _section("Tools", [_fence(*map(_json, prompt.tools)) or ("None." if role == "plan" else None)]),
        _section("Earlier turns", [_fence(*map(_json, prompt.history))]),
        _section("Context", map(_observation, prompt.context)),
        _section("Results so far", map(_observation, prompt.observations)),
        _section("Criteria", [_fence(*prompt.criteria)]),
        _section("Why you are asked again", [prompt.feedback and _fence(prompt.feedback)]),
        _section("Today", [f"{datetime.now(UTC):%A, %Y-%m-%d} (UTC)"]),
        _section("Request", [prompt.request]),
    ]
    return ChatMessages(_joined(system), _joined(user))


@cache
def _file(name: str) -> str:
    return (files("taskyard_model") / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


def _joined(parts: Iterable[str | None]) -> str:
    return "\n\n".join(filter(None, parts))


def _section(title: str, parts: Iterable[str | None]) -> str:
    return (body := _joined(parts)) and f"# {title}\n\n{body}"


def _fence(*lines: str) -> str:
    """Lines of data inside a `<data>` tag. Each `<` is escaped, so that nothing in them can close it."""
    return "<data>\n" + "\n".join(lines).replace("<", "\\u003c") + "\n</data>" if lines else ""


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _observation(step: msgspec.Struct) -> str:
    return _fence(*(f"{name}: {text}" for name, text in msgspec.to_builtins(step).items()))


def _skills(prompt: Prompt) -> Iterable[str]:
    for skill in prompt.skills:
        examples = f"For requests such as: {_json(skill.examples)}" if skill.examples else None
        body = "It is not loaded." if skill.instructions is None else skill.instructions
        yield _joined([f"## Skill {skill.id}", skill.description, examples, body])
