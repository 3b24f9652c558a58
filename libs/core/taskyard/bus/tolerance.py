"""Lets a connection outlive a message that nats-py cannot parse.

The server passes on any bytes in a subject or a header. nats-py's read loop ends on some of them, and a stored message
would end it again at every delivery, so one caller could stop every planner. These patches reach into nats-py, and
tests hold them against its releases.
"""

import re

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.protocol import parser

# nats-py also splits at a form feed and a vertical tab, which the server takes as part of a subject.
_ADDRESSES = rb"[ \t]+([^ \t\r\n]+)[ \t]+([^ \t\r\n]+)[ \t]+(([^ \t\r\n]+)[ \t]+)?"
parser.MSG_RE = re.compile(rb"\AMSG" + _ADDRESSES + rb"(\d+)\r\n")
parser.HMSG_RE = re.compile(rb"\AHMSG" + _ADDRESSES + rb"(\d+)[ \t]+(\d+)\r\n")


def tolerate_bad_messages(connection: Client) -> None:
    process_headers, build_message = connection._process_headers, connection._build_message

    async def headers_or_none(headers: bytes) -> dict[str, str] | None:
        try:
            return await process_headers(headers)
        except (ValueError, IndexError):
            return None

    def message_as_text(sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None) -> Msg:
        if not (subject.isascii() and reply.isascii()):
            subject, reply = (address.decode(errors="replace").encode() for address in (subject, reply))
        message: Msg = build_message(sid, subject, reply, data, headers)
        return message

    connection._process_headers = headers_or_none  # type: ignore[method-assign]
    connection._build_message = message_as_text  # type: ignore[method-assign]
