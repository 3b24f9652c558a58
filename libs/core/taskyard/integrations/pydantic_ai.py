"""Makes a pydantic-ai agent durable: in a workflow, each of its model calls and tool calls is a recorded step."""

import contextlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

from pydantic_ai import AgentRunResult, RunContext, durable_exec, exceptions
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, UserPromptPart
from pydantic_ai.tools import AgentDepsT, ToolDefinition

from taskyard.agent.workflows import flow as flows
from taskyard.agent.workflows.execution import Unloaded
from taskyard.agent.workflows.flow import CallError, Continued, Flow
from taskyard.contract.errors import ErrorCode, ToolError

__all__ = ["TaskyardDurability"]

_CODES: list[tuple[type[Exception], ErrorCode]] = [
    (exceptions.ModelRateLimitError, "rate_limited"),
    (exceptions.ModelTimeoutError, "timeout"),
    (exceptions.ModelConnectionError, "unavailable"),
    (exceptions.ModelUnavailableError, "unavailable"),
    (exceptions.ModelServerError, "unavailable"),
]
_RECORDED_ERROR = re.compile(r"(\w+)(?: from (\S+?))?(?: \(HTTP (\d+)\))?: (.*)", re.DOTALL)


@dataclass
class _Runs:
    """What the agents' runs in one workflow have done so far. A replay builds it again."""

    started: Counter[str] = field(default_factory=Counter)
    """By branch."""
    numbers: dict[str | None, int] = field(default_factory=dict)
    keys: Counter[tuple[str, ...]] = field(default_factory=Counter)
    unknown: dict[tuple[str | None, str], int] = field(default_factory=dict)
    """By run and tool: the turn in which a call of it may or may not have taken effect."""

    def number(self, run_id: str | None) -> int:
        """A run's number in its branch. Unlike its id, that is the same in a retry of the task."""
        if run_id not in self.numbers:
            self.started[branch := flows.current_branch()] += 1
            self.numbers[run_id] = self.started[branch]
        return self.numbers[run_id]

    def key(self, name: str, run: RunContext[Any] | None) -> str:
        """A step's key: its run, its turn and its tool call. So steps that run side by side need no order."""
        parts = [self.number(run.run_id), run.run_step, run.tool_call_id] if run else []
        key = "-".join(str(part) for part in parts if part is not None)
        self.keys[counted := (flows.current_branch(), name, key)] += 1
        return key if self.keys[counted] == 1 and key else f"{key}_{self.keys[counted]}"


_runs: WeakKeyDictionary[Flow, _Runs] = WeakKeyDictionary()


class TaskyardDurability(durable_exec.BaseDurabilityCapability[AgentDepsT]):
    """Add this to a pydantic-ai agent's `capabilities`, and run the agent in a workflow. Elsewhere it does nothing.

    A tool runs at most once, unless it has `metadata={"taskyard": {"idempotent": True}}`. One that uses the
    workflow's `Flow` needs `durable=False`, and then its own calls are the steps.

    - A model call is a local step. It is charged its tokens, and its price if `genai-prices` has one. One that is lost
      in a crash is made again, and is not charged. A model's error keeps its class and HTTP status in a replay, so
      `ModelFallback` works. A retry of the task starts at the call that failed.
    - If the worker dies in a tool that is not idempotent, the model is told `outcome_unknown`, and its later calls of
      that tool in this run are refused.
    - A tool with `durable=False` must be async, and gets the `Flow` as `deps`. Each replay runs it again, as it does
      output functions, validators and hooks. The model is told of a call that fails.
    - A step records its result and not the conversation, so each turn adds about the same to the journal.
    - A replay must give the model the same user prompts, or the task waits for code. Instructions may change.
    - Toolsets need an `id`. Toolsets given to `run` are refused, and so is a wait for an external event: use `flow.ask`
      in a tool with `durable=False`.
    - An agent that runs inside a local step, as in another agent's tool, is part of that step. Charge its tokens with
      `flow.charge`.
    """

    engine_spec = durable_exec.DurabilityEngineSpec(
        engine_name="Taskyard",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=durable_exec.JSON_CODEC,
        # Tools that are given to one run are not steps, so a replay would call them again.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        # So that a replay connects to no MCP server.
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-in-durable-unit", "dynamic": "enter-never"},
        tool_config_key="taskyard",
        control_flow_error_types=(Unloaded, Continued),
    )
    _records_wrapper_toolset_leaves = True

    @property
    def in_durable_context(self) -> bool:
        """Inside a local step it is not, since the whole of that is recorded as one."""
        return flows.current() is not None

    def get_durable_operation_backend(self) -> durable_exec.DurableOperationBackend[Any]:
        config = durable_exec.RoleBasedOperationConfig[dict[str, Any]](
            model={"idempotent": True}, event={"idempotent": True}, capability={}, tool={}, resolve_tool=_tool_config
        )
        return _Backend(agent_name=self.name, default_model_id=self.default_model_id, config=config)

    def get_default_run_id(self) -> str | None:
        if not self.in_durable_context:
            return None
        flow, runs = _current()
        branch = flows.current_branch()
        runs.number(run_id := f"{flow.task_id}/{branch}{runs.started[branch] + 1}")
        return run_id

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return durable_exec.conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def durable_sleep(self, seconds: float) -> None:
        await _current()[0].sleep(seconds)

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        """Keep the spans and metrics of what is only replayed from being sent again."""
        with durable_exec.replay_scope() if self.in_durable_context else contextlib.nullcontext():
            return await super().wrap_run(ctx, handler=handler)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        """Tell the model of a call that the mesh refused or lost, and never repeat one that may have taken effect."""
        run = partial(super().wrap_tool_execute, ctx, call=call, tool_def=tool_def, args=args, handler=handler)
        if not self.in_durable_context:
            return await run()
        flow, runs = _current()
        if runs.unknown.get((ctx.run_id, call.tool_name), ctx.run_step) < ctx.run_step:
            raise exceptions.ToolFailed(f"An earlier call of {call.tool_name} may have taken effect, so it is not run.")
        try:
            if tool_def.durable is not False:
                return await run()
            # In a branch of its own, its calls need no keys, though other tools run beside it.
            return (await flow.gather(run, key=runs.key("gather", ctx)))[0]
        except CallError as error:
            if error.code == "outcome_unknown":
                runs.unknown.setdefault((ctx.run_id, call.tool_name), ctx.run_step)
            elif tool_def.durable is not False:
                raise
            raise exceptions.ToolFailed(f"{error.code}: {error.message}") from error


