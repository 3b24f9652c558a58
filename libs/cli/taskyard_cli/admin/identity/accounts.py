"""The NATS accounts of a secure mesh, as plain data.

Each caller and each agent has an account of its own. Permissions within one account are not enough: the server sends
its own answers to any reply subject, unchecked, so whoever may use JetStream at all could write to any stream.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from taskyard.bus import blobs, catalog, streams
from taskyard.bus.login import GATEWAY, Credentials, caller_identity, service_identity
from taskyard.bus.step_queues import StepQueue
from taskyard.contract import subjects
from taskyard.contract.subjects import MESH_SERVICES

MESH_ACCOUNT = "TASKYARD"
_API = "$JS.API"


class Grants(NamedTuple):
    """The subjects that pass between the mesh's account and that of a caller, an agent or the gateway."""

    sends: list[str]
    """Streams that it exports to the mesh."""
    hears: list[str]
    """Streams that it imports."""
    calls: list[str]
    """Services that it imports. Their answers can only go back to its own account."""
    pulls: list[str]
    """The same, with many answers to one request."""


def acknowledgements(stream: str, consumer: str) -> list[str]:
    """The subjects that acknowledge a consumer's messages: the first form, and that of `js_ack_fc_v2`.

    The second spells out its length. With `>` straight after the consumer, it would also match the first form's nine
    tokens for any other consumer, and an acknowledgement can ask for that consumer's next message.
    """
    return [f"$JS.ACK.{stream}.{consumer}.>", f"$JS.ACK.*.*.{stream}.{consumer}.*.*.*.*.>"]


def caller_grants(caller: str) -> Grants:
    return Grants(
        sends=[subjects.ask(caller), subjects.control(caller, ">")],
        hears=[f"{subjects.caller_inbox(caller)}.>", f"taskyard.events.{caller}.>", f"taskyard.text.{caller}.>"],
        calls=[subjects.submit(caller), _read(streams.BLOBS, _blobs(blobs.of_caller(caller)))],
        pulls=[],
    )


def gateway_grants() -> Grants:
    """Those of every caller, and the roll call. It may read no blobs, since a wildcard would match agents' too."""
    anyone = caller_grants("*")
    return Grants(
        sends=[*anyone.sends, subjects.reply(GATEWAY, "*", "*")],
        hears=[*anyone.hears, f"{subjects.service_inbox(GATEWAY)}.>", subjects.ROLL_CALL],
        calls=[subjects.submit("*")],
        pulls=[],
    )


def agent_grants(agent: str) -> Grants:
    own_blobs = _blobs(blobs.of_agent(agent))
    buckets = (streams.CLAIMS, streams.PACES, streams.MEMORY)
    own_keys = [(bucket, streams.bucket_subject(bucket, f"{agent}.*")) for bucket in buckets]
    queues = [StepQueue(agent, is_own) for is_own in (False, True)]
    if agent == "knowledge-agent":  # Its notes are stored with no prefix.
        own_keys.append((streams.MEMORY, streams.bucket_subject(streams.MEMORY, "*")))
    return Grants(
        sends=[subjects.reply(agent, "*", "*")],
        hears=[f"{subjects.service_inbox(agent)}.>", subjects.cancel(agent), subjects.ROLL_CALL],
        calls=[
            *(subject for queue in queues for subject in acknowledgements(queue.stream, agent)),
            streams.bucket_subject(streams.CATALOG, agent),
            subjects.dead(agent),
            *(keys for _, keys in own_keys),
            own_blobs,
            *(_read(streams.bucket_stream(bucket), keys) for bucket, keys in own_keys),
            _read(streams.bucket_stream(streams.KEYS), streams.bucket_subject(streams.KEYS, "*")),
            _read(streams.BLOBS, own_blobs),
        ],
        pulls=[queue.pull for queue in queues],
    )


