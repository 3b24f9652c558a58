"""What a Client reads from the program that it runs in, and what it refuses to send."""

import math
import os

import pytest

from taskyard import Client, SyncClient, TaskyardError

URL = "nats://127.0.0.1:1"


@pytest.fixture(autouse=True)
def dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("NATS_", "TASKYARD_"))]:
        monkeypatch.delenv(name)
    return tmp_path / ".env"


@pytest.mark.parametrize("kind", [Client, SyncClient])
@pytest.mark.parametrize("line", ["DEBUG", "DEMO_MODE=staging", "two words", "TASKYARD_LEASE_SECONDS=long", "[app]"])
def test_a_client_reads_only_its_own_settings(dotenv, monkeypatch, kind, line):
    dotenv.write_text(f"{line}\n\nexport taskyard_caller=alice\n{line}\n")
    monkeypatch.setenv("DEMO_MODE", "staging")
    assert kind(URL).caller == kind().caller == "alice"


def test_a_broken_line_of_its_own_is_named_unless_something_else_sets_it(dotenv):
    dotenv.write_text("DEBUG\nNATS_URL\n")
    with pytest.raises(TaskyardError, match="line 2: expected NAME=value"):
        Client()
    assert Client(URL).caller == "local"


def test_a_dotenv_that_is_not_text_matters_only_if_it_might_name_the_mesh(dotenv):
    dotenv.write_bytes(b"\x1f\x8b\x00\x01")
    assert Client(URL).caller == "local"
    with pytest.raises(TaskyardError, match="is not text"):
        Client()


def test_a_token_in_the_address_is_no_caller_s_name():
    assert Client("nats://token@127.0.0.1:1").caller == "local"
    assert Client("nats://alice:password@127.0.0.1:1").caller == "alice"


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
async def test_a_number_that_is_not_finite_is_not_sent_as_null(number):
    client = Client(URL)
    for task in ({"text": "hi", "budget": {"usd": number}}, {"task_id": "a", "steps": [{"input": {"n": (number,)}}]}):
        with pytest.raises(TaskyardError, match="not a finite number"):
            await client.submit(task)
    with pytest.raises(TaskyardError, match="not a finite number"):
        await client.fill_template("refund", {"amount": number})
