"""Optional agents on a local mesh."""

import json

import psutil
import pytest

from taskyard import SyncClient
from taskyard.testing import ScriptedModel
from tests.mesh import SERVICES, Mesh, ready_url


@pytest.fixture
def machine(tmp_path):
    with Mesh(tmp_path, {"NATS_URL": None, "TASKYARD_EMBEDDINGS": "off"}, nats=False) as mesh:
        yield mesh


def test_up_takes_an_agent_that_it_no_longer_runs_out_of_the_catalog(machine, tmp_path):
    (tmp_path / "knowledge").mkdir()
    command = ["up", "--secure", "--port", "0", *(f"--scale={name}=0" for name in SERVICES if name != "planner")]
    agents = []
    for env in ({"TASKYARD_KNOWLEDGE": str(tmp_path / "knowledge")}, {}):
        up = machine.start_command(*command, env=env)
        with SyncClient(ready_url(up), caller="local", credentials=machine.data / "credentials") as client:
            agents.append({tool["agent"] for tool in client.tools()})
        assert up.terminate() == 0

    assert agents == [{"knowledge-agent"}, set()]
    assert "no longer runs knowledge-agent" in up.log()


def test_run_gives_a_model_its_own_process_and_keeps_its_key_from_the_others(machine):
    keys = {}

    def note_keys(_):
        for child in psutil.Process(run.pid).children():
            if "serve" in (words := child.cmdline()):
                keys[" ".join(words[words.index("serve") + 1 :])] = child.environ().get("TASKYARD_MODEL_API_KEY")
        return {"steps": [], "last": True}

    with ScriptedModel(note_keys, "Hello to you.") as model:
        run = machine.start_command("run", json.dumps({"text": "Say hello", "planner": "model"}), env=model.env)
        assert run.wait(90) == 0, run.log()

    assert "Hello to you." in run.log()
    assert keys.pop("model-agent") == "scripted-key"
    assert list(keys.values()) == [None, None]


def test_run_shows_why_an_optional_agent_cannot_start(machine):
    done = machine.command("run", "What is 6 * 7?", env={"TASKYARD_MODEL": "opnai:gpt"})

    assert (done.returncode, done.stdout) == (2, "")
    assert "taskyard: model-agent could not start" in done.stderr
    assert "Did you mean 'openai'?" in done.stderr
    assert "Traceback" not in done.stderr
