"""An agent: a named set of tools that scales as one."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from taskyard.contract import subjects
from taskyard.contract.manifest import Risk, Text

if TYPE_CHECKING:
    from taskyard.agent.tool import Tool

F = TypeVar("F", bound=Callable[..., Any])

_RESERVED = (*subjects.MESH_SERVICES, "gateway")


class Agent:
    """Offers tools to the mesh. Run it with `taskyard serve FILE`.

    Args:
        name: Letters, digits, `-` and `_`. Replicas share it, and its queue.
        concurrency: How many steps one replica runs at once.
        lifespan: An async context manager, or an async generator function, that takes no arguments.
            It is entered once, and what it yields is `ctx.state`.
    """

    def __init__(self, name: str, *, concurrency: int = 8, lifespan: Callable[[], Any] | None = None) -> None:
        if not subjects.NAME.fullmatch(name) or name in _RESERVED:
            raise ValueError(
                f"{name!r} cannot name an agent. Use up to 64 letters, digits, - and _, "
                f"and none of: {', '.join(_RESERVED)}."
            )
        if concurrency < 1:
            raise ValueError(f"The concurrency of {name} is {concurrency}, and must be at least 1.")
        self.name = name
        self.concurrency = concurrency
        self._lifespan = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
        self._tools: dict[str, Tool] = {}
        self._register: Callable[[], Awaitable[None]] | None = None
        """Set while it serves."""

    def tool(
        self,
        *,
        scope: str,
        name: str | None = None,
        capability: str | None = None,
        description: str | None = None,
        examples: Sequence[str] = (),
        risk: Risk = "medium",
        idempotent: bool = False,
        priority: int = 0,
        cost_usd: float = 0.0,
        cost_tokens: int = 0,
        timeout: float = 900.0,
        retries: int = 2,
        secret: Sequence[str] = (),
        criteria: Sequence[str | Mapping[str, Any]] = (),
        view: Mapping[str, Any] | None = None,
        vocabulary: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
        text: Text = "match",
        requires: Sequence[str] = (),
    ) -> Callable[[F], F]:
        """Declare a function as a tool. Its signature is the input schema. The function is left as it is.

        Args:
            scope: The one permission that a step needs to run it.
            name: Defaults to the function's name, in kebab case.
            capability: What steps ask for. Defaults to the name.
            description: Defaults to the docstring. With `examples`, it is all that the router learns from.
            examples: Requests in plain words that this tool answers.
            risk: A `high` step waits for an operator.
            idempotent: Whether running it twice is harmless. Only then is it retried.
            priority: Among a capability's tools, the highest is tried first.
            cost_usd: Reserved from the task's budget before each run, and charged unless `ctx.charge` says less.
            cost_tokens: The same, for a model's tokens.
            timeout: Seconds for one attempt.
            retries: Further attempts after a passing fault.
            secret: Input and output fields to keep out of events, logs and spans.
            criteria: What an output must hold for its step to succeed, unless the step gives its own.
            view: How the output reads in an answer.
            vocabulary: For an input, each known value and the names that people use for it.
            text: Whether plain text routes here when it matches, `never`, also by `default`, or only by a `model`.
            requires: Capabilities that must have succeeded earlier in the same task.
        """

        def declare(function: F) -> F:
            tool_name = name or _kebab_case(function.__name__)
            fields = {
                "name": tool_name,
                "capabilities": [capability or tool_name],
                "scope": scope,
                "description": inspect.getdoc(function) or "" if description is None else description,
                "examples": [examples] if isinstance(examples, str) else list(examples),
                "risk": risk,
                "idempotent": idempotent,
                "priority": priority,
                "cost_usd": cost_usd,
                "cost_tokens": cost_tokens,
                "timeout": timeout,
                "retries": retries,
                "secret": [secret] if isinstance(secret, str) else list(secret),
                "criteria": criteria,
                "view": view,
                "vocabulary": vocabulary or {},
                "text": text,
                "requires": [requires] if isinstance(requires, str) else list(requires),
            }
            self._add(function, fields)
            return function

        return declare

    def _add(self, function: Callable[..., Any], fields: dict[str, Any]) -> None:
        from taskyard.agent.tool import Tool

        if fields["name"] in self._tools:
            raise ValueError(f"{self.name} has two tools named {fields['name']!r}.")
        try:
            self._tools[fields["name"]] = Tool(function, fields | {"agent": self.name})
        except msgspec.ValidationError as error:
            raise ValueError(f"The tool {fields['name']!r} of {self.name} is not valid: {error}") from None

    async def _replace(self, tools: "Iterable[Tool]") -> None:
        """Offer these tools and no others, from the lifespan or while serving. A running step keeps its tool."""
        before = [tool.manifest for tool in self._tools.values()]
        named = {tool.manifest.name: tool for tool in tools}
        self._tools.clear()
        self._tools.update(named)
        if self._register and before != [tool.manifest for tool in named.values()]:
            await self._register()

    def _open(self) -> AbstractAsyncContextManager[Any]:
        return self._lifespan() if self._lifespan else nullcontext()


def _kebab_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_+", "-", name.strip("_")).lower()
