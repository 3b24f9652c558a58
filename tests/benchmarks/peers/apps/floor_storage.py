"""The floor's streams, and the designs for them that can be tried."""

import asyncio
import itertools
import zlib
from dataclasses import dataclass, fields

from msgspec.json import decode, encode

_SECOND = 10**9
_MOST_IN_A_BATCH = 1000


@dataclass(frozen=True)
class Design:
    """A design is named after the floor, as in `floor-fsync:journals=8:queues=4:batch=8`."""

    journals: int = 1
    """Partitions of the journal, by a hash of the task's id."""
    queues: int = 1
    """Partitions of the task queue, by the same hash."""
    batch: int = 0
    """Writes to a stream that is busy wait for it, and this many or more then go as one atomic batch. 0 is never."""
    remove: int = 1
    """With 0, an acknowledged task stays in its queue, which spares the sync of its removal."""

    @classmethod
    def parse(cls, text: str) -> "Design":
        least, chosen = {field.name: min(field.default, 1) for field in fields(cls)} | {"remove": 0}, {}
        for setting in filter(None, text.split(":")):
            name, _, value = setting.partition("=")
            if name not in least or not value.isdecimal() or not least[name] <= int(value) <= 256:
                raise ValueError(f"{setting!r} is not NAME=NUMBER, up to 256, for one of {', '.join(least)}")
            chosen[name] = int(value)
        return cls(**chosen)

    def streams(self, role: str) -> list[dict]:
        """The streams that a role consumes. Their settings are those of Taskyard's own."""
        common = {"storage": "file", "discard": "new", "duplicate_window": _SECOND // 10}

        def partitions(name: str, subject: str, count: int, **more: object) -> list[dict]:
            more = common | {"allow_atomic": self.batch > 0} | more
            return [{"name": f"{name}_{n}", "subjects": [f"taskyard.{subject}.{n}.>"], **more} for n in range(count)]

        match role:
            case "planner":
                retention = "workqueue" if self.remove else "limits"
                return partitions("TASKYARD_TASKS", "submit", self.queues, retention=retention)
            case "auditor":
                return [
                    stream | {"republish": {"src": stream["subjects"][0], "dest": "taskyard.events.>"}}
                    for stream in partitions("TASKYARD_JOURNAL", "journal", self.journals)
                ]
            case "agent":
                steps = {"name": "TASKYARD_STEPS", "subjects": ["taskyard.step.>"], "retention": "workqueue"}
                return [common | steps | {"storage": "memory"}]
        return []


async def create(bus, stream: dict, consumer: str) -> None:
    name = stream["name"]
    await call(bus, f"$JS.API.STREAM.CREATE.{name}", encode(stream))
    config = {"durable_name": consumer, "ack_policy": "explicit", "ack_wait": 600 * _SECOND, "max_ack_pending": -1}
    request = encode({"stream_name": name, "config": config})
    await call(bus, f"$JS.API.CONSUMER.DURABLE.CREATE.{name}.{consumer}", request)


async def call(bus, subject: str, body: bytes, headers: dict | None = None) -> dict:
    answer = decode((await bus.request(subject, body, timeout=60, headers=headers)).data)
    if "error" in answer:
        raise RuntimeError(f"NATS refused {subject}: {answer['error']}")
    return answer


class Writer:
    """Stores messages in one stream, and gives each its sequence."""

    def __init__(self, bus, prefix: str, least_batch: int) -> None:
        self._bus, self._prefix, self._least_batch = bus, prefix, least_batch
        self._waiting: list[tuple[tuple, asyncio.Future]] = []
        self._sender: asyncio.Task | None = None
        self._batches = itertools.count()

    async def store(self, key: str, body: bytes, headers: dict) -> int:
        message = (f"{self._prefix}.{key}", body, headers)
        if not self._least_batch:
            return (await call(self._bus, *message))["seq"]
        self._waiting.append((message, stored := asyncio.get_running_loop().create_future()))
        self._sender = self._sender or asyncio.create_task(self._send_all())
        return await stored

    async def _send_all(self) -> None:
        """A lone write goes at once. Too few for a batch go one at a time, so that more can gather behind them."""
        while self._waiting:
            count = _MOST_IN_A_BATCH if len(self._waiting) >= self._least_batch else 1
            group, self._waiting = self._waiting[:count], self._waiting[count:]
            last = await self._send([message for message, _ in group])
            for sequence, (_, stored) in enumerate(group, last - len(group) + 1):
                stored.set_result(sequence)
        self._sender = None

    async def _send(self, messages: list[tuple]) -> int:
        if len(messages) == 1:
            return (await call(self._bus, *messages[0]))["seq"]
        batch = str(next(self._batches))
        for number, (subject, body, headers) in enumerate(messages, 1):
            headers = headers | {"Nats-Batch-Id": batch, "Nats-Batch-Sequence": str(number)}
            if number < len(messages):
                await self._bus.publish(subject, body, headers=headers)
        return (await call(self._bus, subject, body, headers | {"Nats-Batch-Commit": "1"}))["seq"]


class Partitions:
    def __init__(self, bus, subject: str, count: int, least_batch: int) -> None:
        self._writers = [Writer(bus, f"taskyard.{subject}.{number}", least_batch) for number in range(count)]

    def of(self, task_id: str) -> Writer:
        return self._writers[zlib.crc32(task_id.encode()) % len(self._writers)]
