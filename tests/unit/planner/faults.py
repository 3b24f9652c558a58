"""Processes that can be killed or frozen between any two of their callbacks, and a network that delays and loses."""

import asyncio
import contextvars
from collections import deque

from taskyard_planner.adapters.memory.bus import MemoryBus
from taskyard_planner.adapters.memory.virtual_time import VirtualTimeLoop

_PROCESS = contextvars.ContextVar("process", default=None)


class Network:
    """It keeps each connection's messages in order, as TCP does. It stops losing them in the end, so tasks can end."""

    def __init__(self, server, random, losses):
        self.server = server
        self._random = random
        self._losses = losses
        self._left_to_lose = 12
        self.context = contextvars.copy_context()
        """It belongs to no process."""

    def carry(self, after, arrive, *arguments, context=None):
        """Call `arrive` later than the time `after`, unless the message is lost. Gives the time."""
        loop = asyncio.get_running_loop()
        if self._left_to_lose and self._random.random() < self._losses:
            self._left_to_lose -= 1
            return after
        at = max(after + 1e-6, loop.time() + self._random.random() ** 4 / 20)
        loop.call_at(at, arrive, *arguments, context=context or self.context)
        return at


class LossyBus(MemoryBus):
    def __init__(self, network):
        super().__init__(network.server)
        self._network = network
        self._sent_until = self._received_until = 0.0
        self._subscriptions = []
        self._is_cut = self.nats.is_closed = False

    async def publish(self, subject, body=b"", headers=None, reply=""):
        await self._reconnected()
        if not self._is_cut:
            message = subject, body, headers or {}, reply
            self._sent_until = self._network.carry(self._sent_until, self.server.receive, *message)

    async def subscribe(self, subject, handle, queue=""):
        self._subscriptions.append(subscription := await super().subscribe(subject, handle, queue))
        return subscription

    def deliver(self, context, handle, message):
        self._received_until = self._network.carry(self._received_until, handle, message, context=context)

    async def stay_away(self, seconds):
        """Lose the connection, and make a new one after a time. Meanwhile the server has none of its subscriptions."""
        if not self.nats.is_connected:
            return
        subjects = {subscription: subscription.subject for subscription in self._subscriptions}
        for subscription in subjects:
            subscription.subject = "nowhere"
        self.nats.is_connected = False
        await self._on_disconnect()
        await asyncio.sleep(seconds)
        for subscription, subject in subjects.items():
            subscription.subject = subject
        self.nats.is_connected = True
        await self._on_reconnect()

    def cut(self):
        self._is_cut = True
        self.server.subscriptions = [each for each in self.server.subscriptions if each not in self._subscriptions]


class Process:
    """Runs `main(bus)`. Whatever that starts belongs to the process too."""

    def __init__(self, network, main):
        self.bus = LossyBus(network)
        self.is_alive = True
        self.held = None
        """While it is frozen: the callbacks that have fallen due."""
        self._context = context = contextvars.copy_context()
        context.run(_PROCESS.set, self)
        self._main = asyncio.create_task(main(self.bus), context=context)
        self._main.add_done_callback(lambda main: main.cancelled() or main.result())

    def freeze(self):
        self.held = self.held or []

    def thaw(self):
        held, self.held = self.held or [], None
        asyncio.get_running_loop()._ready.extend(held)

    def disconnect(self, seconds):
        """It lives on, but to others it looks dead."""
        self._away = asyncio.create_task(self.bus.stay_away(seconds), context=self._context.copy())

    def kill(self):
        """As SIGKILL does: none of its code runs again, and what it has already sent still arrives."""
        self.is_alive = False
        self.freeze()
        self.bus.cut()

    def stop(self):
        """As SIGTERM does."""
        self.is_alive = False
        self._main.cancel()
        self._main.add_done_callback(lambda _: self.kill())


class ProcessLoop(VirtualTimeLoop):
    """Calls `before_callback` with the process that is about to run, and holds back the callbacks of frozen ones."""

    def __init__(self, start, before_callback):
        super().__init__(start)
        nothing = asyncio.Handle(print, (), self)
        nothing.cancel()

        class Ready(deque):
            def popleft(self):
                handle = super().popleft()
                if (process := handle._context.get(_PROCESS)) is None:
                    return handle
                if process.held is None:
                    handle._context.run(before_callback, process)
                if process.held is None:
                    return handle
                process.held.append(handle)
                return nothing

        self._ready = Ready()
        self._clock_resolution = 1e-7  # Years on, a float no longer holds a nanosecond.

    def skip(self, seconds):
        """Let time pass with nothing run, as if every process and the server had been suspended."""
        self._clock.select(seconds)
