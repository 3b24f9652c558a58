"""Three NATS nodes, and three copies of each stream."""

import pytest

from tests.chaos.faults import draw_faults
from tests.chaos.run import run
from tests.chaos.workload import draw_jobs


@pytest.mark.timeout(300)
async def test_a_cluster_that_loses_its_leader_under_load_loses_nothing(tmp_path):
    report = await run(tmp_path, draw_jobs(2, 200), draw_faults(2, 1, ["behead journal"]), nodes=3)

    assert not report.violations, str(report)
    assert "1 with tasks in flight" in report.figures["faults"]
