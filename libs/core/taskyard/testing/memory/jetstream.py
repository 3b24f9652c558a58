"""The part of JetStream that a mesh needs: streams, and consumers with leases. Nothing fills up, or expires."""

import asyncio
import bisect
import contextvars
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from taskyard.bus.connection import Headers
from taskyard.bus.jetstream import EXPECTED_SEQUENCE, Stored
from taskyard.bus.nats_internals import write_headers
from taskyard.clock import Clock, Timer
from taskyard.testing.memory.subjects import has_wildcard, matches

Send = Callable[..., bool]
"""`MemoryNats.send`."""


def refusal(number: int, description: str) -> dict[str, Any]:
    return {"error": {"code": 400, "err_code": number, "description": description}}


class Stream:
    def __init__(self, config: dict[str, Any], send: Send, clock: Clock) -> None:
        self.config = config
        self.send = send
        self.clock = clock
        self.messages: dict[int, Stored] = {}
        self.consumers: dict[str, Consumer] = {}
        self.last = 0
        self._by_subject: defaultdict[str, list[int]] = defaultdict(list)

    def on(self, pattern: str, after: int = 0) -> Iterator[Stored]:
        """The messages on the subjects that match, oldest first."""
        if has_wildcard(pattern):
            later = range(after + 1, self.last + 1)
            sequences = later if len(later) < len(self.messages) else [each for each in self.messages if each > after]
        else:
            stored = self._by_subject.get(pattern, [])
            sequences = stored[bisect.bisect(stored, after) :]
        found = filter(None, map(self.messages.get, sequences))
        return (message for message in found if matches(pattern, message.subject))

    def last_on(self, pattern: str) -> Stored | None:
        sequences = self.messages if has_wildcard(pattern) else self._by_subject.get(pattern, [])
        found = filter(None, map(self.messages.get, reversed(sequences)))
        return next((message for message in found if matches(pattern, message.subject)), None)

    def store(self, subject: str, body: bytes, headers: Headers) -> dict[str, Any]:
        if headers.get("Nats-Expected-Stream", self.config["name"]) != self.config["name"]:
            return refusal(10060, "expected stream does not match")
        last = found.sequence if (found := self.last_on(subject)) else 0
        if int(headers.get(EXPECTED_SEQUENCE, last)) != last:
            return refusal(10071, f"wrong last sequence: {last}")
        if self.config.get("max_msgs_per_subject") == 1:
            self.remove(last)
        self.last += 1
        self.messages[self.last] = Stored(subject, self.last, body, headers, self.clock.time_ns())
        self._by_subject[subject].append(self.last)
        if republish := self.config.get("republish"):
            self.send(republish["dest"][:-1] + subject.removeprefix(republish["src"][:-1]), body, headers)
        for consumer in self.consumers.values():
            consumer.deliver()
        return {"stream": self.config["name"], "seq": self.last}

    def remove(self, sequence: int) -> None:
        if message := self.messages.pop(sequence, None):
            self._by_subject[message.subject].remove(sequence)
            for consumer in self.consumers.values():
                consumer.forget(sequence)

    def call(self, endpoint: str, consumer: str, request: dict[str, Any]) -> dict[str, Any]:
        """Answer `$JS.API.<endpoint>.<this stream>.<consumer>`."""
        match endpoint:
            case "STREAM.MSG.GET":
                return self._get(request)
            case "STREAM.MSG.DELETE":
                self.remove(request["seq"])
            case "STREAM.PURGE":
                for message in list(self.on(request.get("filter", ">"))):
                    if message.sequence < request.get("seq", self.last + 1):
                        self.remove(message.sequence)
            case "STREAM.CREATE" | "STREAM.UPDATE":
                self.config = request
            case "STREAM.INFO":
                counts = Counter(message.subject for message in self.on(request.get("subjects_filter", "")))
                subjects = dict(islice(counts.items(), request.get("offset", 0), None))
                state = {"messages": len(self.messages), "last_seq": self.last, "subjects": subjects}
                return {"created": "", "config": self.config, "state": state}
            case "CONSUMER.DURABLE.CREATE":
                self.consumers.setdefault(consumer, Consumer(self)).config = request["config"]
            case "CONSUMER.NAMES":
                return {"consumers": list(self.consumers)}
            case "CONSUMER.INFO" | "CONSUMER.DELETE" | "CONSUMER.RESET" if consumer not in self.consumers:
                return refusal(10014, "consumer not found")
            case "CONSUMER.INFO":
                return self.consumers[consumer].info()
            case "CONSUMER.RESET":
                self.consumers[consumer].reset()
            case "CONSUMER.DELETE":
                self.consumers.pop(consumer).close()
            case _:
                return refusal(0, f"the in-memory JetStream has no {endpoint}")
        return {}

    def _get(self, request: dict[str, Any]) -> dict[str, Any]:
        if "last_by_subj" in request:
            found = self.last_on(request["last_by_subj"])
        elif "next_by_subj" in request:
            found = next(self.on(request["next_by_subj"], request["seq"] - 1), None)
        else:
            found = self.messages.get(request["seq"])
        if not found:
            return refusal(10037, "no message found")
        subject, sequence, body, headers, nanoseconds = found
        time = f"{datetime.fromtimestamp(nanoseconds // 10**9, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds % 10**9:09}Z"
        head = write_headers(headers)
        return {"message": {"subject": subject, "seq": sequence, "data": body, "hdrs": head, "time": time}}


