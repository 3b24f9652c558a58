"""An entry's credentials go to its own server, and to no other."""

import pytest

from taskyard import TaskyardError
from taskyard_bridge.auth import Credentials, RefusedError
from taskyard_bridge.config.entries import Entry
from tests.replay import Replay
from tests.unit.bridge.remotes import stdio

KEYS = {"headers": {"X-Key": "made-up-key"}, "taskyard": {"auth": {"token": "made-up-token"}}}


@pytest.mark.parametrize("kind", ["http", "sse", "a2a", "issuer"])
async def test_credentials_do_not_follow_a_redirect_to_another_server(bridge, kind):
    with Replay() as own, Replay() as other:
        own.on("/moved.json", status=307, headers={"Location": f"{other.url}/moved.json"})
        entry = {"url": f"{own.url}/moved.json", **KEYS}
        if kind == "issuer":
            entry["taskyard"] = {"auth": {"tokenUrl": entry["url"], "clientId": "a", "clientSecret": "made-up-secret"}}
        named = (
            {"agents": {"far": entry}} if kind == "a2a" else {"far": entry | {"type": kind.replace("issuer", "http")}}
        )

        with pytest.raises(TaskyardError, match="far is not connected"):
            async with bridge(**named):
                pass

    assert own.asked("/moved.json")
    assert other.requests == []


async def test_an_entrys_client_asks_no_other_server():
    with Replay() as own, Replay() as other:
        entry = Entry.model_validate({"name": "far", "protocol": "mcp", "url": own.url, **KEYS})
        async with Credentials(entry).client() as http:
            await http.get(own.url)
            with pytest.raises(RefusedError, match="another host, port or scheme"):
                await http.get(other.url)

    assert (own.requests[0].headers["x-key"], other.requests) == ("made-up-key", [])


async def test_a_key_that_a_server_repeats_is_masked_in_its_output_and_a_setting_is_not(bridge):
    given = {"CRM_API_KEY": "made-up-key-1234", "DATABASE": "db://app:made-up-password@db", "TZ": "America/New_York"}

    async with bridge(a=stdio(given)) as opened:
        env = (await opened.call("a-about"))["env"]

    assert [env[name] for name in given] == ["[secret]", "db://app:[secret]@db", "America/New_York"]
