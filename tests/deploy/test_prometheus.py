"""The alert rules and the dashboard, against promtool and a real Prometheus that scrapes a working mesh."""

import json
import math
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.mesh import ROOT, Mesh, eventually
from tests.monitoring import MONITORED, address_of, get
from tests.ports import free_port
from tests.probing import PROBE, QUICK, plan, step

pytestmark = pytest.mark.deploy

FILES = ROOT / "deploy" / "helm" / "taskyard" / "files"
CASES = Path(__file__).with_name("alert-cases.yaml")
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((FILES / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def test_promtool_sees_every_alert_fire_and_keep_quiet(tmp_path):
    document = yaml.load(CASES.read_text(), yaml.BaseLoader)  # As text, or the series `0x20` would become 32.
    cases = [case for test in document["tests"] for case in test["alert_rule_test"]]
    for fires in (True, False):
        tested = {case["alertname"] for case in cases if bool(case.get("exp_alerts")) == fires}
        assert tested == {rule["alert"] for rule in RULES}
    # promtool compares every annotation. Each alert must say what to do, and the cases do not repeat those words.
    advice = {rule["alert"]: rule["annotations"]["description"] for rule in RULES}
    for case in cases:
        for alert in case.get("exp_alerts", ()):
            alert["exp_annotations"]["description"] = advice[case["alertname"]]
    whole = tmp_path / CASES.name
    whole.write_text(yaml.safe_dump(document | {"rule_files": [str(FILES / "alerts.yaml")]}))
    done = subprocess.run(["promtool", "test", "rules", whole], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_panel_takes_its_datasource_from_the_variable():
    assert {panel["datasource"]["uid"] for panel in PANELS} == {"${datasource}"}


@pytest.fixture
def watched(tmp_path):
    """A mesh with two planners, and the address of a Prometheus that scrapes it."""
    with Mesh(tmp_path, QUICK | MONITORED | {"TASKYARD_COOL_SECONDS": "0"}, secure=True) as mesh:
        mesh.admit("agent", "probe")
        # The auditor is stopped, and started again at the same address.
        auditor = mesh.serve("auditor", env={"TASKYARD_MONITOR_ADDRESS": f"127.0.0.1:{free_port()}"}, wait=False)
        processes = [*mesh.serve_each("planner", "planner", "router", "scoper", "utility-agent", PROBE), auditor]
        auditor.wait_ready()
        configuration = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FILES / "alerts.yaml")],
            "scrape_configs": [{"job_name": "any", "static_configs": [{"targets": list(map(address_of, processes))}]}],
        }
        (tmp_path / "prometheus.yaml").write_text(json.dumps(configuration))
        address = f"127.0.0.1:{free_port()}"
        command = ["prometheus", "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
        mesh._start("prometheus", command, None, lambda log: "Server is ready" in log).wait_ready()
        yield mesh, address


async def test_every_metric_moves_and_every_dashboard_query_has_data(watched):
    mesh, address = watched

    def values(query):
        query = query.replace("$__rate_interval", "2m").replace("$__range", "1h")
        reply = get(address, "/api/v1/query", query=query).json()
        assert reply["status"] == "success", reply
        numbers = (float(series["value"][1]) for series in reply["data"]["result"])
        return [number for number in numbers if math.isfinite(number)]

    await eventually(lambda: values("sum(taskyard_ready)") == [7], 60)
    async with mesh.client("local") as client:
        assert (await client.ask(plan(step("go", "launch")))).status == "waiting"
        mesh.services["utility-agent"].terminate()
        await client.submit(plan(step("queued", "echo", value=1), budget={"seconds": 600}))
        mesh.services["auditor"].terminate()
        await client.ask(plan(step("unsealed", "read")))
        await eventually(lambda: values("max(taskyard_audit_lag_seconds) > 0 and max(taskyard_audit_backlog) > 0"))
        # Each planner reports the whole backlog, so the dashboard must not add them up.
        await eventually(lambda: values('taskyard_step_backlog{agent="utility-agent"}') == [1, 1])
        await eventually(lambda: values('ALERTS{alertname="TaskyardAgentMissing", agent="utility-agent"}'))
        await eventually(lambda: values('ALERTS{alertname="TaskyardServiceDown", component="auditor"}'))
        address_before = address_of(mesh.services["auditor"])
        mesh.serve("auditor", env={"TASKYARD_MONITOR_ADDRESS": address_before})

        flat = set(QUERIES)

        async def every_query_has_risen():
            await client.ask(plan(step("buy", "buy"), step("flaky", "flaky", until=2)))
            await client.ask(plan(step("denied", "read"), scopes=["calc:eval"]))
            undone = step("paid", "write") | {"for_each": [1], "undo": {"capability": "write"}}
            others = ({"id": "nap", "sleep": 0}, step("no", "read") | {"if": "false"}, {"wait": {"signal": "go"}})
            task_id = await client.submit(plan(undone, *others, step("fails", "flaky", code="no_data")))
            await client.signal(task_id, "go")
            await client.wait(task_id)
            flat.difference_update([query for query in flat if any(values(query))])
            return not flat

        try:
            await eventually(every_query_has_risen, 60)
        finally:
            assert not flat

    await eventually(lambda: values("max(taskyard_audit_lag_seconds)") == [0])
    for title, number in {"Backlog": 1, "Unfinished tasks": 1, "Waiting approvals": 1}.items():
        (query,) = (target["expr"] for panel in PANELS if panel["title"] == title for target in panel["targets"])
        await eventually(lambda query=query, number=number: sum(values(query)) == number)
    rules = get(address, "/api/v1/rules").json()["data"]["groups"][0]["rules"]
    assert [rule["health"] for rule in rules] == ["ok"] * len(RULES)
    named = {name for rule in RULES for name in re.findall(r"taskyard_\w+", rule["expr"])}
    assert [name for name in named if not values(name)] == []
