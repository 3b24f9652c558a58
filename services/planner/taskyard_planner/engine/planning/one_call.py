"""The job between rules and a full plan: a model chooses one tool and fills it, and its reading is checked.

The call has the role `fill`. It becomes a plan such as rules make, with a question if it is in doubt, so no review or
answer follows.
"""

import json
import re
from datetime import date
from typing import Any

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.prompt import Filling, Offer
from taskyard.contract.messages.routing import Choice, Pending, Route, RouteReply
from taskyard.contract.references import escape, nested_deeper
from taskyard.contract.shapes import properties_of
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard.telemetry.masking import conceal
from taskyard_planner.engine.inputs import Planned
from taskyard_planner.model import prompt
from taskyard_planner.model.grounding.reading import Reading, check
from taskyard_planner.model.grounding.values import form_of
from taskyard_planner.model.prompt import Allowed, Toolbox
from taskyard_planner.schemas import misfit, wrong_names

MAX_REQUEST_CHARS = 1_000
"""A longer text is not taken for a simple request."""
_INPUT_DEPTH = 8
_SHOWN_CHARS = 300
_LIKELY = 0.5
_PATH = re.compile(r"[a-z]/[a-z]", re.IGNORECASE)
_BY_MODEL = Choice(reason="The model chose it from the router's shortlist.")


def offers(box: Toolbox, shortlist: list[str], allowed: Allowed) -> list[Offer]:
    """The shortlist's tools that the caller may use. One that requires another cannot be a plan by itself."""
    tools = ((key, allowed.first(box.tools[key])) for key in keys(box, shortlist))
    return [
        prompt.offer(key, tool, needs_approval=allowed.needs_approval(tool), trouble=None)
        for key, tool in tools
        if tool and not tool.requires
    ]


def keys(box: Toolbox, capabilities: list[str]) -> list[str]:
    return [key for key in dict.fromkeys(map(normalize_name, capabilities)) if key in box.tools]


def planned(state: State, filling: Filling, box: Toolbox, allowed: Allowed, today: date) -> Planned | None:
    """The model's call as a plan, which asks first if it is in doubt. None unless it fits a tool that was offered."""
    key = normalize_name(filling.capability or "")
    shown = (each["capability"] for each in state.plans[-1].steps[-1].input["brief"]["tools"])
    capability = next((name for name in shown if normalize_name(name) == key), None)
    tool = allowed.first(box.tools.get(key, ()))
    if capability is None or tool is None or not _fits(filling.input, tool):
        return None
    # A reading that is good enough for a harmless tool must not fall to one that could do harm.
    tools = [each for each in box.tools[key] if each.is_read_only or not tool.is_read_only]
    reading = check(prompt.request(state), tool, filling.input, today, filling.input_odds)
    if reading.is_negated and not tool.is_read_only:  # A yes would do just what the request rules out.
        return None
    step = Step(id=capability.replace(".", "-")[:100], capability=capability, input=escape(reading.input))
    asked = [Pending(kind="input", step=step.id, input=name, text=_ask(name, tool)) for name in reading.missing]
    if doubt := _doubt(reading, filling, tool):
        hidden = conceal(reading.input, tool.secret, state.known_secrets)
        call = f"{_in_words(capability)} ({_listed(hidden)})" if hidden else _in_words(capability)
        asked.append(Pending(kind="confirm", text=f"{doubt} My best reading is: {call}. Reply yes to run it, or no."))
    routing = RouteReply(
        routes={capability: Route(tools=[each.ref() for each in tools], choice=_BY_MODEL)},
        question="\n".join(each.text for each in asked) or None,
        pending=asked,
    )
    return Planned([step], True, routing, number=len(state.plans))


def yields_to(routing: RouteReply, planned: Planned, filling: Filling) -> bool:
    """Whether a reading that would ask gives way to the rules' own plan, so that a model adds no needless question.

    It does if the rules have no doubt about the same tool, or can go ahead while the model is not sure of its own.
    It also does if they have a place for every word of a deed, and only lack an input.
    """
    if routing.error or not routing.steps or any(each.kind == "confirm" for each in routing.pending):
        return False
    is_same = [step.capability for step in routing.steps] == [step.capability for step in planned.steps]
    if routing.question and not is_same:
        is_a_deed = all(tool.writes for route in routing.routes.values() for tool in route.tools)
        return is_a_deed and any(each.kind == "confirm" for each in planned.routing.pending)
    if routing.question:
        return len(routing.pending) <= sum(each.kind == "input" for each in planned.routing.pending)
    return is_same or not filling.sure


def _fits(given: dict[str, Any], tool: Manifest) -> bool:
    """Whether the tool takes these values. A required one may be missing, since the caller can be asked for it."""
    if nested_deeper(given, _INPUT_DEPTH):
        return False
    missing = dict.fromkeys(wrong_names(given, tool.input_schema)[0], ...)
    return misfit(given | missing, tool, has_references=False) is None


def _doubt(reading: Reading, filling: Filling, tool: Manifest) -> str:
    causes = []
    if reading.guessed:
        causes.append(
            f"The request does not give the {' or the '.join(map(_in_words, reading.guessed))} in so many words."
        )
    if reading.dropped:
        parts = ", ".join(f'"{" ".join(part.split())[:80]}"' for part in reading.dropped[:5])
        causes.append(f"No input takes this part of the request: {parts}.")
    # The model must write something for a required input, so a missing one explains its doubt.
    is_sure = filling.sure or bool(reading.missing) or _is_likely(reading, filling, tool)
    return " ".join(causes) or ("" if is_sure else "The model is not sure that this is what you mean.")


def _is_likely(reading: Reading, filling: Filling, tool: Manifest) -> bool:
    """Whether better than even odds will do. Doubt about a value that was taken out does not count.

    A tool with examples would have been known to the rules, so their doubt stands unless every word is explained.
    """
    # A path is in the request as it stands. Its odds are low only because there are many ways to cut it into tokens.
    plain = (name for name, value in reading.input.items() if not (isinstance(value, str) and _PATH.search(value)))
    odds = [filling.odds, *(filling.input_odds.get(name, 1.0) for name in plain)]
    return tool.is_read_only and min(odds) >= _LIKELY and (reading.is_whole or not tool.examples)


def _ask(name: str, tool: Manifest) -> str:
    form = form_of(properties_of(tool.input_schema).get(name), tool.input_schema)
    choices = form.get("enum") if isinstance(form.get("enum"), list) else None
    about = " ".join(str(form.get("description", "")).split())[:200].rstrip(".")
    hint = f" Choose from: {', '.join(map(str, choices[:20]))}." if choices else f" {about}." if about else ""
    return f"What is the {_in_words(name)} for {_in_words(tool.capabilities[0])}?{hint}"


def _listed(given: dict[str, Any]) -> str:
    shown = {_in_words(name): _shown(value) for name, value in given.items()}
    return ", ".join(f"{name}: {text[:_SHOWN_CHARS]}{'…' * (len(text) > _SHOWN_CHARS)}" for name, text in shown.items())


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and value:
        return " and ".join(map(_shown, value))
    return json.dumps(value, ensure_ascii=False)


def _in_words(name: str) -> str:
    return name.replace("_", " ").replace("-", " ")
