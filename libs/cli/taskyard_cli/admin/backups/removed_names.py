"""Carries the removed names in a backup. Their data is in it too, so a restored mesh must not issue them either."""

from zipfile import ZipFile

import msgspec

from taskyard.config.settings import Settings
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.admin.identity.withdrawing import withdraw
from taskyard_cli.display.output import say

_MEMBER = "removed.json"


class _Removed(msgspec.Struct):
    format: int
    identities: list[str]


def save(archive: ZipFile, settings: Settings) -> None:
    if identities := _registry(settings).removed.identities():
        archive.writestr(_MEMBER, msgspec.json.encode(_Removed(1, identities)))


def restore(archive: ZipFile, settings: Settings) -> None:
    if _MEMBER not in archive.namelist():
        return
    registry = _registry(settings)
    for identity in msgspec.json.decode(archive.read(_MEMBER), type=_Removed).identities:
        kind, _, name = identity.partition("-")
        registry.mark_removed(identity)
        if kind == "caller" and withdraw(registry, kind, name):
            say(f"warning: The backup holds the data of a removed caller {name}, so this mesh's {name} is removed too.")


def _registry(settings: Settings) -> Registry:
    """The registry that issued NATS_CREDS, if one did. In a split folder, TASKYARD_DATA is only the auditor's part."""
    if settings.nats_creds:
        for folder in settings.nats_creds.absolute().parents[:2]:
            if (folder / "credentials.lock").exists():
                return Registry(folder)
    return Registry(settings.data)
