"""Keeps a server that has stopped reading from holding up a nats-py connection.

Like `wire.py`, this file reaches into nats-py.
"""

import asyncio

from nats.aio.client import Client

_CLOSE_SECONDS = 2.0
"""How long a connection that is being closed has to send what is left."""


def guard(connection: Client) -> None:
    """Call it once, after connecting."""
    _abort_when_lost(connection)
    _keep_flushes_cancellable(connection)


def _abort_when_lost(connection: Client) -> None:
    """nats-py waits without limit for the old socket to empty, which it never does if the server is frozen."""
    notify = connection._notify_connection_lost

    def on_lost() -> None:
        notify()
        transport = connection._transport
        writer: asyncio.StreamWriter | None = getattr(transport, "_io_writer", None)  # A WebSocket has none.
        if transport is None or writer is None:
            return

        def abort() -> None:
            if not writer.transport.is_closing():
                writer.transport.abort()

        async def wait_closed() -> None:
            # uvloop cannot abort a socket that is already closing, so this wait has a limit of its own.
            closing = asyncio.ensure_future(writer.wait_closed())
            closing.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([closing], timeout=_CLOSE_SECONDS)

        transport.wait_closed = wait_closed  # type: ignore[method-assign]
        if connection.is_reconnecting:
            abort()
        else:
            asyncio.get_running_loop().call_later(_CLOSE_SECONDS, abort)

    connection._notify_connection_lost = on_lost  # type: ignore[method-assign]


def _keep_flushes_cancellable(connection: Client) -> None:
    """nats-py swallows the cancellation of a sender who waits for the socket.

    Senders also wait here in line. Otherwise they could fill the flusher's queue, and so block the pings that
    reveal a frozen server.
    """
    flush, line = connection._flush_pending, asyncio.Lock()

    async def flush_pending(force_flush: bool = False) -> None:
        task, queue = asyncio.current_task(), connection._flush_queue
        assert task is not None
        assert queue is not None
        cancels = task.cancelling()
        try:
            if force_flush:
                async with line:
                    if connection._pending_data_size > connection._max_pending_size:
                        await flush(force_flush=True)
            elif queue.qsize() < queue.maxsize // 2:
                await flush()
        except (RuntimeError, OSError):
            # uvloop raises on a socket that has closed before nats-py has noticed. To the sender it is a lost
            # connection like any other, which the reconnection that follows will report.
            writer: asyncio.StreamWriter | None = getattr(connection._transport, "_io_writer", None)
            if writer is None or not writer.transport.is_closing():
                raise
        if task.cancelling() > cancels:
            raise asyncio.CancelledError

    connection._flush_pending = flush_pending  # type: ignore[method-assign]
