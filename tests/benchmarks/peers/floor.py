"""The floor: Taskyard's messages, from bare nats-py, with nothing checked, signed, traced or sealed.

Each role is a process: `floor ROLE URL`. The harness makes the streams and consumers with Taskyard's own code.
`Planner.drive` is the order of the messages, and the numbers are their sizes in bytes, with headers.
"""

import asyncio
import sys

import nats
import uvloop
from msgspec.json import decode, encode

from tests.benchmarks.peers import load

ROLES = ("planner", "scoper", "auditor", "agent")
CONSUMERS = {
    "planner": ("TASKYARD_TASKS", ""),
    "auditor": ("TASKYARD_JOURNAL", ""),
    "agent": ("TASKYARD_STEPS", "taskyard.step.agent.>"),
}
running = set()


def padded(size, value=None):
    return encode([value, " " * (size - len(encode(value)))])


def spawn(coroutine):
    running.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(running.discard)


async def pull(bus, name, handle):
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
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{CONSUMERS[name][0]}.{name}"
            await bus.publish(subject, b'{"batch": 128}', reply=inbox.subject)

    inbox = await bus.subscribe(bus.new_inbox(), cb=receive)
    await receive(None)


class Planner:
    def __init__(self, bus):
        self.bus = bus
        self.waiting = {}

    async def start(self):
        await self.bus.subscribe("taskyard.ask.bench", cb=self.on_ask)
        await self.bus.subscribe("taskyard.reply.>", cb=self.on_reply)
        await pull(self.bus, "planner", self.drive)

    async def on_ask(self, message):
        spawn(self.store("taskyard.submit.bench", message.data, {"Reply-To": message.reply}))

    async def on_reply(self, message):
        self.waiting.pop(message.subject).set_result(decode(message.data)[0])

    async def store(self, subject, body, headers):
        return decode((await self.bus.request(subject, body, timeout=60, headers=headers)).data)["seq"]

    async def drive(self, message):
        (task_id, values, length, delay_ms), _ = decode(message.data)
        width, sequence = len(values), 0

        async def append(size):
            nonlocal sequence
            fence = {"Nats-Expected-Last-Subject-Sequence": str(sequence)}
            sequence = await self.store(f"taskyard.journal.bench.{task_id}", padded(size), fence)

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
        await self.store(f"taskyard.step.agent.{key}", padded(850, [value, delay_ms]), {"Reply-To": reply_to})
        return await outcome


class Caller:
    def __init__(self, bus):
        self.bus = bus

    async def run(self, work, task_id):
        task = padded(20 + 85 * work.width * work.length, [task_id, work.values(task_id), work.length, work.delay_ms])
        return decode((await self.bus.request("taskyard.ask.bench", task, timeout=60)).data)[0]


async def main(role, url):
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
            await Planner(bus).start()
        case "scoper":
            await bus.subscribe("taskyard.scope.steps", cb=scope)
        case "auditor":
            await pull(bus, role, audit)
        case "agent":
            await pull(bus, role, echo)
    await bus.flush()
    print(f"The {role} of the floor is up.")
    return await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:3]))
