"""Reads an agent's reply: decodes the output, and bounds whatever the agent sent."""

import msgspec

from taskyard.contract.errors import CODES, Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.references import nested_deeper
from taskyard_planner.adapters.ports import AttemptId
from taskyard_planner.engine.inputs import Replied
from taskyard_planner.runtime.context import PlannerContext

_OUTPUT_DEPTH = 200
_MESSAGE_CHARS = 4000


async def read_reply(
    context: PlannerContext, which: AttemptId, step: str, attempt: int, tool: str, reply: AttemptReply
) -> Replied:
    limit = context.limits.max_value_bytes
    if error := reply.error:
        code = error.code if error.code in CODES else "tool_failed"
        reply.error = Error(code, error.message[:_MESSAGE_CHARS])
        if len(encode(reply.instead)) > _MESSAGE_CHARS or nested_deeper(reply.instead, 8):
            reply.instead = None
        return Replied(step, attempt, reply)
    try:
        raw = b"null"
        if reply.output is not None:
            raw = await context.blobs.unpack_output(which.agent, which.run, reply.output, limit)
        output = msgspec.json.decode(raw)
        if raw.count(b"[") + raw.count(b"{") > _OUTPUT_DEPTH and nested_deeper(output, _OUTPUT_DEPTH):
            raise RecursionError
    except RecursionError:
        reply.error = Error("too_large", f"The output is nested more than {_OUTPUT_DEPTH} deep.")
    except (msgspec.DecodeError, UnicodeError) as problem:
        reply.error = Error("tool_failed", f"The output of {tool} is not JSON: {problem}")
    except TaskyardError as problem:
        reply.error = problem.error
    else:
        return Replied(step, attempt, reply, output, len(raw))
    return Replied(step, attempt, reply)
