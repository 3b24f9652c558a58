"""Where templates are kept: each caller's under its name, and the shared ones apart."""

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.messages import encode
from taskyard_planner.templates.template import Template, proper_name

_FORMAT = 1
_STREAM = streams.bucket_stream(streams.TEMPLATES)
_MOST_BYTES = 128 * 1024
_MOST_TEMPLATES = 100


class _Entry(msgspec.Struct):
    format: int
    template: msgspec.Raw


async def put(bus: Bus, caller: str, template: Template) -> None:
    """It replaces one of the same name."""
    owner = None if template.shared else caller
    if len(body := encode(template)) > _MOST_BYTES:
        raise TaskyardError("too_large", f"The template has {len(body):,} bytes, and the limit is {_MOST_BYTES:,}.")
    subject = _subject(owner, template.name)
    while True:
        old = await jetstream.get_last(bus, _STREAM, subject)
        if old is None and await _count(bus, owner) >= _MOST_TEMPLATES:
            limit = f"There are {_MOST_TEMPLATES} templates {'of ' + owner if owner else 'that are shared'}"
            raise TaskyardError("overloaded", f"{limit}, which is the limit. Remove one first.")
        try:
            entry = encode(_Entry(_FORMAT, msgspec.Raw(body)))
            await jetstream.store_with_retries(bus, subject, entry, after=old.sequence if old else 0, patient=False)
        except jetstream.ConflictError:
            continue
        return


async def find(bus: Bus, caller: str, name: str) -> Template:
    """A caller's own comes before a shared one, so that sharing never changes what somebody's name runs."""
    name = proper_name(name)
    for owner in (caller, None):
        if stored := await jetstream.get_last(bus, _STREAM, _subject(owner, name)):
            if (template := _read(stored)) is None:
                raise TaskyardError("conflict", f"The template {name} is in a newer format. Upgrade the planners.")
            return template
    known = (template.name for template in await visible(bus, caller))
    hint = did_you_mean(name, known) or " `taskyard template list` shows them."
    raise TaskyardError("not_found", f"{caller} has no template {name!r}, and none of that name is shared.{hint}")


async def visible(bus: Bus, caller: str) -> list[Template]:
    found = map(_read, [*await _entries(bus, caller), *await _entries(bus, None)])
    return sorted(filter(None, found), key=lambda template: template.name)


async def remove(bus: Bus, owner: str | None, name: str) -> None:
    """With no owner, the shared one."""
    if (stored := await jetstream.get_last(bus, _STREAM, _subject(owner, name))) is None:
        message = f"{owner} has no template {name!r} of its own." if owner else f"No template {name!r} is shared."
        raise TaskyardError("not_found", message)
    await jetstream.delete(bus, _STREAM, stored.sequence)


def _subject(owner: str | None, name: str) -> str:
    key = f"own.{subjects.encode_id(owner)}.{name}" if owner else f"shared.{name}"
    return streams.bucket_subject(streams.TEMPLATES, key)


async def _count(bus: Bus, owner: str | None) -> int:
    info = await jetstream.call(bus, f"STREAM.INFO.{_STREAM}", {"subjects_filter": _subject(owner, "*")})
    return len(info["state"].get("subjects") or ())


async def _entries(bus: Bus, owner: str | None) -> list[jetstream.Stored]:
    found, sequence = {}, 0
    while stored := await jetstream.get_next(bus, _STREAM, _subject(owner, "*"), sequence):
        found[stored.subject], sequence = stored, stored.sequence
    return list(found.values())


def _read(stored: jetstream.Stored) -> Template | None:
    entry = msgspec.json.decode(stored.body, type=_Entry)
    return msgspec.json.decode(entry.template, type=Template) if entry.format <= _FORMAT else None
