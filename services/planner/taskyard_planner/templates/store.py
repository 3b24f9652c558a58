"""Where templates are kept: each caller's under its name, and the shared ones apart."""

from functools import partial

import msgspec

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.messages import encode
from taskyard_planner.templates.template import Template, every_step, proper_name

_FORMAT = 2
_STEP_FIELDS_OF_FORMAT_2 = {"if", "for_each", "max_parallel", "sleep", "wait", "undo"}
_TASK_FIELDS_OF_FORMAT_2 = {"params", "labels"}
_MOST_BYTES = 128 * 1024
_MOST_TEMPLATES = 100


class _Entry(msgspec.Struct):
    format: int
    template: msgspec.Raw


async def put(bus: Bus, caller: str, template: Template) -> None:
    """Store a template, in place of any of the same name."""
    owner = None if template.shared else caller
    if len(body := encode(template)) > _MOST_BYTES:
        raise TaskyardError("too_large", f"The template has {len(body):,} bytes, and the limit is {_MOST_BYTES:,}.")
    bucket, key = _bucket(bus), _key(owner, template.name)

    async def replace(old: _Entry | None) -> _Entry:
        if old is None and len(await bucket.keys(_key(owner, "*"))) >= _MOST_TEMPLATES:
            limit = f"There are {_MOST_TEMPLATES} templates {'of ' + owner if owner else 'that are shared'}"
            raise TaskyardError("overloaded", f"{limit}, which is the limit. Remove one first.")
        return _Entry(_format_of(template), msgspec.Raw(body))

    # The first read is not retried, so that the caller is told of an outage.
    await retry(partial(bucket.update, key, replace, await bucket.get(key)), wait_for_room=False)


async def find(bus: Bus, caller: str, name: str) -> Template:
    """The caller's own template, or else the shared one, so that sharing never changes what a caller's name runs."""
    name = proper_name(name)
    for owner in (caller, None):
        if stored := (await _bucket(bus).get(_key(owner, name))).value:
            if (template := _read(stored)) is None:
                raise TaskyardError("conflict", f"The template {name} is in a newer format. Upgrade the planners.")
            return template
    known = (template.name for template in await visible(bus, caller))
    hint = did_you_mean(name, known) or " `taskyard template list` shows them."
    raise TaskyardError("not_found", f"{caller} has no template {name!r}, and none of that name is shared.{hint}")


async def visible(bus: Bus, caller: str) -> list[Template]:
    bucket = _bucket(bus)
    keys = [key for owner in (caller, None) for key in await bucket.keys(_key(owner, "*"))]
    found = [_read(stored) for key in keys if (stored := (await bucket.get(key)).value)]
    return sorted(filter(None, found), key=lambda template: template.name)


async def remove(bus: Bus, owner: str | None, name: str) -> None:
    """Remove a caller's template, or with no owner, a shared one."""
    bucket = _bucket(bus)
    if not (revision := (await bucket.get(_key(owner, name))).revision):
        message = f"{owner} has no template {name!r} of its own." if owner else f"No template {name!r} is shared."
        raise TaskyardError("not_found", message)
    await bucket.delete(revision)


def _bucket(bus: Bus) -> Bucket[_Entry]:
    return Bucket(bus, streams.TEMPLATES, _Entry)


def _key(owner: str | None, name: str) -> str:
    return f"own.{subjects.encode_id(owner)}.{name}" if owner else f"shared.{name}"


def _format_of(template: Template) -> int:
    """The oldest that can hold it, so that during an upgrade an older planner runs all that it can, and no other."""
    is_new = any(
        _STEP_FIELDS_OF_FORMAT_2 & step.keys() or _TASK_FIELDS_OF_FORMAT_2 & step.get("task", {}).keys()
        for step in every_step(template.steps)
    )
    return 2 if is_new else 1


def _read(entry: _Entry) -> Template | None:
    return msgspec.json.decode(entry.template, type=Template) if entry.format <= _FORMAT else None
