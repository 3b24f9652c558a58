"""An agent: a named set of tools that scales as one."""

import asyncio
import contextlib
import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from taskyard.agent.tools.tool import Tool, tool_name
from taskyard.config.environment import export_dotenv
from taskyard.config.settings import load_settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Risk, Skill, Text
from taskyard.contract.metering import Meter
from taskyard.contract.task import MAX_SECONDS

if TYPE_CHECKING:  # These load FastStream, which only a program that serves needs.
    from taskyard.agent.worker import Worker
    from taskyard.runtime.service import Node, Service

F = TypeVar("F", bound=Callable[..., Any])

_VERSION_CHARS = 18
_RESERVED = (*subjects.MESH_SERVICES, "gateway")


class Agent:
    """Offers tools to the mesh. Serve it with `taskyard serve FILE`, `run` or `serving`.

    Its `name`, `version`, `concurrency` and `lifespan` are attributes. `lifespan()` is always an async context manager.

    Args:
        name: Letters, digits, `-` and `_`. Replicas share it, and its queue.
        version: A name for this code, such as "2.1", in up to 64 ASCII characters with no space. `status` shows it, or
            else a hash of the tools. Replicas whose tools differ serve side by side without one too, and a step goes
            only to one that it fits.
        concurrency: How many steps one replica runs at once.
        lifespan: An async context manager, or an async generator function, that takes no arguments.
            It is entered once, and what it yields is `ctx.state`.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str | int | None = None,
        concurrency: int = 8,
        lifespan: Callable[[], Any] | None = None,
    ) -> None:
        if not subjects.NAME.fullmatch(name) or name in _RESERVED:
            raise ValueError(
                f"{name!r} cannot name an agent. Use up to 64 letters, digits, - and _, "
                f"and none of: {', '.join(_RESERVED)}."
            )
        if concurrency < 1:
            raise ValueError(f"The concurrency of {name} is {concurrency}, and must be at least 1.")
        self.version = "" if version is None else str(version)
        if not re.fullmatch(r"[!-~]{0,64}", self.version):
            raise ValueError(f"{version!r} cannot be the version of {name}. Use up to 64 ASCII characters, no space.")
        self.name = name
        self.concurrency = concurrency
        self.lifespan: Callable[[], contextlib.AbstractAsyncContextManager[Any]] = (
            contextlib.asynccontextmanager(lifespan)
            if inspect.isasyncgenfunction(lifespan)
            else lifespan or contextlib.nullcontext
        )
        self._tools: dict[str, Tool] = {}
        self._workers: dict[str, Worker] = {}
        """By the mesh's address, from before the lifespan is entered until after it is left. Tests may have several."""

    @property
    def tools(self) -> Mapping[str, Tool]:
        """A read-only view of its tools, by name."""
        return MappingProxyType(self._tools)

    def tool(
        self,
        *,
        scope: str,
        name: str | None = None,
        capability: str | Sequence[str] | None = None,
        description: str | None = None,
        examples: Sequence[str] = (),
        risk: Risk = "medium",
        idempotent: bool = False,
        priority: int = 0,
        cost_usd: float = 0.0,
        cost_tokens: int = 0,
        timeout: float = 900.0,
        retries: int = 2,
        rate: str | None = None,
        exclusive: str | None = None,
        secret: Sequence[str] = (),
        criteria: Sequence[str | Mapping[str, Any]] = (),
        view: Mapping[str, Any] | None = None,
        vocabulary: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
        text: Text = "match",
        requires: Sequence[str] = (),
        display_name: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
        output_schema: Mapping[str, Any] | None = None,
        relay: bool = False,
        meter: Meter | None = None,
        skill: Skill | None = None,
    ) -> Callable[[F], F]:
        """Declare a function as a tool. Its signature is the input schema. The function is left as it is.

        This signature is the one list of a tool's options. `Tool` and YAML manifests take the same ones.

        Any callable will do: see `Tool`. For one capability, an agent may offer 16 tools, whose names, views and
        criteria take 16 KiB in all.

        Args:
            scope: The one permission that a step needs to run it.
            name: Defaults to the function's name, in kebab case.
            capability: What steps ask for, or a list of such names. Defaults to the name.
            description: Defaults to the docstring. With `examples`, it is all that the router learns from.
            examples: Requests in plain words that this tool answers.
            risk: A `high` step waits for an operator.
            idempotent: Whether running it twice is harmless. Only then is it retried, or followed by a fallback.
            priority: Among a capability's tools, the highest is tried first. If another agent offered the capability
                first, the policy must admit this one.
            cost_usd: Reserved from the task's budget before each run, and charged unless `ctx.charge` says less.
            cost_tokens: The same, for a model's tokens.
            timeout: Seconds for one attempt.
            retries: Further attempts after a transient failure.
            rate: How often it may be called, such as "5/s" or "1000/day", across all replicas and callers. Calls are
                spaced about 4% wider than that, and one that is held up for over 250 ms as it starts takes a new turn.
                A new version's rate also holds for the steps that already wait.
            exclusive: The name of an input. For each of its values, calls run one at a time, in order of arrival. A
                step arrives when it is ready to run, and a task's first steps when NATS stores the task. A free key
                waits 50 ms for tasks that were sent together. A step gives its key up when it ends, falls back to
                another tool, or needs an approval again.
            secret: Input and output fields to keep out of events, logs and spans, by name or alias. A field of one of
                pydantic's secret types is secret too, and in an output its value is passed on to later steps.
            criteria: What an output must hold for its step to succeed, unless the step gives its own.
            view: How the output reads in an answer.
            vocabulary: For an input, each known value and the names that people use for it.
            text: Whether plain text routes here when it matches, `never`, also by `default`, or only by a `model`.
            requires: Up to 8 tools or capabilities that must have succeeded earlier in the same task. Otherwise a
                model's plan is sent back, and any other step fails with `invalid_input`.
            display_name: A name for people.
            input_schema: A JSON Schema that each input is checked against, before the function's signature.
            output_schema: A JSON Schema that each output is checked against.
            relay: The function passes the call on to another program. It takes the whole input as its one argument,
                beside an optional `Context`. The input is checked against `input_schema`, and gets no conversions or
                defaults. The output is not checked, since the call has taken effect by then.
            meter: For a call to a language model: its prices. The planner reserves the prompt and the longest reply
                that the budget allows. Keep within `ctx.reserved`, and report the real cost with `ctx.charge`.
            skill: Instructions for the model that plans, for callers who have this tool's scope. Only the skills of
                agents named `model-agent` or `bridge-agent` reach a prompt.
        """
        return self._declarer({option: value for option, value in locals().items() if option != "self"})

    def workflow(
        self,
        *,
        scope: str,
        version: int | str = 1,
        name: str | None = None,
        capability: str | Sequence[str] | None = None,
        description: str | None = None,
        examples: Sequence[str] = (),
        risk: Risk = "medium",
        priority: int = 0,
        secret: Sequence[str] = (),
        criteria: Sequence[str | Mapping[str, Any]] = (),
        view: Mapping[str, Any] | None = None,
        vocabulary: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
        text: Text = "match",
        requires: Sequence[str] = (),
        display_name: str | None = None,
    ) -> Callable[[F], F]:
        """Declare an async function that takes a `Flow` as a workflow. It is offered, and called, as a tool is.

        Args:
            scope: What a step needs to start it. Each of its calls needs its own tool's scope too.
            version: What `flow.version` gives in the runs that this code begins. Code with a lower number never takes a
                run that a higher one began. The other options are as for `tool`.
        """
        options = {option: value for option, value in locals().items() if option != "self"}
        if type(version) not in (int, str) or not 0 < len(str(version)) <= _VERSION_CHARS:
            raise ValueError(f"A workflow's version is a whole number, or a text of up to {_VERSION_CHARS} characters.")
        # Only its task's budget bounds it, and its calls have retries of their own.
        return self._declarer(options | {"workflow": True, "timeout": MAX_SECONDS, "retries": 0})

    def _declarer(self, options: dict[str, Any]) -> Callable[[F], F]:
        def declare(function: F) -> F:
            own_name = options["name"] or tool_name(function)
            if own_name in self._tools:
                raise ValueError(f"{self.name} has two tools named {own_name!r}.")
            try:
                self._add(Tool(function, **options))
            except msgspec.ValidationError as error:
                raise ValueError(f"The tool {own_name!r} of {self.name} is not valid: {error}") from None
            return function

        return declare

    async def set_tools(self, tools: Iterable[Tool]) -> None:
        """Offer these tools and no others, before or while serving. A step that is running keeps its tool.

        The catalog follows at once. If it cannot take them, this raises `TaskyardError`, and the agent keeps its old
        tools.
        """
        wanted = list(tools)
        if len({tool.manifest.name for tool in wanted}) < len(wanted):
            raise ValueError(f"{self.name} was given two tools of one name.")
        before = list(self._tools.values())
        try:
            await self._replace_tools(wanted)
        except TaskyardError:  # The catalog has refused them, so no step could reach them.
            await self._replace_tools(before)
            raise

    async def _replace_tools(self, tools: list[Tool]) -> None:
        self._tools.clear()
        for tool in tools:
            self._add(tool)
        for worker in list(self._workers.values()):
            await worker.update_catalog()

    async def catalog_names(self) -> set[str] | None:
        """The name of every tool and capability in the mesh's catalog, or None if the agent is not on a mesh.

        It works in the lifespan too.
        """
        worker = next(iter(self._workers.values()), None)
        return await worker.catalog_names() if worker else None

    def set_warning(self, message: str) -> None:
        """Report a problem of this replica in `taskyard status`, `doctor` and the metrics. "" clears it."""
        for worker in self._workers.values():
            worker.node.notes["warning"] = message

    def run(self) -> None:
        """Serve as `taskyard serve` does, until SIGTERM or SIGINT. It reads `.env`, sets up logging, and waits for
        NATS.
        """
        from taskyard.runtime import host

        export_dotenv()
        host.serve([self.__service__()], load_settings())

    @contextlib.asynccontextmanager
    async def serving(self, url: str | None = None) -> AsyncIterator[None]:
        """Serve for the length of the block, on the caller's event loop. Signals and logging are left alone.

        The tools are in the catalog when the block begins, and running steps are drained when it ends.

        On a NATS where no planner has ever run, entering waits for one. An outage after the first connection is waited
        out. It serves no health checks, and adds nothing to `os.environ`. Your log handlers get a failed tool's
        traceback with its secrets masked, but the lines that your own code logs are not masked.

        Args:
            url: The address of NATS. Defaults to `NATS_URL`, or else to the local mesh.

        Raises:
            TaskyardError: `unavailable` or `denied`, if the first connection to NATS fails.
        """
        from taskyard.runtime import host

        settings = load_settings().model_copy(update={"nats_url": url} if url else {})
        ready, stop = asyncio.Event(), asyncio.Event()

        async def serve() -> None:
            async with host.running(self.__service__(), settings, wait_for_nats=False):
                ready.set()
                await stop.wait()

        # A task of its own keeps the replica's context variables out of the caller's code.
        replica = asyncio.create_task(serve())
        replica.add_done_callback(lambda _: ready.set())
        try:
            await ready.wait()
        except asyncio.CancelledError:
            replica.cancel()
            await asyncio.wait([replica])
            raise
        try:
            if not replica.done():
                yield
        finally:
            stop.set()
            await replica  # If it could not start, this raises the reason.

    def __service__(self) -> "Service":
        """This agent in the form that the host runs. It is not for users."""
        from taskyard.runtime.service import Service

        return Service(self.name, self._serve)

    @contextlib.asynccontextmanager
    async def _serve(self, node: "Node") -> AsyncIterator[None]:
        from taskyard.agent.worker import Worker
        from taskyard.bus.login import serving_as

        if (url := node.settings.nats_url) in self._workers:
            raise RuntimeError(f"{self.name} is already serving. Start one process for each replica.")
        worker = self._workers[url] = Worker(node, self._tools, self.concurrency, self.version)
        serving_as.set((self.name, node.settings))
        try:
            async with self.lifespan() as state, worker.taking_steps(state):
                yield
        finally:
            del self._workers[url]

    def _add(self, tool: Tool) -> None:
        tool.manifest.agent = self.name
        self._tools[tool.manifest.name] = tool
