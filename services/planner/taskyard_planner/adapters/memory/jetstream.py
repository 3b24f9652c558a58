"""The part of JetStream that a planner needs: streams, and work queues with leases. It has no limits or expiry."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from taskyard import clock
from taskyard.bus.connection import Headers
from taskyard.bus.jetstream import EXPECTED_SEQUENCE, Stored
from taskyard.bus.nats_internals import write_headers

Send = Callable[..., bool]
"""`MemoryNats.send`."""


def matches(pattern: str, subject: str) -> bool:
    if "*" not in pattern:
        return subject.startswith(pattern[:-1]) if pattern.endswith(">") else pattern == subject
    wanted, tokens = pattern.split("."), subject.split(".")
    fits = len(tokens) == len(wanted) or (wanted[-1] == ">" and len(tokens) > len(wanted))
    return fits and all(each in ("*", ">", token) for each, token in zip(wanted, tokens, strict=False))


def _refusal(number: int, description: str) -> dict[str, Any]:
    return {"error": {"code": 400, "err_code": number, "description": description}}


class Stream:
    def __init__(self, config: dict[str, Any], send: Send) -> None:
        self.config = config
        self.send = send
        self.messages: dict[int, Stored] = {}
        self.consumers: dict[str, Consumer] = {}
        self._last = 0

    def on(self, pattern: str) -> list[Stored]:
        return [message for message in self.messages.values() if matches(pattern, message.subject)]

    def store(self, subject: str, body: bytes, headers: Headers) -> dict[str, Any]:
        last = max((message.sequence for message in self.on(subject)), default=0)
        if int(headers.get(EXPECTED_SEQUENCE, last)) != last:
            return _refusal(10071, f"wrong last sequence: {last}")
        if self.config.get("max_msgs_per_subject") == 1:
            self.messages.pop(last, None)
        self._last += 1
        self.messages[self._last] = Stored(subject, self._last, body, headers, clock.current.get().time_ns())
        if republish := self.config.get("republish"):
            self.send(republish["dest"][:-1] + subject.removeprefix(republish["src"][:-1]), body, headers)
        for consumer in self.consumers.values():
            consumer.deliver()
        return {"seq": self._last}

    def call(self, endpoint: str, request: dict[str, Any]) -> dict[str, Any]:
        """Answer `$JS.API.<endpoint>.<this stream>`."""
        match endpoint:
            case "STREAM.MSG.GET":
                return self._get(request)
            case "STREAM.MSG.DELETE":
                self.messages.pop(request["seq"], None)
            case "STREAM.PURGE":
                for message in self.on(request["filter"]):
                    del self.messages[message.sequence]
            case "STREAM.INFO":
                subjects = Counter(message.subject for message in self.on(request.get("subjects_filter", "")))
                return {"created": "", "config": self.config, "state": {"last_seq": self._last, "subjects": subjects}}
            case "CONSUMER.DURABLE.CREATE":
                self.consumers.setdefault(request["config"]["durable_name"], Consumer(self, request["config"]))
            case other if other != "STREAM.CREATE":
                raise NotImplementedError(f"The in-memory JetStream has no {endpoint}.")
        return {}

    def _get(self, request: dict[str, Any]) -> dict[str, Any]:
        if "last_by_subj" in request:
            found = self.on(request["last_by_subj"])[-1:]
        elif "next_by_subj" in request:
            found = [message for message in self.on(request["next_by_subj"]) if message.sequence >= request["seq"]]
        else:
            found = [message] if (message := self.messages.get(request["seq"])) else []
        if not found:
            return _refusal(10037, "no message found")
        subject, sequence, body, headers, nanoseconds = found[0]
        time = f"{datetime.fromtimestamp(nanoseconds // 10**9, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds % 10**9:09}Z"
        head = write_headers(headers)
        return {"message": {"subject": subject, "seq": sequence, "data": body, "hdrs": head, "time": time}}


class Consumer:
    def __init__(self, stream: Stream, config: dict[str, Any]) -> None:
        self._stream = stream
        self._config = config
        self._pulls: dict[str, tuple[int, asyncio.TimerHandle]] = {}
        """By inbox: how many more messages it wants, and the timer that ends it."""
        self._leases: dict[int, asyncio.TimerHandle] = {}
        self._deliveries: Counter[int] = Counter()

    def pull(self, inbox: str, request: dict[str, Any]) -> None:
        self._end_pull(inbox)
        self._pulls[inbox] = request["batch"], _later(request["expires"] / 1e9, self._expire_pull, inbox)
        self.deliver()

    def acknowledge(self, sequence: int, body: bytes) -> None:
        if not body:
            self._stream.messages.pop(sequence, None)
        elif sequence in self._leases and body.startswith(b"-NAK"):
            self._lease(sequence, msgspec.json.decode(body[4:] or b"{}").get("delay", 0))
        elif sequence in self._leases:
            self._lease(sequence, self._config["ack_wait"])

    def deliver(self) -> None:
        for subject, sequence, body, headers, nanoseconds in self._stream.on(self._config["filter_subject"] or ">"):
            while self._pulls and sequence not in self._leases:
                inbox, (wanted, expiry) = next(iter(self._pulls.items()))
                names = f"{self._stream.config['name']}.{self._config['durable_name']}"
                ack = f"$JS.ACK.{names}.{self._deliveries[sequence] + 1}.{sequence}.0.{nanoseconds}.0"
                if is_heard := self._stream.send(inbox, body, headers, ack, subject):
                    self._deliveries[sequence] += 1
                    self._lease(sequence, self._config["ack_wait"])
                    self._pulls[inbox] = wanted - 1, expiry
                if wanted == 1 or not is_heard:
                    self._end_pull(inbox)

    def _lease(self, sequence: int, nanoseconds: int) -> None:
        if earlier := self._leases.get(sequence):
            earlier.cancel()
        self._leases[sequence] = _later(nanoseconds / 1e9, self._expire_lease, sequence)

    def _expire_lease(self, sequence: int) -> None:
        del self._leases[sequence]
        self.deliver()

    def _end_pull(self, inbox: str) -> None:
        if pull := self._pulls.pop(inbox, None):
            pull[1].cancel()

    def _expire_pull(self, inbox: str) -> None:
        del self._pulls[inbox]
        self._stream.send(inbox, b"", {"Status": "408"})


def _later(seconds: float, callback: Callable[[Any], None], argument: object) -> asyncio.TimerHandle:
    """A timer of the server's own, which does not belong to the client whose message set it."""
    return asyncio.get_running_loop().call_later(seconds, callback, argument, context=contextvars.Context())
