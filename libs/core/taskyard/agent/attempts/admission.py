"""The checks that an attempt must pass before its tool runs: first its token, and only then its input."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from taskyard.agent.attempts.secrets import Secrets
from taskyard.agent.attempts.shared import Shared
from taskyard.agent.outputs import Output
from taskyard.agent.tools.tool import Tool
from taskyard.bus import blobs
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import schema_digest
from taskyard.contract.messages.attempts import Attempt
from taskyard.security import tokens


class Admitted(NamedTuple):
    tool: Tool
    input: Any
    call: Callable[[Any], Awaitable[Output]]
    """Runs the tool on that input. It takes a Context, or for a workflow, a Flow."""
    expires_at: float
    """When its token does."""


async def admit(shared: Shared, attempt: Attempt, secrets: Secrets) -> Admitted:
    """Check an attempt, and add its input's secrets to `secrets`. It raises if the attempt must be refused."""
    node = shared.node
    if (tool := shared.tools.get(attempt.tool)) is None:
        raise TaskyardError("unavailable", f"This replica of {node.name} has no tool {attempt.tool!r}.")
    binding = tokens.Binding(
        attempt.caller,
        attempt.task_id,
        attempt.run,
        attempt.step,
        attempt.attempt,
        node.name,
        attempt.tool,
        tool.manifest.scope,
        tokens.input_digest(attempt.input),
    )
    expires_at = tokens.verify(attempt.token, binding, await shared.keys.get(tokens.signer_of(attempt.token)))
    if attempt.schema and attempt.schema != schema_digest(tool.manifest):
        message = f"{attempt.tool} takes other arguments on this replica than those that were approved."
        raise TaskyardError("unavailable", message)
    given = msgspec.json.decode(await blobs.unpack(node.bus, attempt.input))
    if attempt.more_secrets:
        secrets.values.update(msgspec.json.decode(await blobs.unpack(node.bus, attempt.more_secrets)))
    secrets.fields.update(tool.manifest.secret)
    secrets.find_in(given)
    call = tool(given, holds_secret=secrets.present, limit=node.settings.max_value_bytes)
    return Admitted(tool, given, call, expires_at)
