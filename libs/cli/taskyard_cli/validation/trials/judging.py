"""Says whether an agent's code fits one run, by the checks that a planner and a replica would make, in their order."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from taskyard import Agent, ToolError
from taskyard.agent.tools.tool import MESSAGE_WITHHELD, Tool
from taskyard.agent.workflows import differences
from taskyard.contract.errors import some_of
from taskyard.contract.fields import named_fields
from taskyard.contract.messages.runs import RunHistory
from taskyard.contract.spelling import normalize_name
from taskyard.telemetry.masking import scrub_pieces
from taskyard_cli.validation.trials.messages import Trial, Verdict
from taskyard_cli.validation.trials.replaying import Replay

_STATE = "flow.state"
_WITHHELD = "Its task holds secrets, which are masked for a caller that may not read the journal's stream."


async def judge(agent: Agent, trial: Trial, states: Mapping[str, Any]) -> Verdict:
    """`states` has what each agent's lifespan yielded, for those that have been entered."""
    run = trial.run
    heirs = _heirs(agent, run)
    if not heirs:
        return Verdict("differs", _why_no_heir(agent, run))
    tool = next((each for each in heirs if not _refusal(each, trial)), heirs[0])
    if differs := differences.in_version(tool.version if run.version is None else run.version, tool.version):
        verdict = Verdict("differs", differs)
    elif run.is_withheld:
        verdict = Verdict("cannot_tell", _WITHHELD)
    elif refusal := _refusal(tool, trial):
        verdict = Verdict("differs", refusal)
    else:
        verdict = await _by_replay(agent, tool, trial, states) if run.records else Verdict("fits")
    return Verdict(verdict.kind, scrub_pieces(verdict.detail, run.secrets)[:2000].encode(errors="replace").decode())


def _heirs(agent: Agent, run: RunHistory) -> list[Tool]:
    """The workflows that could go on with a run: its own, or if that is gone, any that offer its capability."""
    tools = [agent.tools[run.workflow]] if run.workflow in agent.tools else list(agent.tools.values())
    wanted = set(map(normalize_name, run.capabilities))
    return [
        each
        for each in tools
        if each.manifest.workflow and wanted & set(map(normalize_name, each.manifest.capabilities))
    ]


def _why_no_heir(agent: Agent, run: RunHistory) -> str:
    if (tool := agent.tools.get(run.workflow)) and tool.manifest.workflow:
        return f"{run.workflow} no longer offers {some_of(run.capabilities, 3)}."
    return f"{agent.name} has no workflow {run.workflow}{', but a tool of that name' if tool else ''}."


def _refusal(tool: Tool, trial: Trial) -> str | None:
    """Why a workflow would not get a run's input."""
    run = trial.run
    try:
        tool(copy.deepcopy(run.input), holds_secret=bool(run.secrets))
    except ToolError as error:
        return error.message
    except Exception as error:  # A validator of the workflow's own has raised it.
        return f"{tool.manifest.name} cannot take this input. {_describe(run, error)}"
    was, now = (named_fields(run.input, each) for each in (trial.served_schema or {}, tool.manifest.input_schema))
    if lost := sorted(was - now):
        return f"{tool.manifest.name} cannot take this input. {'.'.join(lost[0])}: only another version has this field."
    return None


async def _by_replay(agent: Agent, tool: Tool, trial: Trial, states: Mapping[str, Any]) -> Verdict:
    async def replay(*, stands_in_none: bool) -> Replay:
        own = copy.deepcopy(trial)  # The code may change the values that it is given.
        version = tool.version if own.run.version is None else own.run.version
        done = Replay(own, version, lambda error: _describe(own.run, error), stands_in_none=stands_in_none)
        has_state = agent.lifespan is not contextlib.nullcontext
        state = states.get(agent.name, done.stand_in(_STATE) if has_state else None)
        await done.run(tool(own.run.input, holds_secret=bool(own.run.secrets)), state)
        return done

    first = await replay(stands_in_none=False)
    if first.needed == _STATE:
        return Verdict("cannot_tell", "The code uses flow.state outside a local step. --lifespan makes that state.")
    # No stand-in can tell that it was tested with `is None`, or checked against a type. A second run shows both.
    if first.needed or (first.assumed and (await replay(stands_in_none=True)).differs != first.differs):
        return _without_output(trial.run, first)
    if first.differs:
        return Verdict("differs", first.differs)
    if first.assumed:
        return Verdict("fits", f"It asks for {first.missing[0]} once {some_of(first.assumed, 3)} has succeeded.")
    return Verdict("fits", f"It then raises {first.raised}" if first.raised and trial.run.is_open else "")


def _without_output(run: RunHistory, replay: Replay) -> Verdict:
    """The verdict on code that needs the output of a call that has not ended, before it has asked for all on record."""
    awaited, at = replay.assumed[0], {(each.event, each.key): place for place, each in enumerate(run.records)}
    passed = [key for key in replay.missing if at.get(("ended", key), len(at)) < at.get(("added", awaited), 0)]
    if passed:
        return Verdict(
            "differs", f"The code waits for {awaited}, and has not asked for {passed[0]}, which came before."
        )
    needs = f"The code needs the output of {replay.needed or awaited}, which has not ended"
    return Verdict("cannot_tell", f"{needs}, and has yet to ask for {replay.missing[0]}, which the history has.")


def _describe(run: RunHistory, error: BaseException) -> str:
    if run.secrets:
        return f"{type(error).__name__}. {MESSAGE_WITHHELD}"
    return (f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)[:300]
