"""Takes a message as the answer to a step's question. A reply that is late or repeated never answers another.

`answer NAME: TEXT` and the data part `{"question": NAME, "answer": VALUE}` always count. A reply with no name counts
only if it can be meant for nothing else. An answer that is refused leaves the task waiting, with the cause in its
status message.
"""

import re
from typing import Any, NamedTuple

from a2a.types import Message

from taskyard import Event
from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import Question
from taskyard_gateway.protocols.a2a.chain import TaskChain, digest
from taskyard_gateway.protocols.a2a.messages import contents_of, decision_in_words
from taskyard_gateway.protocols.questions import Asked, alternatives, answer_in, asked_in, question_name, send_answer

_NAMED = re.compile(r"answer\s+(?P<name>\S+?):(?:\s+(?P<text>.*))?", re.IGNORECASE | re.DOTALL)
_SIGNAL_ID = "a2a:"
_MOST_SUBTASKS = 20
"""A sub-task's answers are in its own journal. Past this many journals to read, an answer must name its question."""


class _Reply(NamedTuple):
    name: str | None
    text: str
    data: list[Any]
    """Empty, or its one value, which may be None."""


class _RefusedError(TaskyardError):
    def __init__(self, cause: str) -> None:
        super().__init__("invalid_input", cause)


async def questions_asked(chain: TaskChain) -> dict[str, Asked]:
    """Every question that the chain's last task or its sub-tasks have asked, by name, oldest first."""
    asked = await asked_in(chain.last.result.task_id, chain.last.events, None if chain.owner else chain.client)
    return {question_name(chain.id, *each): each for each in asked}


async def answer(chain: TaskChain, message: Message, asked: dict[str, Asked]) -> bool:
    """Answer a question, or set the chain's `refusal`. False if the message is for no question."""
    if any(each.message_id == message.message_id for each in chain.tasks):
        return False
    signal_id = _SIGNAL_ID + digest(chain.id, message.message_id)
    try:
        reply = _reply_in(message, chain)
        closed = [each for name, each in asked.items() if name not in chain.questions and reply.name in (None, name)]
        taken = await _signals_taken(chain, closed)
        if taken and signal_id in taken:
            return True
        if reply.name is None and (not chain.questions or _is_decision(chain, reply)):
            return False
        name = reply.name or _only_question(chain, reply, taken)
        if name not in chain.questions:
            raise _RefusedError(f"The question {name[:140]!r} is {'closed' if name in asked else 'unknown'}.")
        question = chain.questions[name]
        await send_answer(chain.client, question, _value_of(reply, question), signal_id)
    except TaskyardError as error:
        if error.code not in ("invalid_input", "too_large", "conflict", "not_found"):
            raise
        await chain.refresh()
        if not chain.questions:
            raise
        chain.refusal = f"The answer was not taken. {error.message}"
    else:
        await chain.refresh_until(lambda: name not in chain.questions)
    return True


def _reply_in(message: Message, chain: TaskChain) -> _Reply:
    text, data = contents_of(message)
    if not data:
        found = _NAMED.fullmatch(text)
        lines = (_NAMED.fullmatch(line.strip()) for line in text.splitlines()[1:])
        if any(line and line["name"] in chain.questions for line in lines):
            raise _RefusedError("It answers several questions. Send one message for each.")
        return _Reply(found["name"], found["text"] or "", []) if found else _Reply(None, text, [])
    fields = data[0]
    if not isinstance(fields, dict) or "answer" not in fields or fields.keys() - {"question", "answer"}:
        return _Reply(None, text, data)
    name = fields.get("question")
    if isinstance(name, str) and name in chain.questions:
        return _Reply(name, text, [fields["answer"]])
    schemas = (each for question in chain.questions.values() for each in alternatives(question.schema, question.schema))
    if any("answer" in schema.get("properties", ()) for schema in schemas):
        return _Reply(None, text, data)  # The field is the question's own.
    return _Reply(None if name is None else str(name), text, [fields["answer"]])


def _is_decision(chain: TaskChain, reply: _Reply) -> bool:
    """Whether it is worded as only a decision on an approval would be."""
    if not chain.approvals_asked:
        return False
    if "approved" in (fields := _fields_of(reply)):
        return "step" in fields
    decision = decision_in_words(reply.text)
    return bool(decision and decision.step and not reply.text.lower().startswith(("yes", "no")))


def _fields_of(reply: _Reply) -> dict[str, Any]:
    """The object in its data part, or in its text as JSON."""
    value = reply.data[0] if reply.data else answer_in(reply.text, {"type": "object"})
    return value if isinstance(value, dict) else {}


def _only_question(chain: TaskChain, reply: _Reply, taken: list[str] | None) -> str:
    """The name of the question that a reply with no name is for."""
    if len(chain.questions) > 1 or chain.approvals:
        cause = "More than one thing waits for a reply."
    elif taken is None:
        cause = "The task has asked many questions."
    elif taken and not taken[-1].startswith(_SIGNAL_ID):
        cause = "It may be meant for the question before, which timed out or was answered elsewhere."
    elif chain.approvals_asked and ("approved" in _fields_of(reply) or decision_in_words(reply.text)):
        cause = "It may be meant for the approval before."
    else:
        return next(iter(chain.questions))
    raise _RefusedError(f"{cause} Name the question: {', '.join(list(chain.questions)[:20])}.")


def _value_of(reply: _Reply, question: Question) -> Any:
    if not (reply.text or reply.data):
        raise _RefusedError("It is empty.")
    said = [answer_in(reply.text, question.schema)] if reply.text else []
    if said and reply.data and said != reply.data:
        raise _RefusedError("Its text and its data part may disagree. Send only one of them.")
    return (reply.data or said)[0]


async def _signals_taken(chain: TaskChain, closed: list[Asked]) -> list[str] | None:
    """The id of the signal that answered each question, or "" if none did. None if they are too many to look up."""
    journals: dict[str, list[Event]] = {chain.last.result.task_id: chain.last.events}
    if len(subtasks := {each.task_id for each in closed} - journals.keys()) > _MOST_SUBTASKS:
        return None
    for task_id in subtasks:
        try:
            journals[task_id] = (await chain.client.history(task_id))["events"]
        except TaskyardError as error:
            if error.code != "not_found":  # A finished sub-task expires, however long its parent waits.
                raise
            return None
    ended = {
        Asked(task_id, event["data"]["step"]): event["data"].get("signal_id", "")
        for task_id, events in journals.items()
        for event in events
        if event["type"] == "taskyard.wait_ended"
    }
    return [ended.get(each, "") for each in closed]
