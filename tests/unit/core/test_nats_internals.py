"""nats-py's private names are as we use them, and messages are read as written, however the bytes are cut up."""

import ast
import asyncio
import contextvars
import inspect

import nats.errors
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.aio.transport import TcpTransport

from taskyard.bus import nats_internals

_TOKENS = st.binary(min_size=1, max_size=8).filter(lambda token: not set(token) & set(b" \t\r\n"))
_BODIES = st.sampled_from([b"", b"\r\n", b"MSG a 1 0\r\n\r\n"]) | st.binary(max_size=40)
_HEADS = st.just(b"") | st.binary(max_size=20).map(lambda junk: b"NATS/1.0" + junk + b"\r\n\r\n")

_METHODS = {
    "_connect_to_server": "async s",
    "_flush_pending": "async force_flush",
    "_notify_connection_lost": "",
    "_process_headers": "async headers",
    "_process_msg": "async sid subject reply data headers",
    "_send_command": "async cmd",
}
_FIELDS = {"_flush_queue", "_max_pending_size", "_pending_data_size", "_ps", "_server_info", "_subs", "_transport"}


def test_nats_py_s_private_methods_take_what_we_pass_and_are_still_called():
    for name, expected in _METHODS.items():
        method = getattr(Client(), name)
        found = ["async"] * inspect.iscoroutinefunction(method) + list(inspect.signature(method).parameters)

        assert found == expected.split(), name
    for call in (*_METHODS.keys() - {"_process_msg"}, "_ps.parse", "_transport.wait_closed"):
        assert f"self.{call}(" in inspect.getsource(Client)


def test_nats_py_s_private_fields_are_there():
    assert vars(Client()).keys() >= _FIELDS
    assert "_cb" in vars(Subscription(Client()))
    assert "_io_writer" in vars(TcpTransport())


def test_every_private_name_that_we_use_is_checked():
    attributes = [
        node for node in ast.walk(ast.parse(inspect.getsource(nats_internals))) if type(node) is ast.Attribute
    ]
    used = {node.attr for node in attributes if node.attr.startswith("_") and ast.unparse(node.value) != "self"}

    assert used - {"__init__"} == {*_METHODS, *_FIELDS, "_cb"}


def reading(*callbacks):
    connection = Client()
    nats_internals.take_over_reading(connection)
    for sid, callback in enumerate(callbacks, 1):
        connection._subs[sid] = Subscription(connection, sid, ">", cb=callback)
    return connection


def frame(subject, reply, head, body, sid=1):
    sizes = b"%d %d" % (len(head), len(head + body)) if head else b"%d" % len(body)
    return b"%bMSG %b %d %b %b\r\n%b%b\r\n" % (b"H" * bool(head), subject, sid, reply, sizes, head, body)


@given(st.lists(st.tuples(_TOKENS, st.just(b"") | _TOKENS, _HEADS, _BODIES), max_size=5), st.integers(1, 60))
def test_any_message_is_read_whole_and_in_order_by_either_kind_of_subscription(messages, size):
    async def read():
        found = []
        connection = reading(nats_internals.at_once(found.append), None)
        sent = b"".join(frame(*message, sid) + b"PONG\r\n" for message in messages for sid in (1, 2))
        for at in range(0, len(sent), size):
            await connection._ps.parse(sent[at : at + size])
        queue = connection._subs[2]._pending_queue
        return found, [queue.get_nowait() for _ in range(queue.qsize())]

    wanted = [
        (subject.decode(errors="replace"), reply.decode(errors="replace"), nats_internals.read_headers(head), body)
        for subject, reply, head, body in messages
    ]
    for found in asyncio.run(read()):
        assert [(message.subject, message.reply, message.headers, message.data) for message in found] == wanted


@pytest.mark.parametrize(
    ("block", "headers"),
    [
        (b"NATS/1.0 503\r\n\r\n", {"Status": "503"}),
        (
            b"NATS/1.0 408 Request Timeout\r\nA: 1\r\n\r\n",
            {"Status": "408", "Description": "Request Timeout", "A": "1"},
        ),
        (b"NATS/1.0\r\nA:b: c \r\nno colon\r\n\r\n", {"A": "b: c"}),
        (b"NATS/1.0\r\n\r\n", None),
    ],
)
def test_headers_are_read(block, headers):
    assert nats_internals.read_headers(block) == headers


async def test_a_line_that_cannot_be_read_is_forgotten_with_its_connection():
    found = []
    reader = reading(nats_internals.at_once(found.append))._ps
    with pytest.raises(nats.errors.ProtocolError):
        await reader.parse(b"nonsense\r\n")

    reader.reset()
    await reader.parse(b"PONG\r\n" + frame(b"a", b"", b"", b"hello"))

    assert [message.data for message in found] == [b"hello"]


@given(st.text())
def test_a_value_cannot_add_a_header(value):
    assert list(nats_internals.read_headers(nats_internals.write_headers({"A": f"{value}\r\nB: 1\nC: 2"}))) == ["A"]


@pytest.mark.parametrize(("subject", "reply"), [("", ""), ("a b", ""), ("a\r\nPUB b", ""), ("a", "b\tc")])
async def test_an_address_cannot_add_a_command(subject, reply):
    with pytest.raises(nats.errors.BadSubjectError):
        await nats_internals.send(Client(), subject, reply, b"", b"")


async def test_a_handler_runs_in_its_subscriber_s_context_and_its_failure_ends_no_reading():
    service, seen = contextvars.ContextVar("service"), []

    def handle(message):
        seen.append(service.get())
        raise ValueError

    service.set("subscriber")
    connection = reading(nats_internals.at_once(handle))
    service.set("reader")
    await connection._ps.parse(frame(b"a", b"", b"", b"") * 2)

    assert seen == ["subscriber"] * 2
