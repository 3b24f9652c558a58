"""Asks a task's question on the terminal, and sends the answer."""

import asyncio
import os
import sys
import termios
from collections.abc import Callable, Coroutine
from typing import Any

from taskyard import Client, TaskyardError
from taskyard.contract.result import Question
from taskyard_cli.client.answers import fields_of, form_of, simplified, value_of
from taskyard_cli.client.concurrency import first_of
from taskyard_cli.display.output import say
from taskyard_cli.display.text import one_line
from taskyard_cli.display.waits import clock_time, indented, step_of, time_left

_LINE_BYTES = 4095
"""A terminal drops the rest of a longer line."""
_LEFT_OUT, _CLOSED = object(), object()


def can_ask() -> bool:
    """Whether a person can see a prompt and type. A job in the background would be stopped if it read."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True  # It is not the terminal that controls this process, so it stops nothing.


async def answer_question(
    client: Client, question: Question, task_id: str, closed: Callable[[], Coroutine[Any, Any, None]]
) -> bool:
    """Ask until an answer is taken, or `closed` returns. False if the user leaves it open with Ctrl-D."""

    async def until_closed() -> object:
        await closed()
        return _CLOSED

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    until = f"{clock_time(question.expires_at)} ({time_left(question.expires_at)})"
    say(f"{step_of(question, task_id)} asks: {indented(question.question)}")
    say(f"  It is open until {until}. Ctrl-D leaves it open, and Ctrl-C cancels the task.")
    while True:
        try:
            if (data := await first_of(_read_answer(simplified(question.schema or None)), until_closed())) is _CLOSED:
                say("\n  The question is no longer open.")
            else:
                await client.signal(question.task_id, question.signal, data, step=question.step)
        except EOFError:
            say("")
            return False
        except TaskyardError as error:
            if error.code not in ("invalid_input", "too_large", "conflict", "not_found"):
                raise
            say(f"  Your answer was not taken. {error.message}")
            if error.code in ("invalid_input", "too_large"):
                continue
        return True


async def _read_answer(schema: dict[str, Any] | None) -> Any:
    if schema is None or not (fields := fields_of(schema)):
        return await _read_value("Answer", schema, is_required=True)
    required = schema.get("required", ())
    values = {name: await _read_value(name, each, is_required=name in required) for name, each in fields.items()}
    return {name: value for name, value in values.items() if value is not _LEFT_OUT}


async def _read_value(name: str, schema: Any, *, is_required: bool) -> Any:
    """A schema's `default` is not used, so that a stray Enter decides nothing."""
    about = schema.get("description") if isinstance(schema, dict) else None
    label = one_line(f"{name}, {about}" if about else name)
    while True:
        try:
            if (
                line := await _read_line(f"  {label} ({form_of(schema)}{'' if is_required else ', optional'}): ")
            ).strip():
                return value_of(line, schema)
            if not is_required:
                return _LEFT_OUT
        except TaskyardError as error:
            say(f"  {error.message}")


async def _read_line(prompt: str) -> str:
    """A line from the terminal. Unlike `input`, it can be cancelled, and the connection stays served meanwhile."""
    sys.stderr.write(prompt)
    sys.stderr.flush()
    loop, terminal, ready = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    loop.add_reader(terminal, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(terminal)
    try:
        line = os.read(terminal, _LINE_BYTES + 1)
    except OSError:
        raise EOFError from None  # The terminal has closed.
    if not line.endswith(b"\n"):
        raise EOFError
    if len(line) > _LINE_BYTES:
        raise TaskyardError("too_large", "That is too long for a terminal. Press Ctrl-D, and use `taskyard signal`.")
    try:
        return line.decode(sys.stdin.encoding)
    except UnicodeDecodeError:
        raise TaskyardError("invalid_input", f"That is not text in {sys.stdin.encoding}.") from None
