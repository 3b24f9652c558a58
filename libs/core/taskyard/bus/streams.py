"""The streams, buckets and consumers of a mesh. Nothing else creates them."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from taskyard.bus import jetstream
from taskyard.bus.connection import Bus, UnavailableError, retry
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import MAX_SECONDS

TASKS = "TASKYARD_TASKS"
WAKE = "TASKYARD_WAKE"
STEPS = "TASKYARD_STEPS"
JOURNAL = "TASKYARD_JOURNAL"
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
MEMORY = "taskyard_memory"

_SECOND = 10**9
_DAY = 24 * 3600
_KEY_SECONDS = 600
"""Scopers publish the key in use every minute, so this is how long a replaced one lasts."""
_NAME_IN_USE = 10058
_NO_STORE = "error creating store"
_STORE_RETRIES = 6


def bucket_stream(bucket: str) -> str:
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


def _configurations(settings: Settings) -> list[dict[str, Any]]:
    per_caller = {"max_msgs_per_subject": settings.max_queued_tasks, "discard_new_per_subject": True}
    # The journal can send a lost step again, so one server need not write it. A cluster keeps it on disk.
    steps_storage = "memory" if settings.stream_replicas == 1 else "file"
    return [
        _stream(JOURNAL, "taskyard.journal.>", republish={"src": "taskyard.journal.>", "dest": "taskyard.events.>"}),
        _stream(WAKE, subjects.wake("*"), retention="workqueue"),
        _stream(STEPS, "taskyard.step.>", retention="workqueue", storage=steps_storage),
        _stream(BLOBS, "taskyard.blob.>", max_msgs_per_subject=1, allow_direct=True, allow_msg_ttl=True),
        _stream(DEAD, subjects.dead("*"), discard="old", max_msgs_per_subject=1000, max_age=30 * _DAY * _SECOND),
        _bucket(KEYS, _KEY_SECONDS),
        _bucket(HEALTH, _DAY, discard="old", max_msgs=100_000),
        _bucket(THREADS, 7 * _DAY),
        _bucket(PACES, _DAY),
        _bucket(TEMPLATES),
        _bucket(MEMORY),
        _bucket(CLAIMS, MAX_SECONDS + _DAY),
        _bucket(REJECTIONS, _DAY, discard="old", max_msgs=100_000),
        _bucket(CATALOG, republish={"src": bucket_subject(CATALOG, ">"), "dest": f"{subjects.CATALOG_CHANGED}.>"}),
        _stream(TASKS, subjects.submit("*"), retention="workqueue", **per_caller),
    ]


async def create_streams(bus: Bus, settings: Settings, *, update: bool = False) -> None:
    """Create what is missing. Only planners `update`, so that the limits come from their settings alone."""

    async def create(configuration: dict[str, Any], failures: Iterator[int]) -> None:
        name = configuration["name"]
        try:
            await jetstream.call(bus, f"STREAM.CREATE.{name}", configuration)
        except jetstream.FullError:
            if configuration["storage"] == "file":
                raise
            # This server or account allows no memory store.
            await create(configuration | {"storage": "file"}, failures)
        except UnavailableError as error:
            if "not enabled" in error.message:
                raise TaskyardError(
                    "unavailable", f"NATS at {bus.address} has no JetStream. Start it with -js."
                ) from None
            raise
        except jetstream.RefusedError as error:
            if _NO_STORE in error.message:
                # The server tidies an account's folders in the background, and can remove one that it has just made.
                # It gives the same words for a lasting cause, such as a folder that it may not write to.
                if next(failures) < _STORE_RETRIES:
                    raise UnavailableError(error.message) from None
                raise TaskyardError(
                    "unavailable", f"NATS cannot create the files of the stream {name}. Its log gives the cause."
                ) from None
            if error.number != _NAME_IN_USE:
                raise _unless_passing(error) from None
            if update:
                storage = (await jetstream.call(bus, f"STREAM.INFO.{name}"))["config"]["storage"]  # It cannot change.
                await jetstream.call(bus, f"STREAM.UPDATE.{name}", configuration | {"storage": storage})

    for configuration in _configurations(settings):
        configuration["num_replicas"] = settings.stream_replicas
        await retry(functools.partial(create, configuration, itertools.count()))


async def create_consumer(
    bus: Bus, settings: Settings, stream: str, name: str, subject: str = "", metadata: dict[str, str] | None = None
) -> None:
    """Create a durable pull consumer, or bring it up to date."""
    configuration = {
        "durable_name": name,
        "ack_policy": "explicit",
        "ack_wait": int(settings.lease_seconds * _SECOND),
        # Workers bound what they hold. A limit here would be shared by all replicas, and by parked tasks' timers.
        "max_ack_pending": -1,
        "max_waiting": 4096,
        "filter_subject": subject,
        "metadata": metadata,
    }
    request = {"stream_name": stream, "config": configuration}
    try:
        await jetstream.call(bus, f"CONSUMER.DURABLE.CREATE.{stream}.{name}", request)
    except jetstream.RefusedError as error:
        if "no such file" in error.message:
            # If a consumer is made again while it is being deleted, the server can remove the new one's files.
            # It then refuses every update. Its messages are in the stream, so starting afresh loses none.
            with contextlib.suppress(jetstream.RefusedError):
                await jetstream.call(bus, f"CONSUMER.DELETE.{stream}.{name}")
            raise UnavailableError(error.message) from None
        raise _unless_passing(error) from None


def _unless_passing(error: jetstream.RefusedError) -> TaskyardError:
    """A cluster refuses for a while when its nodes are still coming up."""
    passing = any(cause in error.message for cause in ("no suitable peers", "offline", "insufficient resources"))
    return UnavailableError(error.message) if passing else error
