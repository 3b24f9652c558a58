"""A NATS in operator mode, as an organisation would already have one: account JWTs, and a `.creds` file a user."""

import base64
import json
import os

import nkeys

UNLIMITED = dict.fromkeys(("subs", "data", "payload"), -1)


def write_operator_mode(accounts, folder, store):
    """Turn what `taskyard init --json` prints into a server's configuration, and fill `folder` with credentials."""
    operator = _key(nkeys.PREFIX_BYTE_OPERATOR)
    keys = {name: _key(nkeys.PREFIX_BYTE_ACCOUNT) for name in ("SYS", *accounts)}
    preload = {}
    for name, account in {"SYS": {}, **accounts}.items():
        limits = UNLIMITED | dict.fromkeys(("imports", "exports", "conn", "leaf"), -1) | {"wildcards": True}
        if account.get("jetstream"):
            limits |= dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer"), -1)
        exports = [
            {"type": kind, "subject": export[kind]} | ({"response_type": "Stream"} if "response_type" in export else {})
            for export in account.get("exports", ())
            for kind in export.keys() & {"stream", "service"}
        ]
        imports = [
            {"type": kind, "subject": source["subject"], "account": _public(keys[source["account"]])}
            for imported in account.get("imports", ())
            for kind, source in imported.items()
        ]
        claims = {"type": "account", "limits": limits, "exports": exports, "imports": imports}
        preload[_public(keys[name])] = _jwt(operator, keys[name], name, claims)
        for user in account.get("users", ()):
            key = _key(nkeys.PREFIX_BYTE_USER)
            token = _jwt(keys[name], key, user["user"], {"type": "user", **UNLIMITED})
            (folder / f"{user['user']}.creds").write_text(
                f"-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n"
                f"-----BEGIN USER NKEY SEED-----\n{key.seed.decode()}\n------END USER NKEY SEED------\n"
            )
    settings = {
        "operator": _jwt(operator, operator, "operator", {"type": "operator"}),
        "system_account": _public(keys["SYS"]),
        "resolver": "MEMORY",
        "resolver_preload": preload,
        "jetstream": {"store_dir": str(store)},
    }
    return "".join(f"{name}: {json.dumps(value)}\n" for name, value in settings.items())


def _key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def _public(key):
    return key.public_key.decode()


def _jwt(issuer, subject, name, claims):
    def part(content):
        return base64.urlsafe_b64encode(content).rstrip(b"=")

    body = {"jti": name, "iat": 1, "iss": _public(issuer), "sub": _public(subject), "name": name}
    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    signed = b".".join(part(json.dumps(each).encode()) for each in (header, body | {"nats": claims | {"version": 2}}))
    return (signed + b"." + part(issuer.sign(signed))).decode()
