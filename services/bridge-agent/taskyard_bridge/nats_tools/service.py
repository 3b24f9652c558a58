"""A plain NATS responder, which is one tool, or a micro service, whose endpoints are tools.

A service is listed every 5 seconds, and its tools stay in the catalog while it is down. An endpoint whose subject
has a wildcard is left out, so give each subject an entry of its own. An input is checked against its schema, but an
output is not.
"""

import asyncio
import contextlib
import string
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

import msgspec

from taskyard import Context, ToolError
from taskyard.providers import trace_headers
from taskyard_bridge.config.nats_entries import NatsEntry, with_exclusive_input
from taskyard_bridge.nats_tools import discovery
from taskyard_bridge.nats_tools.link import CONNECT_SECONDS, Link, NoRespondersError
from taskyard_bridge.nats_tools.replies import read_reply
from taskyard_bridge.remote import NOT_REPEATED, Remote, RemoteTool

_TIMEOUT = 30.0
_KEPT_IN_A_HEADER = string.punctuation.replace("%", "")


class NatsService(Remote):
    entry: NatsEntry
    may_start_late = True
    # A service announces neither its start nor a change, and asking it costs one message.
    refresh_seconds = longest_pause = 5.0

    def __init__(self, entry: NatsEntry, link: Link) -> None:
        super().__init__(entry)
        self._link = link
        self._subjects: dict[str, str] = {}
        if entry.subject:
            self._subjects[entry.name] = entry.subject
            self.tools = [RemoteTool(entry.name, "", {})]

    def own_options(self, tool: RemoteTool, usual: dict[str, Any]) -> dict[str, Any]:
        given = self.entry.options_of(tool.name)
        options = usual | {
            "risk": given.risk or "medium",
            # The bridge's own timer must end first, since only it knows whether the request went out.
            "timeout": (given.timeout or _TIMEOUT) + CONNECT_SECONDS,
        }
        if self.entry.subject:
            options |= {"name": self.entry.name, "scope": f"{usual['scope'].partition('/')[0]}/call"}
        # The operator's schema is used whole, since the service may check nothing itself.
        options |= given.declared()
        if not options["input_schema"]:
            options = with_exclusive_input(options, given.exclusive)
        return options | {"input_schema": options["input_schema"] or {"type": "object"}}

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[None]:
        yield  # The link outlives a failed listing, since other entries' calls may be using it.

    async def _list(self) -> None:
        await self._link.open()
        if self.entry.service:
            found = await discovery.endpoints(self._link, self.entry.service, self.warn)
            self._subjects = {tool.name: subject for subject, tool in found}
            self.tools = [tool for _, tool in found]

    async def _call(self, tool: str, input: dict[str, Any], ctx: Context) -> Any:
        name, options = self.entry.name, self.entry.options_of(tool)
        if not (subject := self._subjects.get(tool)):
            raise ToolError("unavailable", f"{name} no longer has the endpoint {tool!r}.", ran=False)
        seconds = options.timeout or _TIMEOUT
        try:
            async with (
                self._link.request(subject, msgspec.json.encode(input), _headers(ctx)) as replies,
                asyncio.timeout(seconds),
            ):
                reply = await replies.next()
            return read_reply(name, reply.data, reply.headers or {}, allow_empty=bool(options.allow_empty))
        except NoRespondersError:
            self._stale.set()
            message = f"Nothing is listening on {subject}, so {name} did not run. Is its service up, on that NATS?"
            raise ToolError("unavailable", message, ran=False) from None
        except TimeoutError:
            message = (
                f"{name} did not answer on {subject} within {seconds:g} s. See its log: a FastStream handler that "
                "raises sends no reply, and neither does a service whose reply is too large for NATS."
            )
        except ToolError as error:
            if error.code != "timeout":
                raise
            message = f"{error.message.rstrip('.')}."
        if options.idempotent:
            raise ToolError("timeout", message)
        raise ToolError("outcome_unknown", f"{message} {NOT_REPEATED}")


def _headers(ctx: Context) -> dict[str, str]:
    about = {
        "Idempotency-Key": ctx.idempotency_key,
        "Taskyard-Caller": ctx.caller,
        "Taskyard-Task-Id": ctx.task_id,
        "Taskyard-Step": ctx.step,
    }
    # A caller chooses these ids, and clients trim, drop or misread a header that is not plain ASCII.
    encoded = {name: quote(value, safe=_KEPT_IN_A_HEADER) for name, value in about.items()}
    return {"content-type": "application/json"} | encoded | trace_headers()
