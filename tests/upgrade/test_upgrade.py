"""Today's code takes over a release's data folder, and its backup, with every task where it was.

The release writes both on a default mesh and on a secure one. To run one of the four, use a filter such as
`make test-upgrade ARGS="-k 2432514-secure-backup"`.
"""

import itertools
import json
import shutil

import httpx
import pytest

from tests.formats.growth import holds
from tests.mesh import eventually_sync, exported_url
from tests.upgrade.history import FINISHED, LINES, NOTE, PASSWORD, TOKEN, write_history
from tests.upgrade.installation import CALLER, OPERATOR, Installation
from tests.upgrade.releases import RELEASES

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def histories():
    return {}


@pytest.fixture(
    scope="module",
    params=list(itertools.product(RELEASES, ["default", "secure"], ["folder", "backup"])),
    ids=lambda case: "-".join([case[0].name, *case[1:]]),
)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def history(case, histories, tmp_path_factory):
    """Written once, for both the data folder's tests and the backup's."""
    release, mode, _ = case
    assert release.nats_server.exists(), "Tests download nothing. Run `make test-upgrade`."
    if (release, mode) not in histories:
        histories[release, mode] = write_history(tmp_path_factory.mktemp("release"), release, secure=mode == "secure")
    return histories[release, mode]


@pytest.fixture(scope="module")
def upgraded(case, history, tmp_path_factory):
    """A running mesh of today's code. Its tests share it, and each keeps to tasks of its own."""
    *_, source = case
    folder = tmp_path_factory.mktemp(source)
    shutil.copytree(history.bank, folder / "bank")
    (folder / "bank" / "upgraded").touch()
    with Installation(folder, history.data if source == "folder" else folder / "data", secure=history.secure) as new:
        if source == "backup":
            restore(new, history)
        new.up_in_full()
        new.serve_bank()
        yield new


def restore(new, history):
    """As the runbook says. A backup leaves credentials to the deployment."""
    shutil.copy2(history.data / "api-keys.json", new.data)
    if history.secure:
        shutil.copytree(history.data / "credentials", new.data / "credentials")
    up = new.up("--scale", "planner=0", "--scale", "auditor=0")
    new.do("restore", history.backup)
    assert up.terminate() == 0, up.log()


def outputs(result):
    assert result["status"] == "completed", result
    return {name: step["output"] for name, step in result["results"].items()}


def times_done(new, *marks):
    return [len(new.ledger(mark)) for mark in marks]


def test_a_finished_task_has_its_result_with_the_secret_and_the_large_value(history, upgraded):
    for task_id in FINISHED:
        assert holds(upgraded.ask("status", task_id), history.results[task_id]), task_id
    paid = outputs(upgraded.ask("status", "paid"))
    assert paid["login"] == {"token": TOKEN}
    assert paid["statement"]["text"].count("\n") == LINES


def test_a_task_that_is_sent_again_runs_nothing(history, upgraded):
    assert holds(upgraded.run(FINISHED["paid"] | {"task_id": "paid"}), history.results["paid"])
    assert times_done(upgraded, "paid") == [1]


def test_a_parked_task_is_approved_and_reads_the_secret_and_the_large_value(history, upgraded):
    assert holds(upgraded.ask("status", "parked")["approvals"], history.results["parked"]["approvals"])
    assert times_done(upgraded, "parked/wire") == [0]

    upgraded.approve("parked", "wire")

    done = outputs(upgraded.final("parked"))
    assert done["wire"]["after"] == "parked/first"
    assert done["token"] == {"length": len(TOKEN), "masked": False}
    assert done["last"] == {"line": f"line {LINES - 1}", "length": len(done["statement"]["text"])}
    assert times_done(upgraded, "parked/first", "parked/wire") == [1, 1]


def test_a_running_task_goes_on_from_its_step_under_the_same_key(upgraded):
    assert outputs(upgraded.final("running"))["second"]["after"] == "running/first"
    assert times_done(upgraded, "running/first", "running/second") == [1, 1]
    before, *after = upgraded.ledger("running", "began")
    assert set(after) == {before}


def test_a_flow_that_is_parked_inside_ctx_run_keeps_its_sub_tasks(history, upgraded):
    parent = upgraded.until("parked-in-a-flow", lambda result: result["status"] != "running")
    assert [approval["task_id"] for approval in parent["approvals"]] == [history.flow_child], parent
    marks = ["parked-in-a-flow/pay", "parked-in-a-flow/wire"]
    assert times_done(upgraded, *marks) == [1, 0]

    upgraded.approve(history.flow_child, "only")

    assert outputs(upgraded.final("parked-in-a-flow")) == {"flow": {"paid": marks}}
    assert times_done(upgraded, *marks) == [1, 1]


def test_a_retry_reuses_the_steps_that_succeeded(upgraded):
    assert outputs(upgraded.ask("retry", "failed"))["second"]["after"] == "failed/first"
    upgraded.ask("retry", "failed")

    assert times_done(upgraded, "failed/first", "failed/second") == [1, 1]


