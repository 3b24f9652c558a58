"""A remote A2A agent, on protocol 1.0 or 0.3. Each of its skills is a tool.

A step's output has the reply's `text`, the fields of its data, any `attachments`, and as `status_text` what the
agent said beside its artifacts. A task that failed or that the agent cancelled is `tool_failed`, and one that is
rejected or needs an authorization is `denied`. The message's metadata has `skillId`, but the agent decides from the
text.
"""

import asyncio
import base64
import contextlib
import hashlib
import uuid
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Any

import httpx2
from a2a import types
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import get_data_parts, get_text_parts, new_data_part, new_text_part
from a2a.types import TaskState
from a2a.utils.errors import A2AError

from taskyard import Context, ErrorCode, ToolError
from taskyard_bridge.auth import RefusedError
from taskyard_bridge.config.entries import Entry
from taskyard_bridge.outputs import as_output, attachment
from taskyard_bridge.remote import LostError, Remote, RemoteTool, UnreadableError, about_step, as_lost, cause_of

_CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_CANCEL_SECONDS = 5
_MISSED_POLLS = 5
_QUESTIONS_KEPT = 10_000
_INPUT = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "description": "The request, in plain words."},
        "data": {"type": "object"},
        "task_id": {"type": "string", "description": "Only to answer a question that the agent asked."},
    },
    "required": ["text"],
    "additionalProperties": False,
}
_FAILURES: dict[int, tuple[ErrorCode, str]] = {
    TaskState.TASK_STATE_FAILED: ("tool_failed", "failed"),
    TaskState.TASK_STATE_CANCELED: ("tool_failed", "cancelled the work"),
    TaskState.TASK_STATE_REJECTED: ("denied", "rejected the request"),
    TaskState.TASK_STATE_AUTH_REQUIRED: ("denied", "needs an authorization that the bridge cannot give"),
    TaskState.TASK_STATE_INPUT_REQUIRED: ("invalid_input", "needs more input"),
}


