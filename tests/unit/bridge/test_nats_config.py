"""The entries of `natsTools`, as `taskyard validate` reads them."""

import json

import pytest

from taskyard import TaskyardError
from taskyard_bridge.config.checking import check_file
from taskyard_bridge.config.reading import read_config


@pytest.fixture
def check(tmp_path):
    def checked(entry, name="refund"):
        warnings = []
        (tmp_path / "tools.json").write_text(json.dumps({"natsTools": {name: entry}}))
        return check_file(tmp_path / "tools.json", warnings.append, is_known=False), warnings

    return checked


@pytest.mark.parametrize(
    "entry",
    [
        {"subject": "orders.refund", "description": "Refund.", "input_schema": {"type": "object"}, "idempotent": False},
        {"Subject": "taskyards.größe", "inputSchema": {"properties": {"id": {}}}, "exclusive": "id", "rate": "5/s"},
        {"subject": "a", "exclusive": "id", "secret": "card", "scope": "orders:write", "// why": "A comment"},
        {"subject": "a", "taskyard": {"risk": "LOW"}, "url": "nats://a:4222, tls://b", "user": "u", "password": "p"},
        {"service": "orders", "exclude_tools": ["drop*"], "tools": {"get": {"risk": "low", "allow_empty": True}}},
    ],
)
def test_an_ordinary_entry_is_valid(check, entry):
    summary, warnings = check(entry)

    assert (summary.endswith("with refund"), warnings) == (True, [])


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        *(({"subject": each}, "no wildcard") for each in ("a.*", "a.>", "a b", "a\r\nb", "a..b", ".a", "a" * 1025)),
        *(
            ({"subject": each, "url": "nats://elsewhere"}, "belongs to the mesh")
            for each in ("taskyard.ask.me", "$JS.API.INFO", "$KV.a.b", "$SYS.REQ.X", "_INBOX.a", "_TASKYARD.planner")
        ),
        ({}, "either a subject"),
        ({"subject": "a", "service": "b"}, "either a subject"),
        ({"subject": "a", "idempotant": True}, "Did you mean 'idempotent'"),
        ({"subject": "a", "risk": "none", "token": "${UNSET_HERE}"}, "risk"),
        ({"subject": "a", "input_schema": {"type": "thing"}}, "not a JSON Schema"),
        ({"subject": "a", "input_schema": {}, "inputSchema": {}}, "twice"),
        ({"subject": "a", "input_schema": {"properties": {"id": {}}}, "exclusive": "ids"}, "no input 'ids'"),
        ({"subject": "a", "rate": "fast"}, "is not like"),
        ({"subject": "a", "scope": "orders:*"}, "a scope has"),
        ({"subject": "a", "timeout": 0}, "timeout"),
        ({"subject": "a", "url": "http://a"}, "nats://host"),
        ({"subject": "a", "user": "u"}, "user and password"),
        ({"service": "a.*"}, "only letters"),
        ({"service": "a", "description": "All of it."}, "under tools"),
        ({"service": "a", "tools": {"get": {"rsk": "low"}}}, "Did you mean 'risk'"),
        ("orders.refund", "must be an object"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(check, entry, cause):
    with pytest.raises(TaskyardError, match=f"refund is skipped: .*{cause}"):
        check(entry)


def test_a_name_must_suit_a_capability(check):
    with pytest.raises(TaskyardError, match="only letters"):
        check({"subject": "a"}, "my refund")


def test_a_variable_cannot_bring_in_a_subject_of_the_mesh(check, monkeypatch):
    monkeypatch.setenv("PREFIX", "taskyard")
    with pytest.raises(TaskyardError, match="belongs to the mesh"):
        check({"subject": "${PREFIX}.ask.me"})


@pytest.mark.parametrize("keys", [{"token": "${UNSET_HERE}"}, {"credentials": "no.creds"}, {"url": "${UNSET_HERE:-}"}])
def test_what_only_this_machine_lacks_is_a_warning(check, keys):
    assert check({"subject": "a", **keys})[1][0].startswith("On this machine, refund is skipped")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"natsTools": {"a": {"subject": "a", "input_schema": {"maximum": 0.50}}}}'),
        ("a.yaml", "natsTools: {a: {subject: a, input_schema: {maximum: 0.50}}}"),
        ("a.toml", '[nats_tools.a]\nsubject = "a"\ninput_schema = {maximum = 0.50}'),
    ],
)
def test_the_numbers_of_a_schema_stay_numbers(tmp_path, name, text):
    (tmp_path / name).write_text(text)

    assert read_config(tmp_path / name).entries[0].common.input_schema == {"maximum": 0.5}
