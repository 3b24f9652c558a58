"""An agent's own stored values."""

import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.contract import subjects
from taskyard.contract.errors import ToolError

T = TypeVar("T")
_KEY_CHARS = 128


class Store(Generic[T]):
    """Values by key, kept in NATS for good. An agent's replicas share them. Use it in a tool or in the lifespan.

    A key has up to 128 characters, and a value must fit in one NATS message. All of one agent's stores share its keys,
    which belong to the agent's name. On a secure mesh, no other agent can reach them. With no mesh, as under
    `call_tool`, both methods raise `ToolError` with the code `unavailable`.

    Args:
        kind: The values' type. It may be any that msgspec reads from JSON.
        default: The value of a key that has never been written.
    """

    def __init__(self, kind: type[T], default: T) -> None:
        self._decode = msgspec.json.Decoder(kind).decode
        self._default = self._encode(default)

    async def get(self, key: str) -> T:
        """The key's latest value."""
        bucket, name, is_replicated = _locate(key)

        async def same(stored: msgspec.Raw | None) -> msgspec.Raw:
            return stored or self._default

        if is_replicated:
            # A server that lags may answer a read. Writing the same value back succeeds only if it is the latest.
            with contextlib.suppress(jetstream.FullError):
                return self._decode((await bucket.update(name, same))[0].value or self._default)
        return self._decode((await bucket.get(name)).value or self._default)

    async def update(self, key: str, change: Callable[[T], T]) -> T:
        """Store what `change` makes of the key's value, and give the value as it was before.

        If another replica writes first, `change` is called again with that value. If it raises, nothing is stored.
        """
        bucket, name, _ = _locate(key)

        async def apply(stored: msgspec.Raw | None) -> msgspec.Raw:
            return self._encode(change(self._decode(stored or self._default)))

        return self._decode((await bucket.update(name, apply))[0].value or self._default)

    def _encode(self, value: T) -> msgspec.Raw:
        """The value as JSON. One that could not be read back is refused, since it would spoil its key for good."""
        encoded = msgspec.json.encode(value)
        try:
            self._decode(encoded)
        except msgspec.ValidationError as error:
            raise ValueError(f"This store cannot keep the value: {error}.") from None
        return msgspec.Raw(encoded)


def _locate(key: str) -> tuple[Bucket[msgspec.Raw], str, bool]:
    """The bucket, the running agent's name for this key in it, and whether it is on several servers."""
    from taskyard.runtime.service import current_node  # Only a program that serves loads the runtime.

    if not 0 < len(key) <= _KEY_CHARS:
        raise ToolError("invalid_input", f"A stored value's key must have from 1 to {_KEY_CHARS} characters.")
    if (node := current_node.get()) is None:
        raise ToolError("unavailable", "Stored values are kept in NATS, and this agent is not on a mesh.")
    # knowledge-agent's notes are stored with no prefix.
    prefix = "" if node.name == "knowledge-agent" else f"{node.name}."
    bucket = Bucket(node.bus, streams.MEMORY, msgspec.Raw, direct=True)
    return bucket, prefix + subjects.encode_id(key), node.settings.stream_replicas > 1
