"""The parts of `make bench` that need no server."""

import asyncio
import random
import statistics
from xml.etree import ElementTree

import pytest

from tests.benchmarks.peers import load, report
from tests.benchmarks.peers.__main__ import parse
from tests.benchmarks.peers.chart import chart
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


def run_of(system, tasks_a_second, alone=(10,), paced=(10, 10, 10)):
    measured = {"tasks_a_second": tasks_a_second, "cpu_ms": 5, "peak_mb": 100}
    measured |= {"one_at_a_time_ms": list(alone), "fixed_rate_ms": list(paced)}
    return {"system": system, "workloads": {"chain": measured}, "kill": {"seconds": 2}}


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


def test_targets_compare_medians_with_the_same_sync_setting():
    runs = [run_of("taskyard-fsync", figure, alone=[19]) for figure in (190, 200, 900)]
    runs += [run_of("taskyard", 300, alone=[12]), run_of("temporal", 25), run_of("dbos", 100), run_of("floor", 1000)]
    summary = report.summarize(runs)
    assert [(each["figure"], each["met"]) for each in report.targets(summary)] == [
        (8, True),
        (2, False),
        (0.3, False),
        (19, True),
        (12, False),
    ]
    assert "| taskyard-fsync | 200 (190-900) " in report.text(summary)


def test_the_chart_draws_each_median_to_scale():
    drawn = ElementTree.fromstring(chart(report.summarize([run_of("taskyard", 300), run_of("dbos", 75)])))
    ours, theirs = (float(drawn.find(f".//*[@class='{side}']").get("width")) for side in ("ours", "theirs"))
    assert ours == 4 * theirs
    assert {"taskyard", "300", "dbos", "75.0"} <= {each.text for each in drawn.iter()}


def test_taskyard_always_runs_and_the_default_is_everything():
    assert parse(["--peers", "DBOS, dbos,"]).systems == ["taskyard-fsync", "taskyard", "dbos"]
    assert (parse([]).systems, parse([]).workloads, parse([]).repeats) == ([*SYSTEMS], [*WORKLOADS, "kill"], 3)
    assert (parse(["--quick"]).workloads, parse(["--quick", "--repeats", "2"]).repeats) == ([*WORKLOADS], 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--peers", "dbos,celery"], "'celery' is not one of taskyard-fsync"),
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
