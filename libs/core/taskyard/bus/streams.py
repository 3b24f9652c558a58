"""The streams, buckets and consumers of a mesh. Nothing else creates them."""

import contextlib
from functools import partial
from itertools import islice
from typing import Any

from taskyard.bus import jetstream, partitions
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.partitions import Layout, Partition
from taskyard.bus.retry import backoff, retry
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import MAX_SECONDS

TASKS = partitions.FIRST.tasks
WAKE = partitions.FIRST.wakes
STEPS = "TASKYARD_STEPS"
JOURNAL = partitions.FIRST_JOURNAL
BLOBS = "TASKYARD_BLOBS"
DEAD = "TASKYARD_DEAD"

CATALOG = "taskyard_catalog"
KEYS = "taskyard_keys"
CLAIMS = "taskyard_claims"
HEALTH = "taskyard_health"
PACES = "taskyard_paces"
THREADS = "taskyard_threads"
REJECTIONS = "taskyard_rejections"
TEMPLATES = "taskyard_templates"
SCHEDULES = "taskyard_schedules"
MEMORY = "taskyard_memory"
LIMITS = "taskyard_limits"
ERASURES = "taskyard_erasures"

_SECOND = 10**9
_DAY = 24 * 3600
_KEY_SECONDS = 600
"""Scopers publish the key in use every minute, so this is how long a replaced one lasts."""
_NAME_IN_USE = 10058
_CLUSTER_STARTING = (10005, 10118, 10119, 10194, 10195)
"""The server's numbers for no suitable peers, and for a stream or a consumer that is offline."""
_FILES_RETRIES = 6


class _NoFilesError(TaskyardError):
    """The server could not make a stream's files."""


def bucket_stream(bucket: str) -> str:
    """The stream in which NATS keeps a bucket."""
    return f"KV_{bucket}"


def bucket_subject(bucket: str, key: str) -> str:
    return f"$KV.{bucket}.{key}"


def _stream(name: str, subject: str, **more: Any) -> dict[str, Any]:
    return {
        "name": name,
        "subjects": [subject],
        "storage": "file",
        # A full stream must refuse a message, not drop one that it accepted.
        "discard": "new",
        # Message ids are shared by all publishers, so keep the window at its minimum.
        "duplicate_window": _SECOND // 10,
        **more,
    }


def _bucket(name: str, keep_seconds: int = 0, **more: Any) -> dict[str, Any]:
    # Rollup stays off: with it, one writer could erase the others' keys.
    return _stream(
        bucket_stream(name),
        bucket_subject(name, ">"),
        max_msgs_per_subject=1,
        allow_direct=True,
        max_age=keep_seconds * _SECOND,
        **more,
    )


def journal_configuration(layout: Layout, partition: Partition) -> dict[str, Any]:
    """The configuration of one of the journal's streams. All of them store a task's events under the same subject."""
    address = layout.address(partition, subjects.JOURNALS)
    republish = {"src": subjects.JOURNALS, "dest": "taskyard.events.>"}
    configuration = _stream(partition.journal, address, allow_atomic=True, republish=republish)
    if layout.size > 1:
        configuration["subject_transform"] = {"src": address, "dest": subjects.JOURNALS}
        if partition.journal == JOURNAL:
            # NATS never turns `allow_msg_ttl` off again. So a planner from before partitions cannot update this stream,
            # and stops. It would otherwise wipe the layout, and run the other partitions' tasks a second time.
            configuration |= {"metadata": layout.metadata, "allow_msg_ttl": True}
    return configuration


def _queue(name: str, partition: Partition, subject: str, **more: Any) -> dict[str, Any]:
    address = partition.queue_address(subject)
    if address != subject:
        more["subject_transform"] = {"src": address, "dest": subject.replace("*", "{{wildcard(1)}}")}
    return _stream(name, address, retention="workqueue", **more)


