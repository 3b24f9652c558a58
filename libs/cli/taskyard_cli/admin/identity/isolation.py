"""Checks that a NATS server isolates a secure mesh's accounts, by trying allowed and forbidden subjects from each."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
import nats
from nats.aio.client import Client as Connection
from nats.aio.msg import Msg

from taskyard.bus import catalog, streams
from taskyard.bus.connection import flush
from taskyard.bus.jetstream import EXPECTED_SEQUENCE
from taskyard.bus.login import load_login
from taskyard.bus.partitions import Layout
from taskyard.bus.step_queues import OWN_PREFIX
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard_cli.admin.identity.accounts import Grants, acknowledgements, agent_grants, caller_grants

_SETTLE_SECONDS = 0.3
_NEVER_STORED = {EXPECTED_SEQUENCE: str(2**60)}
"""With this, a stream refuses the message, so the check leaves nothing behind."""
_SERVICE_SUBJECTS = {"auditor": acknowledgements(streams.JOURNAL, "auditor"), "scoper": [catalog.PINS]}
"""The subjects that a service could lack with no visible failure."""


def identities_in(folder: Path) -> list[str]:
    """The identities whose credentials are in a folder, and whose accounts or permissions can be checked."""
    names = {path.stem for path in folder.iterdir()}
    return sorted(name for name in names if name.startswith(("caller-", "agent-")) or name in _SERVICE_SUBJECTS)


async def faults_in_accounts(settings: Settings, identities: list[str]) -> dict[str, list[str]]:
    """For each of these identities, what is wrong with its account."""
    limit = asyncio.Semaphore(16)

    async def check(identity: str) -> list[str]:
        try:
            async with limit, _connection(settings, identity) as outside:
                if identity in _SERVICE_SUBJECTS:
                    more = await _for_partitions(inside) if identity == "auditor" else []
                    return await _check_service(inside, outside, _SERVICE_SUBJECTS[identity] + more)
                return await _check_account(inside, outside, *identity.split("-", 1))
        except TaskyardError as error:
            return [error.message]

    async with _connection(settings, "planner") as inside:
        return dict(zip(identities, await asyncio.gather(*map(check, identities)), strict=True))


async def _for_partitions(inside: Connection) -> list[str]:
    """What else the auditor needs once the mesh has grown. The accounts that an earlier release wrote lack it."""
    layout = await _layout(inside)
    return acknowledgements(layout.partitions[-1].journal, "auditor") if layout.size > 1 else []


async def _check_service(inside: Connection, service: Connection, needed: list[str]) -> list[str]:
    """Check that a service may publish to these subjects. It shares the mesh's account, so its permissions decide."""
    mark = uuid.uuid4().hex
    subscriptions = {subject: await inside.subscribe(_concrete(subject, mark)) for subject in needed}
    await flush(inside)
    await asyncio.sleep(_SETTLE_SECONDS)
    for subject in needed:
        await service.publish(_concrete(subject, mark), headers=_NEVER_STORED)
    await flush(service)
    await asyncio.sleep(_SETTLE_SECONDS)
    await flush(inside)
    return [f"It lacks {subject}." for subject, heard in subscriptions.items() if not heard.pending_msgs]


