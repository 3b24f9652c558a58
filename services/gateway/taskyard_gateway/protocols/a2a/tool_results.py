"""Takes a message as the result of a tool that the client runs."""

from a2a.types import Message

from taskyard.contract.caller_tools import read_result
from taskyard.contract.errors import TaskyardError
from taskyard_gateway.protocols.a2a.chain import TaskChain
from taskyard_gateway.protocols.a2a.messages import contents_of
from taskyard_gateway.protocols.caller_tools import is_call, send_result
from taskyard_gateway.protocols.questions import answer_in


async def take_result(chain: TaskChain, message: Message) -> bool:
    """Give a call its result. False if the message names no call: words such as "Is it done?" are never an output."""
    text, data = contents_of(message)
    fields = data[0] if data else answer_in(text, {"type": "object"})
    called = [dict(event["data"])["step"] for event in chain.last.events if is_call(event)]
    if not isinstance(fields, dict) or "approved" in fields or (step := fields.get("step")) not in called:
        return False
    if text and data:
        raise TaskyardError("invalid_input", "The text may disagree with the result. Send the data part alone.")
    result = read_result({name: value for name, value in fields.items() if name != "step"})
    await send_result(chain.client, chain.last.result.task_id, str(step), result)
    await chain.refresh()
    return True
