"""`Flow`: what a workflow's code calls."""

import contextlib
import contextvars
import inspect
import random
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NoReturn, TypeVar, overload
from uuid import UUID, uuid4

from taskyard.agent.context import Context
from taskyard.agent.notes import Noted, checked_fraction
from taskyard.agent.workflows import branches, defaults, values
from taskyard.agent.workflows.execution import Branch, Execution
from taskyard.contract.errors import CODES, Error, ToolError
from taskyard.contract.messages.attempts import NOTE_CHARS, AttemptReply, step_key
from taskyard.contract.messages.workflows import Ask, CallKind, Version, as_name
from taskyard.contract.references import escape, map_strings
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps import timing
from taskyard.contract.task import Call, SignalWait
from taskyard.runtime.threads import in_daemon_thread

T = TypeVar("T")
Item = TypeVar("Item")
Pending = Coroutine[Any, Any, T]
Key = str | int | UUID | None
When = float | timedelta | datetime

_NOT_OUTPUT = re.compile(r"\$\{(?!\s*output\s*(?:[.\[][^{}]*)?\})")
_QUESTION_CHARS = 4000


class CallError(ToolError):
    """A call's failure, as its workflow gets it. The key tells a retry which call to try again."""

    def __init__(self, key: str, error: Error) -> None:
        super().__init__(error.code if error.code in CODES else "tool_failed", error.message)
        self.key = key


class Continued(BaseException):
    """Raised by `Flow.continue_as`."""

    def __init__(self, input: Mapping[str, Any]) -> None:
        self.input = input


@dataclass(slots=True)
class LocalRun:
    """One run of a local step's function."""

    name: str
    key: str
    usd: float = 0.0
    tokens: int = 0
    note: Callable[[str, float | None], Noted] | None = None


RunLocal = Callable[[LocalRun, Callable[[], Awaitable[Any]]], Awaitable[AttemptReply]]
_local_run: contextvars.ContextVar[LocalRun | None] = contextvars.ContextVar("local_run", default=None)
_flow: contextvars.ContextVar["Flow | None"] = contextvars.ContextVar("flow", default=None)


def current() -> "Flow | None":
    """For integrations: the Flow of the workflow whose code is running. None elsewhere, and inside a local step."""
    return None if _local_run.get() else _flow.get()


def current_branch() -> str:
    return branch.prefix if (branch := branches.current.get()) else ""


