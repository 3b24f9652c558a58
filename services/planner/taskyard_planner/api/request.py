"""What a control verb's handler is given: the caller, a typed body, and the checks that verbs share."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import msgspec
from nats.aio.msg import Msg

from taskyard.bus.connection import UnavailableError, header
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.scoping import Role, RoleRequest
from taskyard.journal.state import State
from taskyard_planner.runtime.context import PlannerContext

Body = TypeVar("Body")


class Request(Generic[Body]):
    """A control request. `Body` is a Struct, `dict[str, Any]` for any JSON object, or `bytes` to leave it unread."""

    def __init__(self, context: PlannerContext, caller: str, message: Msg, body: Body) -> None:
        self.context = context
        self.bus = context.node.bus
        self.caller = caller
        self.message = message
        self.body = body
        self.task_id: str | None = getattr(body, "task_id", None)
        """The reply's correlation id, unless the caller gave one."""
        self.about: State | None = None
        """The task that the reply shows. A reply that is too large for a message is stored as long as that task."""

    async def owner(self, named: str | None, *, everyone: bool = False, scope: str | None = None) -> str:
        """Whose tasks are meant: the caller's, unless an operator has named another caller, or `*` for everyone.

        A caller who has the `scope` may name another too.
        """
        if named is None or named == self.caller:
            return self.caller
        if not (subjects.is_caller(named) or (everyone and named == "*")):
            raise TaskyardError("invalid_input", f"owner: {named[:140]!r} cannot name a caller.")
        if scope is None:
            await self.require_operator("ask about another caller")
        elif not ((role := await self.role(scope)).operator or role.has_scope):
            message = f"For another caller's task, {self.caller} must be an operator or have the scope {scope}."
            raise TaskyardError("denied", message)
        return named

    async def is_operator(self) -> bool:
        return (await self.role()).operator

    async def role(self, scope: str | None = None) -> Role:
        asked = RoleRequest(caller=self.caller, logged_in=bool(header(self.message, subjects.LOGGED_IN)), scope=scope)
        return msgspec.json.decode(await self.ask("scoper", subjects.ROLE, encode(asked)), type=Role)

    async def require_operator(self, action: str) -> None:
        if not await self.is_operator():
            advice = "The command speaks as another caller with TASKYARD_CALLER."
            raise TaskyardError(
                "denied", f"Only an operator may {action}, and the policy does not list {self.caller}. {advice}"
            )

    async def ask(self, service: str, subject: str, body: bytes) -> msgspec.Raw:
        """Ask another service. A handler can return the reply as it is."""
        try:
            return msgspec.Raw((await self.bus.request_any(subject, body)).data)
        except UnavailableError as error:
            raise UnavailableError(f"No {service} answered. {error}") from None


Handler = Callable[[Request[Any]], Awaitable[Any]]
H = TypeVar("H", bound=Handler)


class Verbs(dict[str, Handler]):
    """Handlers by the name of their verb. Each returns its reply, or raises `TaskyardError`."""

    def add(self, name: str) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self[name] = handler
            return handler

        return register
