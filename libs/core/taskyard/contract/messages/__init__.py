"""What the services say to each other. Unknown fields are ignored, so that versions can be mixed in an upgrade."""

import msgspec
from msgspec import Raw, Struct

from taskyard.contract.errors import Error
from taskyard.contract.result import BlobRef

encode = msgspec.json.Encoder().encode


class Message(Struct, kw_only=True, omit_defaults=True):
    pass


class Failure(Message):
    """The reply to any request that failed."""

    error: Error


class Payload(Message):
    """A JSON value: its exact bytes, or a reference to them if they are large."""

    json: Raw = msgspec.field(default_factory=lambda: Raw(b"null"))
    ref: BlobRef | None = None
