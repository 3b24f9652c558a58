"""nats-server's configuration for a data folder."""

import json
from pathlib import Path

from taskyard_cli.admin.identity.accounts import MESH_ACCOUNT
from taskyard_cli.admin.identity.certificates import TlsFiles


def configuration(data: Path, *, secure: bool, fsync: bool, token: str | None = None, limit: int | None = None) -> str:
    """The text of a file that belongs in `data`. The address is left to the server's own options.

    A mesh that is not secure is private if it has a `token`, and else open. `limit` bounds its store, in bytes.
    """
    jetstream: dict[str, object] = {"store_dir": str(data.absolute() / "nats")}
    if fsync:
        jetstream["sync_interval"] = "always"
    if limit:
        jetstream["max_file_store"] = limit
    lines = [f"jetstream: {_value(jetstream)}"]
    if token:
        return "\n".join([*lines, f"authorization: {_value({'token': token})}", ""])
    if not secure:
        # The same account as on a secure mesh, so that either finds the streams that the other stored.
        anyone = {MESH_ACCOUNT: {"jetstream": "enabled", "users": [{"user": "anyone"}]}}
        return "\n".join([*lines, f"accounts: {_value(anyone)}", 'no_auth_user: "anyone"', ""])
    if (tls := TlsFiles(data.absolute())).exist():
        lines.append(f"tls: {_value({'cert_file': str(tls.certificate), 'key_file': str(tls.key)})}")
    return "\n".join([*lines, "include accounts.conf", ""])


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # The server's parser has no \u escapes.