class Consumer:
    """A durable pull consumer. A delay goes by the stream's clock, and a lease by the event loop's."""

    def __init__(self, stream: Stream) -> None:
        self.config: dict[str, Any] = {}
        self.delayed: set[int] = set()
        """The messages that were handed back with a delay that has not ended."""
        self._stream = stream
        self._pulls: dict[str, tuple[int, Timer]] = {}
        """By inbox: how many more messages it wants, and the timer that ends it."""
        self._timers: dict[int, Timer] = {}
        """For each message that is out or delayed: the timer that makes it due again."""
        self._inboxes: dict[int, str] = {}
        """Where each message that is out was sent."""
        self._due: set[int] = set()
        self._reached = 0
        """Every message up to this one has been delivered, or is not for this consumer."""
        self._deliveries: Counter[int] = Counter()
        self._delivered = 0

    def pull(self, inbox: str, request: dict[str, Any]) -> None:
        self._end_pull(inbox)
        self._pulls[inbox] = request["batch"], _later(request["expires"] / 1e9, partial(self._expire_pull, inbox))
        self.deliver()

    def acknowledge(self, sequence: int, body: bytes) -> None:
        if body in (b"", b"+ACK", b"+TERM"):
            self.forget(sequence)
            if self.config["ack_policy"] == "all":
                for earlier in [each for each in self._unacknowledged() if each < sequence]:
                    self.forget(earlier)
            if self._stream.config.get("retention") == "workqueue":
                self._stream.remove(sequence)
        elif sequence in self._timers and body.startswith(b"-NAK"):
            self._delay(sequence, msgspec.json.decode(body[4:] or b"{}").get("delay", 0))
        elif sequence in self._timers:
            self._lease(sequence)

    def deliver(self) -> None:
        while self._pulls and (message := self._next()):
            subject, sequence, body, headers, nanoseconds = message
            inbox, (wanted, expiry) = next(iter(self._pulls.items()))
            names = f"{self._stream.config['name']}.{self.config['durable_name']}"
            ack = f"$JS.ACK.{names}.{self._deliveries[sequence] + 1}.{sequence}.{self._delivered + 1}.{nanoseconds}.0"
            if is_heard := self._stream.send(inbox, body, headers, ack, subject):
                self._deliveries[sequence] += 1
                self._delivered += 1
                self._reached = max(self._reached, sequence)
                self._lease(sequence)
                self._inboxes[sequence] = inbox
                del self._pulls[inbox]  # It goes to the back, since NATS serves the open pulls in turn.
                self._pulls[inbox] = wanted - 1, expiry
            if wanted == 1 or not is_heard:
                self._end_pull(inbox)

    def end_leases(self, inboxes: set[str]) -> None:
        """Take back at once what was sent to these inboxes."""
        for sequence in [sequence for sequence, inbox in self._inboxes.items() if inbox in inboxes]:
            self._make_due(sequence)

    def end_delays(self) -> None:
        for sequence in sorted(self.delayed):
            self._make_due(sequence)

    def forget(self, sequence: int) -> None:
        if timer := self._timers.pop(sequence, None):
            timer.cancel()
        self._inboxes.pop(sequence, None)
        self._due.discard(sequence)
        self.delayed.discard(sequence)

    def reset(self) -> None:
        """Deliver afresh from the first message that is not acknowledged."""
        self._reached, self._delivered = self.info()["ack_floor"]["stream_seq"], 0
        self._deliveries.clear()
        for sequence in self._unacknowledged():
            self.forget(sequence)

    def info(self) -> dict[str, Any]:
        unacknowledged = self._unacknowledged()
        return {
            "created": "",
            "config": self.config,
            "delivered": {"consumer_seq": self._delivered, "stream_seq": self._reached},
            "ack_floor": {"stream_seq": min(unacknowledged, default=self._reached + 1) - 1},
            "num_pending": sum(1 for _ in self._new()),
            "num_ack_pending": len(unacknowledged),
            "num_waiting": len(self._pulls),
        }

    def close(self) -> None:
        for inbox in list(self._pulls):
            self._end_pull(inbox)
        for sequence in list(self._timers):
            self.forget(sequence)

    def _unacknowledged(self) -> set[int]:
        return self._timers.keys() | self._due

    def _next(self) -> Stored | None:
        self._due = {sequence for sequence in self._due if sequence in self._stream.messages}
        return self._stream.messages[min(self._due)] if self._due else next(self._new(), None)

    def _new(self) -> Iterator[Stored]:
        patterns = self.config.get("filter_subjects") or [self.config.get("filter_subject") or ">"]
        later = self._stream.on(">", self._reached)
        return (message for message in later if any(matches(pattern, message.subject) for pattern in patterns))

    def _lease(self, sequence: int) -> None:
        inbox = self._inboxes.get(sequence, "")
        self.forget(sequence)
        self._inboxes[sequence] = inbox
        self._timers[sequence] = _later(self.config["ack_wait"] / 1e9, partial(self._make_due, sequence))

    def _delay(self, sequence: int, nanoseconds: int) -> None:
        if not nanoseconds:
            return self._make_due(sequence)
        self.forget(sequence)
        self.delayed.add(sequence)
        clock = self._stream.clock
        moment = (clock.time_ns() + nanoseconds) / 1e9
        self._timers[sequence] = contextvars.Context().run(clock.call_at, moment, partial(self._make_due, sequence))
        return None

    def _make_due(self, sequence: int) -> None:
        self.forget(sequence)
        self._due.add(sequence)
        self.deliver()

    def _end_pull(self, inbox: str) -> None:
        if pull := self._pulls.pop(inbox, None):
            pull[1].cancel()

    def _expire_pull(self, inbox: str) -> None:
        del self._pulls[inbox]
        self._stream.send(inbox, b"", {"Status": "408"})


def _later(seconds: float, callback: Callable[[], None]) -> Timer:
    """A timer of the server's own, which does not belong to the client whose message set it."""
    return asyncio.get_running_loop().call_later(seconds, callback, context=contextvars.Context())