def test_a_retry_reuses_a_flow_s_sub_task(upgraded):
    assert outputs(upgraded.ask("retry", "failed-in-a-flow")) == {"flow": {"paid": ["failed-in-a-flow/pay"]}}
    assert times_done(upgraded, "failed-in-a-flow/pay") == [1]


@pytest.mark.parametrize(("task_id", "code"), [("raised", "unavailable"), ("cut-off", "outcome_unknown")])
def test_a_payment_in_doubt_is_repeated_only_by_force_and_under_its_key(upgraded, task_id, code):
    assert upgraded.final(task_id)["results"]["pay"]["error"]["code"] == code
    refused = upgraded.ask("retry", task_id)
    assert (refused["status"], times_done(upgraded, task_id)) == ("rejected", [1]), refused

    assert upgraded.ask("retry", task_id, "--force")["status"] == "completed"

    first, second = upgraded.ledger(task_id)
    assert first == second


def test_the_template_runs(upgraded):
    assert outputs(upgraded.ask("template", "run", "rent", "month=May"))["pay"]["paid"] == "rent/May"


def test_the_note_is_there(upgraded):
    listed = outputs(upgraded.run({"steps": [{"id": "all", "capability": "memory-list"}]}))

    assert [note["text"] for note in listed["all"]["notes"]] == [NOTE]


def test_the_thread_takes_a_follow_up(upgraded):
    followed = upgraded.ask("run", "--thread", "accounts", "and checking?")

    assert list(outputs(followed).values()) == [{"account": "checking"}]


def test_the_api_key_opens_the_gateway_which_lists_the_old_tasks(history, upgraded):
    with httpx.Client(base_url=upgraded.gateway_url, trust_env=False, timeout=30) as http:
        assert http.get("/me").status_code == 401
        assert http.get("/me", headers={"X-API-Key": history.api_key}).json()["caller"] == CALLER
        listed = http.get("/job", headers={"X-API-Key": history.api_key}).json()["tasks"]

    assert set(history.results) <= {task["task_id"] for task in listed}


def test_the_old_tasks_have_titles_and_are_found_by_words_capability_and_parent(history, upgraded):
    def found(*filters):
        return {task["task_id"]: task for task in upgraded.ask("list", *filters)["tasks"]}

    assert found("SAVINGS", "balance")["thread"]["title"] == "What is my savings balance?"
    assert found("--capability", "log-in", "--status", "completed")["paid"]["title"] == "pay, log-in, statement"
    assert found("failed", "--status", "partial")["failed"]["error"] == history.results["failed"]["error"]
    assert found("--parent", "parked-in-a-flow")[history.flow_child]["parent"] == "parked-in-a-flow"
    assert found(PASSWORD) == found(TOKEN) == {}


def test_the_release_s_own_agent_and_command_work_with_today_s_mesh(history, upgraded):
    if history.secure:
        upgraded.do("agent", "add", "text-agent")
    with Installation(upgraded.folder / "old", upgraded.data, secure=history.secure, release=history.release) as old:
        old.env["NATS_URL"] = exported_url(upgraded.up_process)
        old.start_command("serve", history.release.source / "examples" / "agent.py").wait_for_log("serving text-agent")

        counted = old.run({"steps": [{"id": "count", "capability": "count-words", "input": {"text": "one two"}}]})

    assert outputs(counted) == {"count": {"words": 2}}


def test_the_audit_goes_on_from_where_it_was_and_verifies_with_the_old_key(history, upgraded):
    outputs(upgraded.run({"task_id": "last", "steps": [{"capability": "log-in", "input": {"password": PASSWORD}}]}))
    eventually_sync(lambda: upgraded.audit("--task", "last", "--type", "finish"), 60)

    audit = upgraded.audit()

    upgraded.do("audit", "verify", "--data", upgraded.data, "--key", history.audit_key)
    assert [event["audithash"] for event in audit[: len(history.audit)]] == [
        event["audithash"] for event in history.audit
    ]
    assert len({event["id"] for event in audit}) == len(audit)
    assert [secret for secret in (PASSWORD, TOKEN) if secret in json.dumps(audit)] == []


def test_doctor_is_content(upgraded):
    upgraded.do("doctor")


def test_the_release_s_tasks_are_erased_and_its_chain_still_verifies(history, upgraded):
    """It comes last, since it takes tasks that the others read."""
    forgot = upgraded.run({"steps": [{"id": "all", "capability": "forget", "input": {"everything": True}}]})
    erasure = upgraded.ask("erase", "paid", "--owner", CALLER, "--yes", caller=OPERATOR)

    assert (outputs(forgot), forgot["warnings"], erasure["status"]) == ({"all": {"erased": 1}}, [], "erased")
    assert upgraded.ask("status", "note")["erased"]["by"] == CALLER
    assert upgraded.run(FINISHED["paid"] | {"task_id": "paid"})["error"]["code"] == "conflict"
    assert times_done(upgraded, "paid") == [1]
    assert [path for path in upgraded.data.glob("audit.db*") if NOTE.encode() in path.read_bytes()] == []
    upgraded.do("audit", "verify", "--data", upgraded.data, "--key", history.audit_key)
    exported = upgraded.do("audit", "export", "--data", upgraded.data)
    upgraded.do("audit", "verify", "-", "--key", history.audit_key, input=exported)
