"""Grows a mesh to more partitions. `taskyard.bus.partitions` has the design."""

from typing import Any

from taskyard.bus import jetstream, partitions, streams
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.partitions import Layout
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError

_ANSWER_SECONDS = 1.0


async def grow(bus: Bus, settings: Settings, size: int) -> Layout:
    """Spread new tasks over this many partitions. If it is cut short, the same call completes it."""
    first = await first_journal(bus)
    before = Layout.of(first)
    if before.growing_to not in (0, size):
        problem = f"Growing to {before.growing_to} partitions was cut short."
        raise TaskyardError("conflict", f"{problem} Run `taskyard partitions {before.growing_to}` first.")
    if size == before.size:
        return before
    if size < before.size:
        raise TaskyardError("invalid_input", f"Partitions can only be added, and this mesh has {before.size}.")
    if size > partitions.MOST:
        raise TaskyardError("invalid_input", f"A mesh can have at most {partitions.MOST} partitions.")
    await _require_no_planner(bus)
    # A planner that starts from here on sees this mark and waits. One that started before it is found by asking again.
    await _set_layout(bus, first, before._replace(growing_to=size))
    try:
        await _require_no_planner(bus)
    except TaskyardError:
        await _set_layout(bus, first, before)
        raise
    after = Layout((*before.counts, size))
    # Planners set the queues' limits as they start.
    await streams.create_partitions(bus, settings.model_copy(update={"stream_replicas": first["num_replicas"]}), after)
    # The first journal stream holds the layout, so it is changed last.
    configurations = [streams.journal_configuration(after, partition) for partition in reversed(after.partitions)]
    await streams.create_each(bus, configurations, first["num_replicas"], update=True)
    return after


async def first_journal(bus: Bus) -> dict[str, Any]:
    """The configuration of the stream that holds the layout."""
    try:
        configuration: dict[str, Any] = (await jetstream.call(bus, f"STREAM.INFO.{streams.JOURNAL}"))["config"]
    except jetstream.NoStreamError:
        raise TaskyardError("not_found", f"NATS at {bus.address} holds no mesh. Start its services once.") from None
    return configuration


async def _set_layout(bus: Bus, configuration: dict[str, Any], layout: Layout) -> None:
    await jetstream.call(bus, f"STREAM.UPDATE.{streams.JOURNAL}", configuration | {"metadata": layout.metadata})


async def _require_no_planner(bus: Bus) -> None:
    """Planners never answer a nudge, but NATS says at once if none listens. So a frozen one is found too."""
    try:
        await bus.request(subjects.NUDGE, timeout=_ANSWER_SECONDS)
    except UnavailableError as error:
        if error.no_responders:
            return
    problem = f"A planner is running, or something else listens on {subjects.NUDGE}."
    advice = "Stop the planners and leave NATS up, as `taskyard up --scale planner=0` does. Their tasks will wait."
    raise TaskyardError("conflict", f"{problem} {advice}")
