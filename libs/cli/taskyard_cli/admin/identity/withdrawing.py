"""Takes away every login that a caller or an agent has: its NATS credentials, and a caller's API keys."""

from taskyard.security.api_keys import read_keys
from taskyard_cli.admin.identity.api_keys import key_file, revoke_key
from taskyard_cli.admin.identity.registry import Registry


def withdraw(registry: Registry, kind: str, name: str) -> bool:
    """Remove a name's logins, and return whether it had any."""
    path = key_file(registry.data)
    keys = [key for key in read_keys(path) if key.caller == name] if kind == "caller" and path.exists() else []
    has_credentials = name in registry.names(kind)
    if has_credentials:
        registry.remove(kind, name)
    elif keys:
        registry.mark_removed(f"{kind}-{name}")
    for key in keys:
        revoke_key(path, key.id)
    return has_credentials or bool(keys)
