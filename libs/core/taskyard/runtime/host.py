"""Runs services in this process: connects each, starts it, and drains it on a signal."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

import msgspec
import nats.errors
import uvloop
from faststream.exceptions import SetupError
from faststream.nats import NatsBroker
from faststream.nats.security import NatsCredentials, NatsSecurity, NatsToken, NatsUserPassword
from nats.aio.client import Client
from nats.aio.msg import Msg

from taskyard.bus.connection import Bus, connect, flush
from taskyard.bus.login import Login, is_agent, load_login, service_identity
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.replicas import Replica, RollCall
from taskyard.runtime.service import Node, Service, current_node
from taskyard.telemetry import logs, propagation, tracing

if TYPE_CHECKING:
    from taskyard.telemetry.metrics import Metrics

log = logging.getLogger(__name__)


class _Broker(NatsBroker):
    async def _connect(self) -> Client:
        """As FastStream does, but through the `connect` that also reaches a test's NATS."""
        connection = await connect(**self._connection_kwargs)
        self.config.connect(connection)
        return connection


def serve(services: Sequence[Service], settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, and then drain. A SIGINT during the drain ends the process at once.

    It prints `serving NAME` as each service becomes ready.
    """
    logs.configure_logs(settings.log_level, settings.log_format)
    # Each message makes many short-lived objects, and at the default threshold the collector walks them all.
    gc.set_threshold(20_000)
    uvloop.run(_serve_all(services, settings))


async def _serve_all(services: Sequence[Service], settings: Settings) -> None:
    stop = asyncio.Event()
    serving: set[str] = set()
    monitor = None
    if settings.monitor_address:
        from taskyard.runtime.health import Monitor

        monitor = Monitor([service.name for service in services], settings.lease_seconds, stop)
        logs.service.set(" + ".join(monitor.nodes))
        monitor.listen(settings.monitor_address)

    async def run(service: Service) -> None:
        async with running(service, settings, monitor.metrics if monitor else None) as node:
            if monitor:
                monitor.nodes[service.name] = node
            serving.add(service.name)
            if len(serving) == len(services):
                gc.freeze()  # What start-up built lives for good, so collections need not walk it.
            # A collector expects every line of a container's JSON log to be JSON.
            if not (logs.is_container_log() and logs.is_json(settings.log_format)):
                print(f"serving {service.name}", flush=True)
            while not stop.is_set():
                if node.bus.nats.is_closed:
                    raise TaskyardError("unavailable", f"NATS closed the connection: {node.bus.nats.last_error}")
                node.bus.require_supported_server()  # A reconnection may have reached another server.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), 2)
            # An agent's last steps need the planner and the scoper, and their outcomes are yet to be recorded.
            if not is_agent(service.name) and (agents := [runs[name] for name in runs if is_agent(name)]):
                await asyncio.wait(agents)
            log.info("Stopping.")

    runs = {service.name: asyncio.create_task(run(service)) for service in services}

    def stop_all() -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for name in runs.keys() - serving:
            runs[name].cancel()  # It may be waiting for NATS, and has nothing to drain.

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop_all)
    await asyncio.wait(runs.values(), return_when=asyncio.FIRST_EXCEPTION)
    stop_all()
    for outcome in await asyncio.gather(*runs.values(), return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome


@contextlib.asynccontextmanager
async def running(
    service: Service,
    settings: Settings,
    metrics: "Metrics | None" = None,
    *,
    wait_for_nats: bool = True,
    replica: str = "",
) -> AsyncIterator[Node]:
    """One replica of a service, for the length of the block.

    Without `wait_for_nats`, it raises if NATS is not there at the start. It always waits out a later outage.
    """
    replica = replica or f"{socket.gethostname()}-{os.getpid()}"
    logs.service.set(service.name)
    propagation.load_propagators()
    tracing.forwards_baggage.set(settings.forward_baggage)
    async with contextlib.AsyncExitStack() as stack:
        if tracing.collector_is_set():
            from taskyard.telemetry.otlp import OtlpExporter

            exporter = OtlpExporter(service.name, replica)
            tracing.exporter.set(exporter)
            stack.push_async_callback(asyncio.to_thread, exporter.close)
        bus = Bus(settings.nats_url, subjects.service_inbox(service.name), secure=settings.is_secure)
        security = _security(load_login(settings, service_identity(service.name)))
        try:
            broker = _Broker(
                **bus.options(wait=wait_for_nats),
                security=security,
                name=service.name,
                logger=None,
                apply_types=False,
                serializer=None,
                drain_timeout=2,
            )
        except SetupError:
            raise TaskyardError("invalid_input", "Give credentials in NATS_URL or in NATS_CREDS, not both.") from None
        try:
            await bus.attach(await broker.connect())
        except (OSError, nats.errors.Error) as error:
            raise bus.cannot_connect(error) from None
        bus.nats.options["max_reconnect_attempts"] = -1
        await broker.start()
        stack.push_async_callback(_disconnect, broker, bus)
        bus.require_supported_server()
        node = Node(service.name, replica, settings, broker, bus)
        node.metrics = metrics
        current_node.set(node)
        stack.push_async_callback(node.cancel_tasks)
        await stack.enter_async_context(service.serve(node))
        stack.push_async_callback(node.stop_listening)
        await _answer_roll_calls(node)
        log.info("Serving on %s.", bus.address)
        yield node


def _security(login: Login) -> NatsSecurity:
    """A login in FastStream's form."""
    if login.credentials:
        return NatsUserPassword(login.credentials.user, login.credentials.password, ssl_context=login.tls)
    if login.creds_file:
        return NatsCredentials.from_raw(login.creds_file, ssl_context=login.tls)
    if login.token:
        return NatsToken(login.token, ssl_context=login.tls)
    return NatsSecurity(ssl_context=login.tls)


async def _answer_roll_calls(node: Node) -> None:
    async def answer(message: Msg) -> None:
        call = msgspec.json.decode(message.data, type=RollCall)
        present = Replica(
            service=node.name,
            replica=node.replica,
            instance=node.instance,
            notes=node.notes,
            handled=node.handled,
            errors=node.errors,
            version=node.version,
            version_id=node.version_id,
        )
        await node.bus.publish(subjects.reply(node.name, call.inbox, call.key), encode(present))

    await node.bus.nats.subscribe(subjects.ROLL_CALL, cb=answer)
    with contextlib.suppress(nats.errors.Error):
        await flush(node.bus.nats)


async def _disconnect(broker: NatsBroker, bus: Bus) -> None:
    # nats-py raises AttributeError if the server goes while the connection drains.
    with contextlib.suppress(TimeoutError, AttributeError, nats.errors.Error):
        async with asyncio.timeout(3):
            await broker.stop()
    with contextlib.suppress(OSError, RuntimeError):
        await bus.nats.close()
