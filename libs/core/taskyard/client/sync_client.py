"""The Client for programs with no event loop."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from taskyard.client.client import Client
from taskyard.contract.events import Event

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncClient", P], T]:
    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(method(self._client, *args, **kwargs))

    return call


class SyncClient:
    """`Client`'s methods, blocking, apart from `text`. Use it as `with SyncClient() as client`."""

    def __init__(
        self, url: str | None = None, *, caller: str | None = None, credentials: str | os.PathLike[str] | None = None
    ) -> None:
        self._client = Client(url, caller=caller, credentials=credentials)
        self.caller = self._client.caller

    def __enter__(self) -> Self:
        # The loop has a thread of its own, so that the connection answers pings between calls.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._run(self._client.__aenter__())
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._run(self._client.__aexit__())
        finally:
            self._stop()

    ask = _blocking(Client.ask)
    submit = _blocking(Client.submit)
    get = _blocking(Client.get)
    wait = _blocking(Client.wait)
    retry = _blocking(Client.retry)
    cancel = _blocking(Client.cancel)
    approve = _blocking(Client.approve)
    signal = _blocking(Client.signal)
    list = _blocking(Client.list)
    preview = _blocking(Client.preview)
    cancel_all = _blocking(Client.cancel_all)
    retry_all = _blocking(Client.retry_all)
    erase = _blocking(Client.erase)
    tools = _blocking(Client.tools)
    status = _blocking(Client.status)
    pause = _blocking(Client.pause)
    resume = _blocking(Client.resume)
    paused = _blocking(Client.paused)
    is_operator = _blocking(Client.is_operator)
    history = _blocking(Client.history)
    read = _blocking(Client.read)
    register_template = _blocking(Client.register_template)
    save_template = _blocking(Client.save_template)
    templates = _blocking(Client.templates)
    fill_template = _blocking(Client.fill_template)
    capabilities = _blocking(Client.capabilities)
    run_template = _blocking(Client.run_template)
    remove_template = _blocking(Client.remove_template)
    set_schedule = _blocking(Client.set_schedule)
    schedules = _blocking(Client.schedules)
    pause_schedule = _blocking(Client.pause_schedule)
    resume_schedule = _blocking(Client.resume_schedule)
    run_schedule = _blocking(Client.run_schedule)
    remove_schedule = _blocking(Client.remove_schedule)

    def events(self, task_id: str, *, owner: str | None = None) -> Iterator[Event]:
        """A task's CloudEvents from `start` to `finish`."""
        events = self._client.events(task_id, owner=owner)

        async def next_event() -> Event | None:
            return await anext(events, None)

        while (event := self._run(next_event())) is not None:
            yield event

    def _run(self, call: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def _stop(self) -> None:
        self._run(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