class Flow:
    """A workflow gets one by taking an argument of this type. All that it does through it is recorded.

    After a crash or a long wait, the function runs again from the top, and its calls give what they gave before.
    A call is known by its branch, its name and its `key`, or else its count within that branch.

    Any other code runs again each time. An id or a time that a `default_factory` puts in the input, or in an `output`
    type, is recorded. `state`, `caller` and `task_id` are as on a tool's `Context`. An exception that the function lets
    out fails its step. A workflow takes one of its agent's slots only while a local step runs.

    While all of its calls wait for a timer, a signal or a person, the task's clock stops, and a moment later the
    function is unloaded. It stays loaded while one of its own tasks does anything else, such as `asyncio.sleep`, or is
    under `asyncio.timeout` or `wait_for`. A replica that is stopping lets local steps end, and hands the workflow to
    another.

    A replay gives results in the order in which they first came, and waits up to two minutes for a slow task to get
    back to a recorded call. These changes to the code do not count as differences: the order of a dict's keys, of calls
    with keys or of branches' ends, `10` for `10.0`, an `undo`, and `progress`. These do: a recorded call's name, key,
    input, timeout or question, an exception before the last recorded call, and a key that looks like a random id or a
    time and came from neither the input nor a result. If any other key and its call's input both change, that reads as
    a new call, and runs. The run then waits for code at its next call with no key, and later replays add no more calls
    of that name. A run that waits for code tries each new replica, within a second at first and within 30 later on.
    Cancelling it still runs its undos.
    """

    def __init__(self, execution: Execution, context: Context, run_local: RunLocal) -> None:
        self.version: Version = execution.version
        """The workflow's `version=` when this run began. It stays the same when newer code replays the run."""
        self.state: Any = context.state
        """What the agent's lifespan yielded."""
        self.caller = context.caller
        self.task_id = context.task_id
        self._execution = execution
        self._context = context
        self._run_local = run_local
        self._root = Branch()
        self._keys: set[str] = set()
        _flow.set(self)  # It is made in the workflow's own task.

    @overload
    def call(
        self,
        capability: str,
        input: Any = None,
        *,
        key: Key = None,
        undo: tuple[str, Any] | None = None,
        output: type[T],
    ) -> Pending[T]: ...

    @overload
    def call(
        self,
        capability: str,
        input: Any = None,
        *,
        key: Key = None,
        undo: tuple[str, Any] | None = None,
        output: None = None,
    ) -> Pending[Any]: ...

    def call(
        self,
        capability: str,
        input: Any = None,
        *,
        key: Key = None,
        undo: tuple[str, Any] | None = None,
        output: Any = None,
    ) -> Pending[Any]:
        """Call a tool or another workflow, as a step of this task, and give its output.

        If you catch a failure that may have taken effect, the Result has a warning. Catching the failure of another
        workflow undoes none of its calls. Once another step has failed so that the task will be undone, the workflow is
        stopped at its next effect, and cannot catch that.

        Args:
            input: A mapping or a model. It is data: `${...}` in it is not a reference.
            key: Tells this call from others of the same name, whatever their order. Using one twice in a branch raises
                `ValueError`. In the step's id, a key with other characters than letters, digits, `-` and `_` gets a
                hash.
            undo: A capability and its input, to be called if the task does not complete. That input may refer to this
                call's output, as in `"${output.receipt}"`. Any other `${...}` stays text, as does any text that the
                call's own input has.
            output: The type to give the output as.

        Raises:
            ToolError: The step failed. A replay raises the same.
        """
        secrets: list[str] = []
        given = _as_input(input, secrets, f"The input for {capability}")
        ask = self._ask("call", capability, key, given, input=given, secrets=secrets)
        if undo is not None:
            if not (isinstance(undo, tuple | list) and len(undo) == 2 and isinstance(undo[0], str)):
                raise TypeError('undo must be a capability and its input, as in ("cancel", {"id": "${output.id}"}).')
            written = _as_input(undo[1], secrets, f"The input for {undo[0]}")
            ask.undo = Call(undo[0], _with_references(written, given))
        return self._result(ask, output)

    @overload
    def step(
        self,
        name: str,
        function: Callable[..., Awaitable[T]],
        *arguments: Any,
        idempotent: bool = False,
        key: Key = None,
        output: Any = None,
    ) -> Pending[T]: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[..., T],
        *arguments: Any,
        idempotent: bool = False,
        key: Key = None,
        output: Any = None,
    ) -> Pending[T]: ...

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: Any,
        idempotent: bool = False,
        key: Key = None,
        output: Any = None,
    ) -> Pending[Any]:
        """Run a function in this process, and record its result. Of its arguments, only a hash is recorded.

        The result goes through JSON, and comes back as `output`, or else as the type that the function declares.

        A plain function runs in a thread. It cannot make calls through `flow`, since a replay does not run it. An
        argument that JSON cannot hold, such as a client, counts by its type's name. Of what a closure holds, only the
        item of a `flow.map` is checked, so pass whatever else varies as an argument.

        Args:
            idempotent: Whether it may run again if its worker dies. Otherwise it then fails as `outcome_unknown`.

        Raises:
            ToolError: The function raised. Any exception but a ToolError reads as `tool_failed`.
        """
        if not callable(function):
            raise TypeError(f"flow.step takes a name, a function and its arguments. {name!r} was given no function.")
        secrets: list[str] = []
        hashed = values.as_json(arguments, secrets, strict=False)
        ask = self._ask("step", name, key, hashed, idempotent=idempotent, secrets=secrets)

        async def run() -> AttemptReply:
            _local_run.set(local := LocalRun(name, ask.key))
            return await self._run_local(local, partial(_call_any, function, arguments))

        return self._result(ask, output or values.return_type(function), run)

    def sleep(self, seconds: When, *, key: Key = None) -> Pending[None]:
        """Wait for some seconds, a timedelta, or until a datetime with a zone. Up to a year, and with no worker."""
        when = _as_time(seconds, "flow.sleep")
        return self._then(self._ask("sleep", "sleep", key, when, sleep=when), lambda _: None)

    @overload
    def wait(self, signal: str, timeout: When | None = None, *, key: Key = None, output: type[T]) -> Pending[T]: ...

    @overload
    def wait(
        self, signal: str, timeout: When | None = None, *, key: Key = None, output: None = None
    ) -> Pending[Any]: ...

    def wait(self, signal: str, timeout: When | None = None, *, key: Key = None, output: Any = None) -> Pending[Any]:
        """Wait for a signal, and give its data. One that came earlier is kept for it.

        Args:
            timeout: Defaults to 7 days.
            output: The type to give the data as. While the wait is open, a signal that misses the type's JSON Schema is
                refused to its sender. Data that only a validator refuses raises `tool_failed`. `SecretStr` fields are
                masked, so the event of a signal that comes early is `withheld`, and `wait_ended` shows its data.

        Raises:
            ToolError: `timeout`.
        """
        return self._wait(timing.awaited_signal(signal), None, timeout, key, output)

    @overload
    def ask(self, question: str, type: type[T], *, timeout: When | None = None, key: Key = None) -> Pending[T]: ...

    @overload
    def ask(self, question: str, type: Any = str, *, timeout: When | None = None, key: Key = None) -> Pending[Any]: ...

    def ask(self, question: str, type: Any = str, *, timeout: When | None = None, key: Key = None) -> Pending[Any]:
        """Ask a person, and give the answer as `type`. It is in the Result's `questions`, with a signal of its own."""
        if not 0 < len(question) <= _QUESTION_CHARS:
            raise ValueError(f"A question has 1 to {_QUESTION_CHARS:,} characters, and this has {len(question):,}.")
        return self._wait("ask", question, timeout, key, type)

    def map(
        self, function: Callable[[Item], Awaitable[T]], items: Iterable[Item], max_parallel: int = 8, *, key: Key = None
    ) -> Pending[list[T]]:
        """Await a function for each item, each in a branch of its own, and give the results in the items' order.

        After a failure no more begin. Those that have begun go on to their end, and then the first failure is raised.
        """
        if max_parallel < 1:
            raise ValueError(f"max_parallel is {max_parallel}, and must be at least 1.")
        if isinstance(items, set | frozenset):
            raise TypeError("A set has another order in each process, so flow.map takes none. Sort it first.")
        listed = list(items)
        each = self._branches("map", key, len(listed))
        for branch, item in zip(each, listed, strict=True):
            with contextlib.suppress(RecursionError):  # It refers to itself.
                branch.item = values.digest(branch.item, values.as_json(item, [], strict=False))
        return branches.run_all(self._execution, each, [partial(function, item) for item in listed], max_parallel)

    def gather(self, *work: branches.Work[Any], key: Key = None) -> Pending[list[Any]]:
        """As `map`, for awaitables or for functions of no arguments, which all begin at once."""
        return branches.run_all(self._execution, self._branches("gather", key, len(work)), work, len(work))

    def race(self, *work: branches.Work[Any], key: Key = None) -> Pending[Any]:
        """Give the result of the first branch to end, or raise its failure. The winner is recorded.

        The others are cancelled. Their sleeps, waits and approvals end as `skipped`, and a signal that one took and
        never gave to the code is kept for the next wait. A tool, or a local step that is not idempotent, runs to its
        end and keeps its undo. The Result has a warning if it fails or changes something. A workflow that they called
        is stopped by the same rules. These also hold for any call that is cancelled, or is still open when the function
        ends.
        """
        if not work:
            raise ValueError("flow.race needs at least one branch.")
        ask = self._ask("value", "race", key, len(work))
        return branches.run_race(self._execution, branches.below(self._branch, ask.key, len(work)), work, ask)

    def now(self, *, key: Key = None) -> Pending[datetime]:
        """The time, in UTC, at which the workflow first got here."""
        return self._then(self._ask("value", "now", key), lambda seconds: datetime.fromtimestamp(seconds, UTC))

    def uuid(self, *, key: Key = None) -> Pending[UUID]:
        """A random UUID, which is the same in every replay."""
        return self._then(self._ask("value", "uuid", key, value=str(uuid4())), UUID)

    def random(self, *, key: Key = None) -> Pending[float]:
        """A random number from 0 to 1, which is the same in every replay."""
        return self._then(self._ask("value", "random", key, value=random.random()), float)

    def progress(self, text: str, fraction: float | None = None) -> Awaitable[None]:
        """Say how far the workflow has come. A replay does not say it again, and may leave it out or change it.

        Inside a local step it is as `Context.progress`: the note is that step's, and is not recorded.
        """
        fraction = checked_fraction(fraction)
        if local := _local_run.get():
            return local.note(str(text), fraction) if local.note else Noted()
        shown = str(text)[:NOTE_CHARS].encode(errors="replace").decode()
        ask = self._ask("progress", "_progress", value={"text": shown, "fraction": fraction})
        if not self._execution.is_replaying:
            self._execution.note(ask)
        return Noted()

    def continue_as(self, input: Any) -> NoReturn:
        """End this history, and run the workflow afresh on another input. Unread signals and owed undos stay.

        It is the same task, with the same id, budget and journal. The new round begins under the current `version`, and
        the Result lists only the latest round's calls.
        """
        self._check_outside_step()
        _as_input(input, [], "The input for continue_as")
        self._execution.continued = continued = Continued(input or {})
        raise continued

    def charge(self, *, usd: float = 0.0, tokens: int = 0) -> None:
        """Inside a local step: say what it has cost. Once the budget is spent, the next step fails as `over_budget`."""
        local = self._running_step("charge")
        if not (0 <= usd <= 1e6 and 0 <= tokens <= 1e9):
            raise ValueError(f"Cannot charge {usd} USD and {tokens} tokens.")
        local.usd, local.tokens = local.usd + usd, local.tokens + int(tokens)

    @property
    def idempotency_key(self) -> str:
        """Inside a local step: a key that is the same each time that the step runs, in a retry of the task too."""
        return step_key(self.caller, "", self._context.idempotency_key, self._running_step("idempotency_key").key)

    @property
    def _branch(self) -> Branch:
        return branches.current.get() or self._root

    def _key(self, name: str, key: Key) -> str:
        """A call's key. It is given as the call is made and not as it is awaited, which may be in any order."""
        self._check_outside_step()
        branch, name = self._branch, as_name(name)
        if key is None:
            branch.counts[name] += 1
            return f"{branch.prefix}{name}" + (f":{count}" if (count := branch.counts[name]) > 1 else "")
        if not isinstance(key, str | int | UUID):
            raise TypeError(f"A key is a text, a whole number or a UUID, and {name} was given a {type(key).__name__}.")
        if (whole := f"{branch.prefix}{name}[{as_name(str(key))}]") in self._keys:
            raise ValueError(f"{whole} is asked for twice. Give each call a key of its own, or none.")
        self._keys.add(whole)
        return whole

    def _ask(self, kind: CallKind, name: str, key: Key = None, compared: Any = None, **fields: Any) -> Ask:
        if not (isinstance(name, str) and name):
            raise TypeError(f"A call's name must be a text that is not empty, and this is {name!r}.")
        spelt = normalize_name(name) if kind == "call" else name
        whole = self._key(name, key)
        if kind in ("step", "wait") and self._branch.item:  # A closure or a wait does not show which item it is for.
            compared = [compared, self._branch.item]
        return Ask(key=whole, kind=kind, name=name[:128], digest=values.digest(kind, spelt, compared), **fields)

    def _branches(self, name: str, key: Key, count: int) -> list[Branch]:
        return branches.below(self._branch, self._key(name, key), count)

    def _wait(self, signal: str, question: str | None, timeout: When | None, key: Key, kind: Any) -> Pending[Any]:
        until = None if timeout is None else _as_time(timeout, "timeout")
        schema = None if kind is None else values.adapter(kind).json_schema()
        wait = SignalWait(signal, until, schema=schema, question=question)
        ask = self._ask("wait", signal, key, [question, until], wait=wait)
        return self._then(ask, lambda output: _as_type(output["data"], kind, "The data for", ask.key))

    def _result(
        self, ask: Ask, kind: Any, function: Callable[[], Awaitable[AttemptReply]] | None = None
    ) -> Pending[Any]:
        return self._then(ask, lambda output: _as_type(output, kind, "The output of", ask.key), function)

    async def _then(
        self, ask: Ask, read: Callable[[Any], T], function: Callable[[], Awaitable[AttemptReply]] | None = None
    ) -> T:
        ended = await self._execution.result(ask, self._branch, function)
        if ended.error:
            raise CallError(ask.key, ended.error)
        return read(ended.output)

    def _check_outside_step(self) -> None:
        if local := _local_run.get():
            raise RuntimeError(
                f"The step {local.name} cannot use flow, since a replay does not run it. Use flow outside it."
            )

    def _running_step(self, name: str) -> LocalRun:
        if (local := _local_run.get()) is None:
            raise RuntimeError(f"flow.{name} is for a function that flow.step runs.")
        return local


