"""The gateway as a service: uvicorn, on the host's event loop."""

import asyncio
import contextlib
import ipaddress
import logging
import resource
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn

from taskyard.config.settings import host_and_port
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node, Service
from taskyard_gateway.app import build
from taskyard_gateway.auth.login import Login
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.settings import GatewaySettings

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # The port may be known from this log alone.

_STALL_SECONDS = 120
_GRACE_SECONDS = 10


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The service's host handles them.


@contextlib.asynccontextmanager
async def serve(node: Node) -> AsyncIterator[None]:
    settings = GatewaySettings.load(known=node.settings)
    login = Login(settings)
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings.http_address, anywhere=login.has_callers()))
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        settings = settings.model_copy(update={"public_url": settings.public_url or url})
        gateway = Gateway(settings, lambda: node.bus.nats.is_connected, login.is_needed)
        stack.push_async_callback(gateway.close)
        if login.issuer:
            stack.push_async_callback(login.issuer.close)
        # Only closed, since a protocol's task group would wrap an error that it was shown.
        stack.push_async_callback(gateway.exit_stack.aclose)
        config = uvicorn.Config(
            await build(gateway, login, node.count),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,  # It would believe any client on this machine.
            timeout_keep_alive=75,  # Longer than a proxy's, which would otherwise reuse a closing connection.
            timeout_graceful_shutdown=int(min(settings.drain_seconds, _GRACE_SECONDS)),
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        node.spawn(gateway.close_idle())
        log.info("The gateway is at %s", url)
        if not login.is_needed():
            log.warning("No login is set up, so whoever reaches %s speaks as %s.", url, settings.caller)
        elif not login.can_anyone_log_in():
            log.warning("Nobody can log in to %s yet. `taskyard api-key add CALLER` issues a key.", url)
        try:
            yield
        finally:
            gateway.drain()
            server.should_exit = True
            await serving


def _listen(address: str, *, anywhere: bool) -> socket.socket:
    host, port = host_and_port(address, "TASKYARD_HTTP_ADDRESS", 8080)
    try:
        wanted = socket.AF_INET6 if ":" in host else socket.AF_INET
        family, *_, place = socket.getaddrinfo(host, port, wanted, socket.SOCK_STREAM)[0]
        if not anywhere and not ipaddress.ip_address(place[0]).is_loopback:
            advice = "Run `taskyard api-key add CALLER`, or set TASKYARD_OIDC_ISSUER."
            message = f"With no API key or issuer, the gateway listens only on loopback, and {address} is not. {advice}"
            raise TaskyardError("invalid_input", message)
        listener = socket.create_server(place, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise TaskyardError("invalid_input", f"Cannot listen on {address} (TASKYARD_HTTP_ADDRESS): {error}.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # The kernel then drops a client that has vanished, or never reads.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALL_SECONDS * 1000)
    with contextlib.suppress(ValueError, OSError):  # Each stream is a file, and many systems start at 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536) if hard > 0 else 10_240), hard))
    return listener


service = Service("gateway", serve)