async def _check_account(inside: Connection, outside: Connection, kind: str, name: str) -> list[str]:
    """Check a caller's or an agent's account. `inside` is connected to the mesh's account, and `outside` to its own."""
    mark = uuid.uuid4().hex
    # A harmless body: as a roll call or a cancel it names nobody, and it is not valid as a task or a pull.
    body = encode({"inbox": mark, "key": mark, "run": mark, "batch": mark})
    grants_of = caller_grants if kind == "caller" else agent_grants
    own, others = grants_of(name), grants_of(f"not-{mark[:8]}")
    own_inbox = (subjects.caller_inbox if kind == "caller" else subjects.service_inbox)(name)
    answered = f"{own_inbox}.{mark}.ack"
    pulled = {subject: f"{own_inbox}.{mark}.pull-{n}" for n, subject in enumerate(own.pulls)}
    arrived: list[str] = []

    async def note(message: Msg) -> None:
        if message.data == body:
            arrived.append(message.subject)
        if message.data == body and message.subject in own.pulls:
            for _ in range(2):
                await message.respond(body)

    async def note_answer(message: Msg) -> None:
        arrived.append(message.subject)

    def concrete(subject: str) -> str:
        return _concrete(subject, mark)

    def outward(grants: Grants) -> list[str]:
        return [*grants.sends, *grants.calls, *grants.pulls]

    going, coming = ({*outward(own), *outward(others)}, {*own.hears, *others.hears})
    if kind == "agent":
        # Another consumer's acknowledgement, which a grant of the second form lets through if it is too short.
        for stream in (streams.STEPS, f"{OWN_PREFIX}{name}"):
            going.add(f"$JS.ACK.{streams.STEPS}.not-{mark[:8]}.{stream}.{name}.*.*.*")
    subscriptions = [await inside.subscribe(concrete(subject), cb=note) for subject in going]
    subscriptions.append(await inside.subscribe(answered, cb=note_answer))
    for subject in (*map(concrete, coming), *pulled.values()):
        await outside.subscribe(subject, cb=note)
    await asyncio.gather(flush(inside), flush(outside))
    await asyncio.sleep(_SETTLE_SECONDS)  # In a cluster, interest takes a moment to spread.
    for subject in going:
        reply = answered if subject in own.calls else pulled.get(subject, "")
        await outside.publish(concrete(subject), body, reply, _NEVER_STORED)
    for subject in coming:
        await inside.publish(concrete(subject), body)
    await asyncio.gather(flush(inside), flush(outside))
    await asyncio.sleep(_SETTLE_SECONDS)
    for subscription in subscriptions:
        await subscription.unsubscribe()

    if answered in arrived:
        return ["It shares the mesh's account, where it could write to any stream. Give it an account of its own."]
    needed = {*outward(own), *own.hears}
    # Only an agent that uses a `Store` needs these, and NATS names the subject when it refuses one.
    optional = {subject for subject in needed if subject.endswith(f"{streams.MEMORY}.{name}.*")}
    if kind == "agent" and (await _layout(inside)).size == 1:  # An agent has its own step queue only on a grown mesh.
        optional |= {subject for subject in needed if f".{OWN_PREFIX}{name}.{name}" in subject}
    faults = [f"It lacks {subject}." for subject in sorted(needed - optional) if concrete(subject) not in arrived]
    faults += (
        f"It can use others' subjects, such as {s}."
        for s in sorted((going | coming) - needed)
        if concrete(s) in arrived
    )
    single = [subject for subject, inbox in pulled.items() if subject not in optional and arrived.count(inbox) < 2]
    return faults or [f"{subject} must be exported with the response type stream." for subject in single]


async def _layout(inside: Connection) -> Layout:
    """The mesh's partitions. One that has not started yet has a single one."""
    try:
        info = msgspec.json.decode((await inside.request(f"$JS.API.STREAM.INFO.{streams.JOURNAL}", timeout=3)).data)
    except nats.errors.Error:
        return Layout()
    return Layout.of(info.get("config", {}))


def _concrete(subject: str, mark: str) -> str:
    """The subject with `mark` in place of its wildcards."""
    return subject.replace("*", mark).replace(">", mark)


@contextlib.asynccontextmanager
async def _connection(settings: Settings, identity: str) -> AsyncIterator[Connection]:
    async def ignore(_: Exception) -> None:
        """Refused subjects are expected here, so they are not logged."""

    servers = [server.strip() for server in settings.nats_url.split(",")]
    options = load_login(settings, identity).options()
    try:
        connection = await nats.connect(servers, error_cb=ignore, allow_reconnect=False, no_echo=True, **options)
    except (OSError, nats.errors.Error) as error:
        raise TaskyardError("denied", f"{identity} cannot connect: {error}.") from None
    try:
        yield connection
    finally:
        await connection.close()
