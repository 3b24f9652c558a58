"""The floor: the messages of a lone Taskyard task, from bare nats-py, with nothing checked, signed, traced or sealed.

Each role is a process: `floor ROLE URL DESIGN`. There is one account with no permissions, and there are no tokens or
heartbeats. One append serves a whole wave, the auditor only acknowledges, and nothing limits the steps that run at
once. It cannot resume a task, so it is not killed.

`Planner.drive` is the order of the messages, and the numbers are their sizes in bytes, with headers.
`floor_storage` has the streams.
"""

import asyncio
import sys

import nats
import uvloop
from msgspec.json import decode, encode

from tests.benchmarks.peers import load
from tests.benchmarks.peers.apps.floor_storage import Design, Partitions, call, create

ROLES = ("planner", "scoper", "auditor", "agent")
running = set()


def padded(size, value=None):
    return encode([value, " " * (size - len(encode(value)))])


def spawn(coroutine):
    running.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(running.discard)


async def consume(bus, design, role, handle):
    for stream in design.streams(role):
        await create(bus, stream, role)
        await pull(bus, stream["name"], role, handle)


async def pull(bus, stream, name, handle):
    """Pull in batches, and acknowledge each message once it is handled."""
    wanted = 0

    async def take(message):
        await handle(message)
        await bus.publish(message.reply)

    async def receive(message):
        nonlocal wanted
        if message:
            wanted -= 1
            spawn(take(message))
        if wanted == 0:
            wanted = 128
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}"
            await bus.publish(subject, b'{"batch": 128}', reply=inbox.subject)

    inbox = await bus.subscribe(bus.new_inbox(), cb=receive)
    await receive(None)


class Planner:
    def __init__(self, bus, design):
        self.bus = bus
        self.design = design
        self.queues = Partitions(bus, "submit", design.queues, design.batch)
        self.journals = Partitions(bus, "journal", design.journals, design.batch)
        self.waiting = {}

    async def start(self):
        await self.bus.subscribe("taskyard.ask.bench", cb=self.on_ask)
        await self.bus.subscribe("taskyard.reply.>", cb=self.on_reply)
        await consume(self.bus, self.design, "planner", self.drive)

    async def on_ask(self, message):
        task_id = decode(message.data)[0][0]
        spawn(self.queues.of(task_id).store("bench", message.data, {"Reply-To": message.reply}))

    async def on_reply(self, message):
        self.waiting.pop(message.subject).set_result(decode(message.data)[0])

    async def drive(self, message):
        (task_id, values, length, delay_ms), _ = decode(message.data)
        width, sequence = len(values), 0

        async def append(size):
            nonlocal sequence
            fence = {"Nats-Expected-Last-Subject-Sequence": str(sequence)}
            sequence = await self.journals.of(task_id).store(f"bench.{task_id}", padded(size), fence)

        for wave in range(length):
            await self.bus.request("taskyard.scope.steps", padded(330 + 200 * width, width), timeout=60)
            await append(1400 + 400 * width * length + 600 * width if wave == 0 else 200 + 1050 * width)
            steps = (self.step(f"{task_id}.{wave}-{place}", value, delay_ms) for place, value in enumerate(values))
            values = await asyncio.gather(*steps)
        await append(550 + 450 * width)
        await self.bus.publish(message.headers["Reply-To"], padded(300 + 230 * width * length, values))

    async def step(self, key, value, delay_ms):
        reply_to = f"taskyard.reply.agent.{key}"
        outcome = self.waiting[reply_to] = asyncio.get_running_loop().create_future()
        await call(self.bus, f"taskyard.step.agent.{key}", padded(850, [value, delay_ms]), {"Reply-To": reply_to})
        return await outcome


class Caller:
    def __init__(self, bus):
        self.bus = bus

    async def run(self, work, task_id):
        task = padded(20 + 85 * work.width * work.length, [task_id, work.values(task_id), work.length, work.delay_ms])
        return decode((await self.bus.request("taskyard.ask.bench", task, timeout=60)).data)[0]


async def main(role, url, design):
    bus = await nats.connect(url)

    async def scope(message):
        await bus.publish(message.reply, padded(65 + 570 * decode(message.data)[0]))

    async def audit(message):
        pass

    async def echo(message):
        (value, delay_ms), _ = decode(message.data)
        if delay_ms:
            await asyncio.sleep(delay_ms / 1000)
        await bus.publish(message.headers["Reply-To"], padded(150, value))

    match role:
        case "caller":
            return await load.serve(Caller(bus))
        case "planner":
            await Planner(bus, design).start()
        case "scoper":
            await bus.subscribe("taskyard.scope.steps", cb=scope)
        case "auditor":
            await consume(bus, design, role, audit)
        case "agent":
            await consume(bus, design, role, echo)
    await bus.flush()
    print(f"The {role} of the floor is up.")
    return await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:3], Design.parse(sys.argv[3])))
