"""The libraries for models and for other agents' protocols load only where they are used."""

import json
import subprocess
import sys

PROGRAM = """
import importlib, json, pkgutil, sys
from importlib import metadata

def loaded():
    heavy = "pydantic_ai genai_prices openai anthropic google.genai groq azure.identity mcp a2a".split()
    return [name for name in heavy if name in sys.modules]

entries = {entry.name: entry for entry in metadata.entry_points(group="taskyard.services")}
others = {entry.module.partition(".")[0] for entry in entries.values()}
others -= {"taskyard_model", "taskyard_bridge", "taskyard_gateway"}
for package in ["taskyard", "taskyard_cli", *others]:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if not any(part in module.name for part in ("__main__", ".migrations", "taskyard.integrations.")):
            importlib.import_module(module.name)
before = loaded()
entries["model-agent"].load()()
print(json.dumps([len(others), before, loaded()]))
"""
GATEWAY = """
import sys, taskyard_gateway.app
assert not {"pydantic_ai", "genai_prices", "openai"} & sys.modules.keys()
"""


def test_no_other_service_loads_them_and_model_agent_loads_one_sdk(tmp_path):
    env = {"TASKYARD_MODEL": "groq:some-model", "GROQ_API_KEY": "unused"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    services, elsewhere, in_model_agent = json.loads(done.stdout)
    assert services >= 8
    assert (elsewhere, in_model_agent) == ([], ["pydantic_ai", "genai_prices", "groq"])


def test_the_gateway_loads_no_library_for_models(tmp_path):
    assert subprocess.run([sys.executable, "-c", GATEWAY], cwd=tmp_path).returncode == 0
