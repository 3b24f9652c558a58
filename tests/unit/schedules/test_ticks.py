"""When schedules tick, and what their records make of that."""

import itertools
import random
from datetime import datetime

import pytest

from taskyard import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.schedules import ScheduleSpec
from taskyard_planner.schedules.record import Job, Record
from taskyard_planner.schedules.ticking import decide_ticks
from taskyard_planner.schedules.timing import next_tick, read_timing

SPRING, AUTUMN = "2027-03-13T12:00-05:00", "2027-11-06T12:00-04:00"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def record_of(start, **spec):
    timing = read_timing(ScheduleSpec(**spec), start)
    return Record(owner="me", name="job", timing=timing, job=Job(), overlap="skip", handled=start)


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", SPRING, ["14 03:00-0400", "15 02:30-0400"]),
        ("0,30 2,3 * * *", SPRING, ["14 03:00-0400", "14 03:30-0400", "15 02:00-0400"]),
        ("30 1 * * *", AUTUMN, ["07 01:30-0400", "08 01:30-0500"]),
        ("30 1 * * *", "2027-11-07T01:10-05:00", ["08 01:30-0500"]),
        ("@hourly", "2027-11-07T00:30-04:00", ["07 01:00-0400", "07 01:00-0500", "07 02:00-0500"]),
        (" 0  7 * * mon-fri", AUTUMN, ["08 07:00-0500", "09 07:00-0500"]),
    ],
)
def test_a_clock_change_neither_loses_nor_repeats_a_time_of_day(cron, start, expected):
    timing = record_of(at(start), cron=cron, zone="america/new_york").timing

    ticks = itertools.islice(timing.ticks(at(start)), len(expected))

    assert [f"{timing.local(tick):%d %H:%M%z}" for tick in ticks] == expected


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("America/New_York", SPRING),
        ("America/New_York", AUTUMN),
        ("Australia/Lord_Howe", "2027-04-03T00:00Z"),
        ("Australia/Lord_Howe", "2027-10-02T00:00Z"),
        ("America/Santiago", "2027-04-03T12:00Z"),
        ("America/Santiago", "2027-09-04T12:00Z"),
    ],
)
@pytest.mark.parametrize("cron", ["*/20 * * * *", "15,45 0-3,23 * * *", "*/30 0-2 * * *", "10 */2 * * *"])
async def test_however_planners_come_and_go_each_tick_is_one_run_or_one_skip(zone, start, cron):
    rng, moment = random.Random(f"{zone} {start} {cron}"), at(start)
    record, runs = record_of(moment, cron=cron, zone=zone), set()
    while moment < at(start) + 86400:
        moment += rng.choice([1, 600, 1700.5, 1800, 5000])
        record.paused = rng.random() < 0.1
        await decide_ticks(record, moment)
        await decide_ticks(record, moment - rng.choice([0, 3600]))  # Another planner's clock may be behind.
        for run in record.unqueued:
            record.choose_copy(run, "copy")
            runs.add(run.at)
        for run in record.unfinished:
            run.status = rng.choice([None, "completed"])

    ticks = list(itertools.takewhile(moment.__ge__, record.timing.ticks(at(start))))
    skipped = [[tick for tick in ticks if skip.first <= tick <= skip.last] for skip in record.skips]
    assert sorted([*runs, *itertools.chain(*skipped)]) == ticks
    assert [len(each) for each in skipped] == [skip.count for skip in record.skips]
    assert sum(record.totals.values()) == len(ticks)


async def test_a_record_stays_small():
    record = record_of(0.0, every=1)
    for moment in range(3, 3000, 3):
        await decide_ticks(record, moment)
        record.choose_copy(record.runs[-1], "copy")
        record.runs[-1].status = "completed"
    await decide_ticks(record, 20_000)

    assert (record.skips[-1].count, record.totals) == (17_002, {"missed": 19_000, "ran": 999})
    assert len(encode(record)) < 12_000


async def test_a_run_that_was_never_queued_gives_way_to_the_latest_tick():
    record = record_of(0.0, every=60)
    await decide_ticks(record, 60)

    await decide_ticks(record, 200)

    assert ([run.at for run in record.runs], [(skip.reason, skip.count) for skip in record.skips]) == (
        [180],
        [("missed", 2)],
    )


async def test_no_tick_up_to_a_restore_runs():
    record = record_of(0.0, every=60)
    await decide_ticks(record, 60)
    record.restored_at = 200

    await decide_ticks(record, 210)
    assert (record.runs, record.totals) == ([], {"restored": 3})

    await decide_ticks(record, 300)
    assert ([run.at for run in record.runs], record.totals) == ([300], {"restored": 3, "missed": 1})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"cron": "0 7 * *"}, "needs 5 fields, and has 4"),
        ({"cron": "0 0 7 * * *"}, "needs 5 fields, and has 6"),
        ({"cron": "0 24 * * *"}, "bad hour"),
        ({"cron": "*/90 * * * *"}, "cannot go in steps of 90"),
        ({"cron": "0 1,0-23/36 * * *"}, "cannot go in steps of 36"),
        ({"cron": "0 0 * * MON/14"}, "cannot go in steps of 14"),
        ({"cron": "0 0 32 * *"}, "bad day-of-month"),
        ({"cron": "0 0 * * 1#2/2"}, "bad day-of-week"),
        ({"cron": "0 0 31 4,6 *"}, "never fires"),
        ({"cron": "0 0 */31 2 MON#5"}, "never fires"),
        ({"cron": "@daily", "zone": "Europe/Lodnon"}, "Did you mean 'Europe/London'"),
        ({"cron": "@daily", "zone": "Tokyo"}, "Did you mean 'Asia/Tokyo'"),
        ({"cron": "@daily", "zone": "EST"}, "names no place's time zone"),
        ({"cron": "@daily", "zone": ""}, "names no place's time zone"),
        ({"cron": "@daily", "every": 60}, "has both"),
        ({"every": 60, "zone": "Asia/Tokyo"}, "an interval has none"),
        *(({"every": every}, "whole number of seconds") for every in (0, -5, 1.5, 1e300)),
    ],
)
def test_bad_times_are_refused(spec, cause):
    with pytest.raises(TaskyardError, match=cause):
        read_timing(ScheduleSpec(**spec), at(SPRING))


def test_a_rare_date_is_found():
    timing = record_of(at(SPRING), cron="0 0 29 2 *").timing

    assert next_tick(timing, at(SPRING)) == at("2028-02-29T00:00Z")
