"""The key that signs tokens. It is reloaded when its file changes, so it can be replaced while the scoper runs."""

import asyncio
import logging
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from nacl.signing import SigningKey

from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard.security import keys, tokens

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_PUBLISH_SECONDS = 60.0
"""How often the public key is published again, well before the bucket would let it expire."""


class Signer:
    def __init__(self, node: Node) -> None:
        self._bus = node.bus
        self._path = node.settings.data / keys.TOKEN_KEY
        try:
            keys.create_key(self._path)
            self._pem = self._path.read_bytes()
            key = keys.read_key(self._path)
        except OSError as error:
            raise TaskyardError("invalid_input", f"Cannot use the token key {self._path}: {error.strerror}.") from None
        self._use(key)
        self._published: tuple[float, int] | None = None

    def _use(self, key: Ed25519PrivateKey) -> None:
        self._signing_key, self._public_key = SigningKey(key.private_bytes_raw()), key.public_key()
        self._id = tokens.key_id(self._public_key)

    def sign(self, binding: tokens.Binding, expires: float) -> str:
        return tokens.sign(binding, expires, self._signing_key, self._id)

    async def publish_key(self) -> None:
        """Publish the key, unless that was done lately on this connection. Agents verify tokens with it."""
        now = time.time(), self._bus.reconnects
        if self._published is None or now[0] - self._published[0] > _PUBLISH_SECONDS or now[1] != self._published[1]:
            await tokens.publish_key(self._bus, self._public_key)
            self._published = now

    async def watch_file(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.publish_key()
            try:
                if (pem := self._path.read_bytes()) == self._pem:
                    continue
                self._pem = pem
                key = keys.read_key(self._path)
            except OSError:
                continue  # A mounted secret is briefly absent while it is swapped.
            except TaskyardError as error:
                log.error("%s The key %s stays in use.", error, self._id)
                continue
            await tokens.publish_key(self._bus, key.public_key())
            self._use(key)
            log.info("Tokens are now signed with the key %s.", self._id)
