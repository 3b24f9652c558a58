"""The handler of the A2A SDK's methods. It keeps no task store, and answers each from the journal."""

import contextlib
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length
from starlette.requests import Request

from taskyard.contract.errors import TaskyardError
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.protocols.a2a import listing, sending
from taskyard_gateway.protocols.a2a.chain import TaskChain
from taskyard_gateway.protocols.a2a.updates import Update, updates, wait_until_settled
from taskyard_gateway.protocols.a2a.views import task_view

log = logging.getLogger(__name__)

_ERRORS: dict[str, type[errors.A2AError]] = {
    "not_found": errors.TaskNotFoundError,
    "invalid_input": errors.InvalidParamsError,
    "invalid_task": errors.InvalidParamsError,
    "too_large": errors.InvalidParamsError,
    "denied": errors.InvalidRequestError,
    "conflict": errors.UnsupportedOperationError,
}
_ENDED = (
    types.TaskState.TASK_STATE_COMPLETED,
    types.TaskState.TASK_STATE_FAILED,
    types.TaskState.TASK_STATE_CANCELED,
    types.TaskState.TASK_STATE_REJECTED,
)
_NO_PUSH = "Taskyard calls no webhooks. Stream the task, or poll it."


class ContextWithRequest(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["request"] = request
        return context


class Handler(RequestHandler):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def send(
        self, request: Request, message: types.Message, *, wait: bool = True, may_start: bool = False
    ) -> types.Task:
        async with self._gateway.client(request.state.caller) as client:
            chain = await sending.send(client, message, request.state.traceparent, may_start=may_start)
            if wait:
                await wait_until_settled(chain, request)
            return task_view(chain)

    async def get(self, request: Request, task_id: str) -> types.Task:
        async with self._gateway.client(request.state.caller) as client:
            await (chain := TaskChain(client, task_id)).read_all()
            return task_view(chain)

    async def subscribe(self, request: Request, task_id: str) -> AsyncGenerator[Update]:
        async with self._gateway.client(request.state.caller) as client:
            await (chain := TaskChain(client, task_id)).read_all()
            async with aclosing(updates(chain)) as stream:
                async for update in stream:
                    yield update

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        with _as_a2a_errors():
            wait = not _checked(params.configuration).return_immediately
            task = await self.send(context.state["request"], params.message, wait=wait)
            return apply_history_length(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        request, configuration = context.state["request"], _checked(params.configuration)
        with _as_a2a_errors():
            async with self._gateway.client(request.state.caller) as client:
                chain = await sending.send(client, params.message, request.state.traceparent)
                async with aclosing(updates(chain, sent=True)) as stream:
                    async for update in stream:
                        yield apply_history_length(update, configuration) if isinstance(update, types.Task) else update

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        validate_history_length(params)
        with _as_a2a_errors():
            return apply_history_length(await self.get(context.state["request"], params.id), params)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        request = context.state["request"]
        with _as_a2a_errors():
            async with self._gateway.client(request.state.caller) as client:
                await sending.cancel(chain := TaskChain(client, params.id), request.state.traceparent)
                return task_view(chain)

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        # 1.0 forbids this for a task that has ended. A 0.3 client is better served by the result.
        strict = context.state["method"] == "SubscribeToTask"
        with _as_a2a_errors():
            async with aclosing(self.subscribe(context.state["request"], params.id)) as stream:
                async for update in stream:
                    if strict and isinstance(update, types.Task) and update.status.state in _ENDED:
                        raise errors.UnsupportedOperationError("The task has ended. Read it with GetTask.")
                    yield update

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with _as_a2a_errors():
            async with self._gateway.client(context.state["request"].state.caller) as client:
                return await listing.list_tasks(client, params)

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is only the public card.")

    async def _refuse_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError(_NO_PUSH)

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push


def _checked(configuration: types.SendMessageConfiguration) -> types.SendMessageConfiguration:
    validate_history_length(configuration)
    if configuration.task_push_notification_config.url:
        raise errors.PushNotificationNotSupportedError(_NO_PUSH)
    return configuration


@contextlib.contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except TaskyardError as error:
        raise _ERRORS.get(error.code, errors.InternalError)(error.message) from None
    except errors.A2AError:
        raise
    except Exception:
        # The SDK would send the exception's text to the client.
        log.exception("An A2A request failed.")
        raise errors.InternalError("The gateway failed. Its log has the cause.") from None