def _task_queue(settings: Settings, partition: Partition) -> dict[str, Any]:
    share = -(-settings.max_queued_tasks // partition.of)
    per_caller = {"max_msgs_per_subject": share, "discard_new_per_subject": True}
    return _queue(partition.tasks, partition, subjects.submit("*"), allow_atomic=True, **per_caller)


def steps_configuration(settings: Settings, name: str, subject: str, address: str) -> dict[str, Any]:
    """The configuration of a step queue, which stores under `subject` what is sent to `address`."""
    # The journal can send a lost step again, so one server need not write it. A cluster keeps it on disk.
    storage = "memory" if settings.stream_replicas == 1 else "file"
    transform = {"subject_transform": {"src": address, "dest": subject}} if address != subject else {}
    return _stream(name, address, retention="workqueue", storage=storage, **transform)


def _configurations(settings: Settings, layout: Layout) -> list[dict[str, Any]]:
    steps = f"{subjects.STEP_PREFIX}>"
    return [
        *(journal_configuration(layout, partition) for partition in layout.partitions),
        *(_queue(partition.wakes, partition, subjects.wake("*")) for partition in layout.partitions),
        steps_configuration(settings, STEPS, steps, steps),
        _stream(BLOBS, "taskyard.blob.>", max_msgs_per_subject=1, allow_direct=True, allow_msg_ttl=True),
        _stream(DEAD, subjects.dead("*"), discard="old", max_msgs_per_subject=1000, max_age=30 * _DAY * _SECOND),
        _bucket(KEYS, _KEY_SECONDS),
        _bucket(HEALTH, _DAY, discard="old", max_msgs=100_000),
        _bucket(THREADS, 7 * _DAY),
        _bucket(PACES, _DAY),
        _bucket(TEMPLATES),
        _bucket(SCHEDULES),
        _bucket(MEMORY),
        _bucket(LIMITS, republish={"src": bucket_subject(LIMITS, ">"), "dest": f"{subjects.LIMITS_CHANGED}.>"}),
        _bucket(ERASURES),
        _bucket(CLAIMS, MAX_SECONDS + _DAY),
        _bucket(REJECTIONS, _DAY, discard="old", max_msgs=100_000),
        _bucket(CATALOG, republish={"src": bucket_subject(CATALOG, ">"), "dest": f"{subjects.CATALOG_CHANGED}.>"}),
        *(_task_queue(settings, partition) for partition in layout.partitions),
    ]


async def create_streams(bus: Bus, settings: Settings, *, update: bool = False) -> None:
    """Create missing streams. Only planners `update`, so that the limits come from their settings alone."""
    layout = Layout()
    if update:
        await create_streams(bus, settings)
        layout = await retry(partial(partitions.read_settled, bus))
    await create_each(bus, _configurations(settings, layout), settings.stream_replicas, update=update)


async def create_partitions(bus: Bus, settings: Settings, layout: Layout) -> None:
    """Create the streams of a layout that are missing, and change none."""
    await create_each(bus, _configurations(settings, layout), settings.stream_replicas, update=False)


async def create_each(bus: Bus, configurations: list[dict[str, Any]], replicas: int, *, update: bool) -> None:
    """Create the streams that are missing, in order. With `update`, bring the others up to date."""
    for configuration in configurations:
        create = partial(_create_stream, bus, configuration | {"num_replicas": replicas}, update)
        # The server tidies an account's folders in the background, and can remove one that it has just made. It gives
        # the same error for a lasting cause, such as a folder that it may not write to, so those tries are counted.
        await retry(partial(retry, create), on=_NoFilesError, pauses=islice(backoff(), _FILES_RETRIES))


async def _create_stream(bus: Bus, configuration: dict[str, Any], update: bool) -> None:
    name = configuration["name"]
    try:
        await jetstream.call(bus, f"STREAM.CREATE.{name}", configuration)
    except jetstream.FullError:
        if configuration["storage"] == "file":
            raise
        # This server or account allows no memory store.
        await _create_stream(bus, configuration | {"storage": "file"}, update)
    except jetstream.NotEnabledError:
        raise TaskyardError("unavailable", f"NATS at {bus.address} has no JetStream. Start it with -js.") from None
    except jetstream.RefusedError as error:
        if "error creating store" in error.message:  # It has no number of its own.
            message = f"NATS cannot create the files of the stream {name}. Its log gives the cause."
            raise _NoFilesError("unavailable", message) from None
        if error.number != _NAME_IN_USE:
            raise _unavailable_if_starting(error) from None
        if update:
            stored = (await jetstream.call(bus, f"STREAM.INFO.{name}"))["config"]
            # The storage cannot change, and the placement is the operator's, who moves a stream by it.
            kept = {key: stored[key] for key in ("storage", "placement") if key in stored}
            await jetstream.call(bus, f"STREAM.UPDATE.{name}", configuration | kept)


async def create_consumer(
    bus: Bus,
    settings: Settings,
    stream: str,
    name: str,
    subject: str = "",
    options: dict[str, Any] | None = None,
    *,
    by_subject: bool = False,
) -> None:
    """Create a durable pull consumer, or bring it up to date.

    With `by_subject`, the call has the subject in its address, where a grant can limit it.
    """
    configuration = {
        "durable_name": name,
        "ack_policy": "explicit",
        "ack_wait": int(settings.lease_seconds * _SECOND),
        # Workers bound what they hold. A limit here would be shared by all replicas, and by parked tasks' timers.
        "max_ack_pending": -1,
        "max_waiting": 4096,
        "filter_subject": subject,
        **(options or {}),
    }
    request = {"stream_name": stream, "config": configuration}
    endpoint = f"CREATE.{stream}.{name}.{subject}" if by_subject else f"DURABLE.CREATE.{stream}.{name}"
    try:
        await jetstream.call(bus, f"CONSUMER.{endpoint}", request)
    except jetstream.RefusedError as error:
        if "no such file" in error.message:  # It has no number of its own.
            # If a consumer is made again while it is being deleted, the server can remove the new one's files.
            # It then refuses every update. Its messages are in the stream, so starting afresh loses none.
            with contextlib.suppress(jetstream.RefusedError):
                await jetstream.call(bus, f"CONSUMER.DELETE.{stream}.{name}")
            raise UnavailableError(error.message) from None
        raise _unavailable_if_starting(error) from None


def _unavailable_if_starting(error: jetstream.RefusedError) -> TaskyardError:
    """Make a refusal one to retry, if a cluster gives it while its servers are coming up."""
    return UnavailableError(error.message) if error.number in _CLUSTER_STARTING else error
