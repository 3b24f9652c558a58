"""A control request, and the reading of its body."""

from typing import Any, TypeVar

import msgspec
from nats.aio.msg import Msg

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.journal.state import State

R = TypeVar("R", bound=msgspec.Struct)


class Request:
    def __init__(self, caller: str, message: Msg) -> None:
        self.caller = caller
        self.message = message
        self.body = message.data.removeprefix(b"\xef\xbb\xbf").strip() or b"{}"
        self.task_id: str | None = None
        self.about: State | None = None

    def fields(self) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.body, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise TaskyardError("invalid_input", f"The request cannot be read: {error}.") from None

    def read(self, kind: type[R]) -> R:
        fields = self.fields()
        try:
            if unknown := next((key for key in fields if key not in kind.__struct_fields__), None):
                hint = did_you_mean(unknown, kind.__struct_fields__)
                raise TaskyardError("invalid_input", f"The request has the unknown field {unknown[:100]!r}.{hint}")
            if type(fields.get("task_id")) is int:
                fields["task_id"] = str(fields["task_id"])
            request = msgspec.convert({key: value for key, value in fields.items() if value is not None}, kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise TaskyardError("invalid_input", f"The request cannot be read: {error}.") from None
        self.task_id = getattr(request, "task_id", None)
        return request
