"""The parts of `make bench` that need no server."""

import asyncio
import contextlib
import random
import statistics
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from tests.benchmarks.peers import counts, load, report
from tests.benchmarks.peers.__main__ import parse, turns
from tests.benchmarks.peers.chart import chart
from tests.benchmarks.peers.stage import BenchError, Stage
from tests.benchmarks.peers.systems import SYSTEMS
from tests.benchmarks.peers.work import WORKLOADS


class Bunches:
    """Ends every task that it holds once in two seconds, on a clock of its own."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        self.held = 0
        self._tick = None
        monkeypatch.setattr(load, "monotonic", lambda: self.now)

    async def run(self, work, task_id):
        if self._tick is None:
            self._tick = asyncio.create_task(self._advance())
        self.held += 1
        await self._tick
        return work.values(task_id)

    async def _advance(self):
        for _ in range(3):
            await asyncio.sleep(0)
        self.now, self._tick = self.now + 2, None


def run_of(system, tasks_a_second, alone=(10,), paced=(10, 10, 10), disk="normal"):
    measured = {"tasks_a_second": tasks_a_second, "cpu_ms": 5, "peak_mb": 100}
    measured |= {"one_at_a_time_ms": list(alone), "fixed_rate_ms": list(paced)}
    return {"system": system, "disk": disk, "workloads": {"chain": measured}, "kill": {"seconds": 2}}


@pytest.mark.parametrize("seed", range(20))
def test_throughput_does_not_depend_on_where_the_window_falls(seed):
    draw = random.Random(seed)
    spans = [(2.0 * turn, 2.0 * turn + 2) for turn in range(10) for _ in range(64)]
    start = draw.uniform(0, 10)
    assert load.tasks_a_second(spans, start, start + draw.uniform(0.1, 10)) == pytest.approx(32)


@pytest.mark.parametrize("seconds", [0.5, 3, 7])
async def test_a_closed_loop_measures_a_system_that_is_slower_than_its_window(monkeypatch, seconds):
    system = Bunches(monkeypatch)
    measured = await load.Load(system).closed_loop("chain", seconds)
    assert measured == {"tasks": system.held, "tasks_a_second": pytest.approx(32)}


async def test_an_open_loop_counts_the_time_that_a_task_was_held_back(monkeypatch):
    system = Bunches(monkeypatch)
    latencies = await load.Load(system).open_loop("one", 0.3)
    # The first task stalls the clock past the time at which the others were due.
    assert len(latencies) == 3
    assert latencies[0] == 2
    assert statistics.mean(latencies[1:]) > 3


@pytest.mark.parametrize("spoil", [lambda values: values[:-1], lambda values: values[::-1], lambda _: None])
async def test_a_wrong_result_stops_the_run(spoil):
    class Wrong:
        async def run(self, work, task_id):
            return spoil(work.values(task_id))

    with pytest.raises(ValueError, match="wrong result"):
        await load.Load(Wrong()).one_at_a_time("fan-out", 1)


def test_percentiles_are_by_nearest_rank():
    values = random.Random(1).sample(range(1, 201), 200)
    assert (report.percentile(values, 0.5), report.percentile(values, 0.99)) == (100, 198)
    assert report.percentile([3, 9, 4], 0.99) == 9


@pytest.mark.parametrize(
    ("tasks_a_second", "paced", "marked"),
    [(100, [20] * 30, False), (100, [20] * 29 + [900], False), (100, range(20, 920, 30), True), (2, [20] * 30, True)],
)
def test_a_system_that_falls_behind_is_marked(tasks_a_second, paced, marked):
    assert ("dbos *" in report.text(report.summarize([run_of("dbos", tasks_a_second, paced=paced)]))) == marked


def test_targets_compare_medians():
    runs = [run_of("taskyard-fsync", figure, alone=[11]) for figure in (270, 280, 900)]
    runs += [run_of("taskyard-steps", 300), run_of("restate-steps", 500), run_of("restate-calls", 200)]
    runs += [run_of("dbos", 100), run_of("last-release", 250, alone=[10])]
    runs += [run_of("taskyard-fsync", 200, disk="traced"), run_of("taskyard-fsync", 150, disk="slow")]
    summary = report.summarize(runs)
    assert [(each["figure"], each["met"]) for each in report.targets(summary)] == [
        (1.4, True),
        (2.8, False),
        (75, True),
        (1.1, False),
        (2, True),
        (0.6, False),
    ]
    assert "| taskyard-fsync | 280 (270-900) " in report.text(summary)


def test_a_partitioned_mesh_has_the_same_targets():
    name = parse(["--peers", "taskyard-partitioned:partitions=8"]).systems[1]
    found = report.targets(report.summarize([run_of("taskyard-fsync", 200), run_of(name, 400), run_of("dbos", 100)]))
    ratios = {each["target"].split(": ")[0]: each["figure"] for each in found if "dbos" in each["target"]}
    assert ratios == {"taskyard-fsync": 2, name: 4}


def test_a_target_is_left_out_if_its_systems_did_not_run():
    assert [each["figure"] for each in report.targets(report.summarize([run_of("taskyard-fsync", 200)]))] == [2]


def test_each_slow_turn_follows_the_traced_turn_that_it_is_compared_with():
    speeds = {"normal": 400, "traced": 200, "slow": 50}
    planned = turns(parse(["--peers", "dbos"]))
    runs = [run_of(name, speeds[disk] + 50 * (name == "dbos"), disk=disk) for name, disk, _ in planned]
    kept = {name: row["kept"]["median"] for name, row in report.summarize(runs)[report.SLOW].items()}
    assert kept == {"taskyard-fsync": 25, "dbos": 40}


def test_a_message_counts_once_however_it_travels():
    trace = [
        "<<- [PUB taskyard.scope.steps _TASKYARD.planner.1 20]",
        "->> [MSG taskyard.scope.steps 4 _TASKYARD.planner.1 20]",
        "<<- [PUB _TASKYARD.planner.1 30]",
        "->> [MSG _TASKYARD.planner.1 2 30]",
        "<<- [HPUB taskyard.journal.bench.t _TASKYARD.planner.2 50 90]",
        '<<- MSG_PAYLOAD: ["an append"]',
        "->> [MSG _TASKYARD.planner.2 2 40]",
        "->> [HMSG taskyard.journal.bench.t 7 $JS.ACK.TASKYARD_JOURNAL_12.auditor.1.1.1.1.0 50 90]",
        "<<- [PUB $JS.ACK.TASKYARD_JOURNAL_12.auditor.1.1.1.1.0 0]",
    ]
    assert counts.count_messages(f"[9] [TRC] 127.0.0.1:5 - cid:6 - {line}" for line in trace) == {
        "taskyard.scope": 1,
        "reply": 1,
        "taskyard.journal": 1,
        "taskyard.journal, confirmed": 1,
        "delivered from TASKYARD_JOURNAL_N": 1,
        "acknowledged to TASKYARD_JOURNAL_N": 1,
    }


def test_a_sync_counts_once_though_another_interrupts_its_line():
    trace = [
        "7 fsync(9</data/nats/streams/TASKYARD_TASKS/msgs/1.blk> <unfinished ...>",
        "8 fdatasync(5</data/audit.db-wal>) = 0",
        "7 <... fsync resumed>) = 0",
        "7 fsync(9</data/nats/streams/TASKYARD_TASKS/msgs/2.blk>) = 0",
    ]
    assert counts.count_syncs(trace) == {"TASKYARD_TASKS/msgs/N.blk": 2, "audit.db-wal": 1}


@pytest.mark.parametrize(
    ("host", "allowed"),
    [("127.0.0.1", True), ("::1", True), ("::ffff:127.0.0.1", True), ("0.0.0.0", False), ("::", False)],
)
def test_a_socket_that_is_not_on_loopback_stops_the_run(monkeypatch, host, allowed):
    listener = SimpleNamespace(laddr=(host, 9070), raddr=())
    process = SimpleNamespace(name=lambda: "restate-server", net_connections=lambda _: [listener])
    monkeypatch.setattr(Stage, "processes", lambda _: [process])
    with contextlib.nullcontext() if allowed else pytest.raises(BenchError, match="restate-server has a socket at"):
        Stage().check_loopback()


def test_the_chart_draws_each_median_to_scale():
    drawn = ElementTree.fromstring(chart(report.summarize([run_of("taskyard", 300), run_of("dbos", 75)])))
    ours, theirs = (float(drawn.find(f".//*[@class='{side}']").get("width")) for side in ("ours", "theirs"))
    assert ours == 4 * theirs
    assert {"taskyard", "300", "dbos", "75.0"} <= {each.text for each in drawn.iter()}


def test_taskyard_always_runs_and_the_default_is_everything():
    assert parse(["--peers", "DBOS, dbos,"]).systems == ["taskyard-fsync", "dbos"]
    assert parse(["--peers", "floor:batch=8,floor"]).systems == ["taskyard-fsync", "floor", "floor:batch=8"]
    assert (parse([]).systems, parse([]).workloads, parse([]).repeats) == ([*SYSTEMS], [*WORKLOADS, "kill"], 3)
    assert (parse(["--quick"]).workloads, parse(["--quick", "--repeats", "2"]).repeats) == ([*WORKLOADS], 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--peers", "dbos,celery"], "'celery' is not one of taskyard-fsync"),
        (["--peers", "dbos:batch=8"], "'dbos:batch=8' is not one of"),
        (["--peers", "floor:journals=0"], "'journals=0' is not NAME=NUMBER"),
        (["--peers", "floor:shards=2"], "for one of journals, queues, batch, remove"),
        (["--disks", "fast"], "'fast' is not one of normal, slow"),
        (["--workloads", "chains"], "'chains' is not one of one, chain"),
        (["--workloads", ","], "',' is not one of"),
        (["--repeats", "0"], "0 is not above 0"),
        (["--scale", "nan"], "nan is not above 0"),
    ],
)
def test_a_bad_option_is_named(arguments, cause, capsys):
    with pytest.raises(SystemExit):
        parse(arguments)
    assert cause in capsys.readouterr().err