class A2aAgent(Remote):
    _http: httpx2.AsyncClient
    _client: Client

    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self._questions: deque[tuple[str, str]] = deque(maxlen=_QUESTIONS_KEPT)
        """The tasks that asked for input, each with the digest of its caller's name."""

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[None]:
        async with self._credentials.client() as self._http:
            yield

    async def _list(self) -> None:
        url = httpx2.URL(self.entry.url)
        base = url.path.rstrip("/")
        for path in [url.path] if base.endswith(".json") else [base + card for card in _CARDS]:
            response = await self._http.get(url.copy_with(path=path))
            if response.status_code != 404:
                break
        card = parse_agent_card(response.raise_for_status().json())
        for interface in card.supported_interfaces:
            # A card must not send our credentials, or callers' text, to a host that the operator did not name.
            if interface.protocol_binding != "GRPC":
                interface.url = str(url.copy_with(raw_path=httpx2.URL(interface.url).raw_path))
        # Polled, so that the task's id is known at once, for a cancel, and a dropped connection loses nothing.
        config = ClientConfig(
            streaming=False, polling=True, httpx_client=self._http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"]
        )
        self._client = ClientFactory(config).create(card)
        self.tools = [
            RemoteTool(
                skill.id,
                skill.description or skill.name,
                _INPUT,
                {"properties": {"text": {"type": "string"}}},
                list(skill.examples),
            )
            for skill in card.skills
        ]

    async def _call(self, tool: str, input: dict[str, Any], ctx: Context) -> Any:
        # The agent sees one client, so each message's id says which of our callers it is from.
        caller_digest = hashlib.sha256(ctx.caller.encode()).hexdigest()[:16]
        message = types.Message(
            role=types.Role.ROLE_USER,
            message_id=f"{caller_digest}-{uuid.uuid4().hex}",
            task_id=input.get("task_id"),
            parts=[new_text_part(input["text"]), *([new_data_part(input["data"])] if "data" in input else [])],
            metadata={"skillId": tool, **about_step(ctx)},
        )
        asked = None
        if message.task_id:
            waiting = await self._client.get_task(types.GetTaskRequest(id=message.task_id))
            if (waiting.id, caller_digest) not in self._questions and not _is_started_by(waiting, caller_digest):
                raise ToolError("denied", f"{self.entry.name} has no task of yours with that id. Start a new one.")
            message.context_id, asked = waiting.context_id, waiting.status
        sending = asyncio.create_task(self._send(message))
        try:
            reply = await asyncio.shield(sending)
            if reply.HasField("message"):
                return _output(reply.message.parts)
            task = await self._poll(reply.task, asked)
        except asyncio.CancelledError:
            await self._cancel(sending)
            raise
        said = task.status.message.parts
        if task.status.state == TaskState.TASK_STATE_COMPLETED:
            last = [each.parts for each in task.history if each.role == types.Role.ROLE_AGENT][-1:]
            parts = [part for artifact in task.artifacts for part in _joined(artifact.parts)]
            output = _output(parts or said or (last[0] if last else []))
            # Beside artifacts, it may be all that says that they are incomplete.
            remark = "\n".join(get_text_parts(said)) if parts else ""
            return {"status_text": remark} | output if remark and remark != output.get("text") else output
        code, what = _FAILURES[task.status.state]
        if code == "invalid_input":
            self._questions.append((task.id, caller_digest))
        how = f' (send the answer with "task_id": "{task.id}")' if code == "invalid_input" else ""
        raise ToolError(
            code, f"{self.entry.name} {what}{how}: {' '.join(get_text_parts(said)) or 'it gave no reason.'}"
        )

    async def _send(self, message: types.Message) -> types.StreamResponse:
        try:
            (reply,) = [each async for each in self._client.send_message(types.SendMessageRequest(message=message))]
        except Exception as error:
            if cause_of(error, httpx2.RequestError):
                raise as_lost(error) from error
            # The SDK wraps a refusal and broken JSON, and lets out whatever a reply of the wrong shape raises.
            if unreadable := cause_of(error, ValueError) if isinstance(error, A2AError) else error:
                raise UnreadableError(str(unreadable).partition("\n")[0]) from None
            raise
        if not reply.HasField("message") and not reply.task.id:
            raise UnreadableError("it has neither a message nor a task")
        return reply

    async def _poll(self, task: types.Task, asked: types.TaskStatus | None) -> types.Task:
        """Poll a task until it ends or asks. `asked` is a question just answered, which it may still show at first."""
        pause, missed = 0.01, 0
        while task.status.state not in (TaskState.TASK_STATE_COMPLETED, *_FAILURES) or _still_asks(task.status, asked):
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 1.0)
            try:
                latest = await self._client.get_task(types.GetTaskRequest(id=task.id))
                if latest.status.state == TaskState.TASK_STATE_UNSPECIFIED:
                    raise ValueError("it gives its task no known state")
                task, missed = latest, 0
            except Exception as error:
                if (missed := missed + 1) == _MISSED_POLLS:
                    # The agent has the task, so a refusal now does not mean that nothing ran.
                    raise LostError from (Exception(str(error)) if cause_of(error, RefusedError) else error)
                pause = max(pause, 0.25)
        return task

    async def _cancel(self, sending: asyncio.Task[types.StreamResponse]) -> None:
        try:
            async with asyncio.timeout(_CANCEL_SECONDS):
                if (reply := await sending).HasField("task"):
                    await self._client.cancel_task(types.CancelTaskRequest(id=reply.task.id))
        except Exception as error:
            self.warn(f"A task could not be cancelled: {self._explain(error)}.")


def _is_started_by(task: types.Task, caller_digest: str) -> bool:
    """Whether a task's history, if it has one, shows this caller's. It serves another replica, or a restart."""
    first = next((each for each in task.history if each.role == types.Role.ROLE_USER), None)
    return first is not None and first.message_id.startswith(f"{caller_digest}-")


def _still_asks(status: types.TaskStatus, asked: types.TaskStatus | None) -> bool:
    """Whether a task still shows the question that was answered. Its message may have moved to the history."""
    if asked is None or (status.state, status.timestamp) != (asked.state, asked.timestamp):
        return False
    return status.state == TaskState.TASK_STATE_INPUT_REQUIRED and status.message.message_id in (
        "",
        asked.message.message_id,
    )


def _joined(parts: Sequence[types.Part]) -> list[types.Part]:
    """An artifact's parts with its text as one, since an agent that streams appends a part for each token."""
    texts = get_text_parts(parts)
    return [*([new_text_part("".join(texts))] if texts else []), *(part for part in parts if not part.HasField("text"))]


def _output(parts: Sequence[types.Part]) -> dict[str, Any]:
    texts, data = get_text_parts(parts), _whole_numbers(get_data_parts(parts))
    files = [
        attachment(
            name=part.filename, url=part.url, media_type=part.media_type, base64=base64.b64encode(part.raw).decode()
        )
        for part in parts
        if part.url or part.raw
    ]
    return as_output(data[0] if len(data) == 1 else data or None, texts, files, keep_text=True)


def _whole_numbers(value: Any) -> Any:
    """Protobuf makes every number a float, and an id of 7 must not come back as 7.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