async def _call_any(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    is_async = inspect.iscoroutinefunction(function)
    result = function(*arguments) if is_async else await in_daemon_thread(lambda: function(*arguments))
    return await result if inspect.isawaitable(result) else result


def _as_type(value: Any, kind: Any, what: str, key: str) -> Any:
    if kind is None:
        return value
    read = partial(values.as_type, kind=kind, what=f"{what} {key}")
    return defaults.settled(read(value), value, read, call=key)


def _with_references(undo: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """An undo's input, in which only `${output...}` is a reference, and not even that in a text of the call's own."""
    texts: set[str] = set()
    map_strings(given, texts.add)
    escaped: dict[str, Any] = map_strings(
        undo, lambda text: escape(text) if text in texts else _NOT_OUTPUT.sub("$${", text)
    )
    return escaped


def _as_input(input: Any, secrets: list[str], what: str) -> dict[str, Any]:
    try:
        given = values.as_json({} if input is None else input, secrets)
    except ValueError as error:
        raise ValueError(f"{what} cannot be sent: {error}.") from None
    if not isinstance(given, dict):
        raise TypeError(f"{what} must be a mapping or a model, and is a {type(input).__name__}.")
    return given


def _as_time(when: When, what: str) -> float | str:
    if isinstance(when, datetime):
        if when.tzinfo is None:
            raise ValueError(f"{what} needs a datetime with a time zone.")
        return when.astimezone(UTC).isoformat()
    seconds = when.total_seconds() if isinstance(when, timedelta) else when
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds <= timing.MAX_WAIT_SECONDS:
        raise ValueError(f"{what} takes seconds, a timedelta or a datetime, up to a year from now.")
    return max(float(seconds), 0.0)  # A time that has passed is no mistake, when it is worked out from a deadline.