def service_permissions(service: str) -> dict[str, Any]:
    """A mesh service's permissions. These share one account, so they stop mistakes and not an attacker."""
    if service == "planner":
        return {"publish": {"deny": [streams.bucket_subject(streams.KEYS, ">")]}}
    publish, subscribe = {
        "router": (
            [f"{_API}.STREAM.MSG.GET.{streams.bucket_stream(streams.CATALOG)}"],
            [subjects.ROUTE, f"{subjects.CATALOG_CHANGED}.>"],
        ),
        "scoper": (
            [streams.bucket_subject(streams.KEYS, "*"), catalog.PINS, _read(streams.BLOBS, _blobs(blobs.SCOPER))],
            ["taskyard.scope.*"],
        ),
        "auditor": (
            [
                # A mesh may grow, so any stream may be a partition. Its consumers can still read only journals.
                f"{_API}.STREAM.INFO.*",
                f"{_API}.CONSUMER.DURABLE.CREATE.{streams.JOURNAL}.auditor",
                f"{_API}.CONSUMER.CREATE.*.auditor.{subjects.JOURNALS}",
                *(f"{_API}.CONSUMER.{call}.*.auditor" for call in ("INFO", "DELETE", "RESET", "MSG.NEXT")),
                *acknowledgements("*", "auditor"),
            ],
            ["taskyard.audit.*"],
        ),
    }[service]
    answers = [f"{subjects.service_inbox('planner')}.>", subjects.reply(service, "*", "*")]
    return {
        "publish": {"allow": [*publish, *answers, f"{_API}.STREAM.CREATE.*"]},
        "subscribe": {"allow": [*subscribe, subjects.ROLL_CALL, f"{subjects.service_inbox(service)}.>"]},
    }


def accounts(
    callers: Iterable[str], agents: Iterable[str], issued: Mapping[str, Credentials] | None = None
) -> dict[str, Any]:
    """The `accounts` block of a server's configuration. Without `issued`, its users have no passwords."""

    def user(identity: str, permissions: dict[str, Any]) -> dict[str, Any]:
        login = {"user": issued[identity].user, "password": issued[identity].password} if issued else {"user": identity}
        return login | {"permissions": permissions}

    mesh: dict[str, Any] = {
        "jetstream": "enabled",
        "users": [user(service, service_permissions(service)) for service in MESH_SERVICES],
        "exports": [],
        "imports": [],
    }
    found = {MESH_ACCOUNT: mesh}
    outsiders = {caller_identity(name): caller_grants(name) for name in callers}
    outsiders |= {service_identity(name): agent_grants(name) for name in agents if name != GATEWAY}
    outsiders[GATEWAY] = gateway_grants()
    exports: dict[str, dict[str, Any]] = {}
    for account, grants in outsiders.items():
        # The account keeps others safe. Permissions only make a wrong subject an error, where it would be dropped.
        permissions = {
            "publish": {"allow": [*grants.sends, *grants.calls, *grants.pulls]},
            "subscribe": {"allow": grants.hears},
        }
        imported = [*(("stream", s) for s in grants.hears), *(("service", s) for s in [*grants.calls, *grants.pulls])]
        found[account] = {
            "users": [user(account, permissions)],
            "exports": [{"stream": subject, "accounts": [MESH_ACCOUNT]} for subject in grants.sends],
            "imports": [{kind: {"account": MESH_ACCOUNT, "subject": subject}} for kind, subject in imported],
        }
        mesh["imports"] += [{"stream": {"account": account, "subject": subject}} for subject in grants.sends]
        for kind, subject in imported:
            many = {"response_type": "stream", "response_threshold": "20s"} if subject in grants.pulls else {}
            exports.setdefault(subject, {kind: subject, "accounts": [], **many})["accounts"].append(account)
    mesh["exports"] = list(exports.values())
    return found


def without_overlaps(found: dict[str, Any]) -> dict[str, Any]:
    """Merge each caller's exports into the gateway's wildcards, since operator mode allows no overlap."""
    gateway = gateway_grants()
    exports = {export.get("stream") or export["service"]: export for export in found[MESH_ACCOUNT]["exports"]}
    for wide in (*gateway.hears, *gateway.calls):
        for narrow in [subject for subject in exports if subject != wide and fnmatchcase(subject, wide)]:
            exports[wide]["accounts"] += exports.pop(narrow)["accounts"]
    found[MESH_ACCOUNT]["exports"] = list(exports.values())
    return found


def _blobs(owner: str) -> str:
    return f"taskyard.blob.{owner}.>"


def _read(stream: str, subject: str) -> str:
    return f"{_API}.DIRECT.GET.{stream}.{subject}"
