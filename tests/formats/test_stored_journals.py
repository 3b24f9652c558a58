"""A journal in any format that has been released still gives its Result. Never edit these files: add one."""

import json
from pathlib import Path

import msgspec
import pytest

from taskyard import TaskyardError
from taskyard.journal.event import JOURNAL_FORMAT, Event
from taskyard.journal.result import result_of
from taskyard.journal.state import fold
from taskyard.journal.store import restore
from tests.formats.growth import holds


def stored(version):
    document = json.loads((Path(__file__).parent / f"journal-{version}.json").read_text())
    return document["events"], document["result"]


async def replayed(events):
    events = msgspec.json.decode(json.dumps(events), type=list[Event])
    entries = [await restore(None, event, secrets=False) for event in events]
    return json.loads(msgspec.json.encode(result_of(fold(events[0].caller, events[0].subject, entries))))


@pytest.mark.parametrize("version", range(1, JOURNAL_FORMAT + 1))
async def test_a_stored_journal_gives_the_result_that_it_gave_then(version):
    events, result = stored(version)

    assert holds(await replayed(events), result)


async def test_a_new_event_type_is_passed_over_and_a_newer_format_is_refused():
    events, result = stored(JOURNAL_FORMAT)
    novelty = events[1] | {"type": "taskyard.novelty", "data": {"step": 7}}

    assert holds(await replayed([*events[:2], novelty, *events[2:]]), result)
    with pytest.raises(TaskyardError, match="Upgrade Taskyard"):
        await replayed([events[0] | {"format": JOURNAL_FORMAT + 1}])
