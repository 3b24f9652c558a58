"""The request and the reply of the control verb `audit`.

The request is a `Query`. The reply is `{error}`, a `Page`, or for `verify` the `Verdict` in `chain_check`. A verdict is
only the auditor's word about itself, and it repeats the last one for at least a minute. For proof, verify an export
with your own copy of its key.
"""

from msgspec import Struct

PAGE_BYTES = 448 * 1024
"""Leaves room under 512 KiB for what surrounds the rows."""


class Query(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A field that is not known is refused, since a filter that was ignored would give a wrong answer."""

    caller: str | None = None
    task_id: str | None = None
    tool: str | None = None
    types: list[str] = []
    """Any of these, each with or without `taskyard.`."""
    since: str | None = None
    """At or after."""
    until: str | None = None
    """Before."""
    check: bool = False
    """Also check what the lines do not show: the columns that filters use, and the end of the database."""
    cursor: str | None = None
    verify: bool = False
    """Alone: asks for the auditor's own verdict on its chain, in place of a page."""
    again: bool = False
    """With `verify`: starts a new check, though the last verdict is recent. One that is under way goes on."""

    @property
    def filtered(self) -> bool:
        values = (self.caller, self.task_id, self.tool, self.since, self.until)
        return bool(self.types) or any(value is not None for value in values)


class Page(Struct, kw_only=True):
    lines: list[str]
    """One CloudEvent each, as text, since the hashes are of its exact bytes. It may be empty before the last page."""
    cursor: str | None = None
    """Pass it with the same filters for the next page. None on the last."""
    continued: bool = False
    """Whether the last line is too long for a page, and goes on in the next."""
    public_key: str | None = None
    """PEM, on the first page."""