class _Backend(durable_exec.JournalCallableOperationBackend[dict[str, Any]]):
    async def execute(
        self,
        *,
        operation_id: durable_exec.DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: dict[str, Any],
    ) -> object:
        if (flow := flows.current()) is None:
            return await body()
        # `analyst__model.request` reads as `analyst-model-request`, and a tool's call as `analyst-<tool>`.
        name = re.sub(r"__|\W+", "-", re.sub(r"function_toolset__.*\.call_tool:", "", name))
        has_run = False

        async def run(*_compared: object) -> object:
            nonlocal has_run
            has_run = True
            try:
                result = await body()
            except (exceptions.AgentRunError, exceptions.UserError) as error:
                raise _to_record(error) from None
            if isinstance(operation_id, durable_exec.ModelRequestId | durable_exec.ModelCompactMessagesId):
                _charge(flow, result)
            return result

        key = _current()[1].key(name, next((each for each in cache_key if isinstance(each, RunContext)), None))
        asked = _user_prompts(cache_key[1]) if isinstance(operation_id, durable_exec.ModelRequestId) else []
        try:
            return await flow.step(name, run, *asked, key=key, idempotent=config.get("idempotent", False))
        except CallError as error:
            if raised := _from_record(error):
                raise raised from error
            raise
        finally:
            durable_exec.record_durable_unit(executed=has_run)


def _current() -> tuple[Flow, _Runs]:
    flow = flows.current()
    assert flow is not None
    return flow, _runs.setdefault(flow, _Runs())


def _tool_config(operation: durable_exec.DurableOperationId, tool: Any, name: str) -> dict[str, Any]:
    if not isinstance(operation, durable_exec.ToolsetCallToolId):
        return {"idempotent": True}  # It only lists tools, or checks arguments.
    config = (tool.tool_def.metadata or {}).get("taskyard", {}) if tool else {}
    if config not in ({}, {"idempotent": True}, {"idempotent": False}):
        raise exceptions.UserError(f'The tool {name} has metadata "taskyard" that is not {{"idempotent": True}}.')
    return dict(config)


def _user_prompts(messages: Any) -> list[object]:
    """What a replay must ask alike. Instructions are left out, since they get edited, and may hold today's date."""
    parts = [part for message in messages if isinstance(message, ModelRequest) for part in message.parts]
    prompts = [part.content for part in parts if isinstance(part, UserPromptPart)]
    return [each if isinstance(each, str) else [text for text in each if isinstance(text, str)] for each in prompts]


def _charge(flow: Flow, result: Any) -> None:
    response = durable_exec.JSON_CODEC.load(ModelResponse, result.get("response", result))
    usd = response.usage.cost
    if usd is None and response.model_name:
        with contextlib.suppress(LookupError, ValueError):  # The table has no price for this model.
            usd = response.cost().total_price
    flow.charge(usd=float(usd or 0), tokens=response.usage.total_tokens)


def _to_record(error: Exception) -> ToolError:
    """A step's failure is a code and a message, so the message holds what `_from_record` needs."""
    kind = next(each.__name__ for each in type(error).__mro__ if hasattr(exceptions, each.__name__))
    code: ErrorCode = next((code for each, code in _CODES if isinstance(error, each)), "tool_failed")
    said = getattr(error, "message", str(error))
    if isinstance(error, exceptions.ModelAPIError):
        kind += f" from {''.join(error.model_name.split())}"
    if isinstance(error, exceptions.ModelHTTPError):
        kind += f" (HTTP {error.status_code})"
        said = "The key was refused." if error.status_code == 401 else str(error.body)  # Some quote part of the key.
    return ToolError(code, f"{kind}: {said}", retry_after=getattr(error, "retry_after", None))


def _from_record(error: CallError) -> Exception | None:
    """pydantic-ai's own error for a recorded one, which its fallbacks and its retries act on."""
    found = _RECORDED_ERROR.fullmatch(error.message)
    kind: Any = getattr(exceptions, found[1], None) if found else None
    if not (found and isinstance(kind, type) and issubclass(kind, exceptions.AgentRunError | exceptions.UserError)):
        return None
    _, model, status, said = found.groups()
    make: Any = kind
    if status:
        category = None if kind is exceptions.ModelHTTPError else make
        return exceptions.ModelHTTPError.for_category(category, status_code=int(status), model_name=model, body=said)
    try:
        return cast(Exception, make(model, said) if model else make(said))
    except TypeError:  # Its class takes other arguments.
        return exceptions.ModelAPIError(model, said) if model else None
