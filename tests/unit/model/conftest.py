import os
import re
import threading
from http.server import ThreadingHTTPServer

import pytest

from taskyard.agent.context import Context
from taskyard.testing import ScriptedModel
from taskyard_model.agent import build
from tests.unit.model.wire import Handler

OUTSIDE = re.compile(
    r"(TASKYARD|OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|GROQ|OPENROUTER|DEEPSEEK|OLLAMA)_|.*_PROXY\Z", re.IGNORECASE
)


@pytest.fixture
def configure(monkeypatch, tmp_path):
    """Builds model-agent from these variables, and from none of the developer's own."""
    monkeypatch.chdir(tmp_path)
    for name in filter(OUTSIDE.match, list(os.environ)):
        monkeypatch.delenv(name)

    def configured(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return build()

    return configured


@pytest.fixture
def model():
    with ScriptedModel() as running:
        yield running


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.seen, running.status, running.url = [], 200, f"http://127.0.0.1:{running.server_port}"
        running.says = running.raw = None
        threading.Thread(target=running.serve_forever, args=(0.005,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def charges(monkeypatch):
    made = []
    monkeypatch.setattr(Context, "charge", lambda _, usd=0.0, tokens=0: made.append((usd, tokens)))
    return made
