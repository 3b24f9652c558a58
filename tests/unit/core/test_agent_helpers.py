"""The helpers in `taskyard.providers` take what a newcomer would pass them."""

import contextlib
import contextvars
import io
from types import SimpleNamespace

import pytest

from taskyard import Store, ToolError
from taskyard.providers import mask, read_csv, read_text, span
from taskyard.telemetry import logs, tracing

TABLE = 'sep=;\r\nA;"two\r\nlines"\r\nB;3\r\n'


def test_a_span_holds_no_secret_of_the_step_or_the_environment(monkeypatch):
    recorded = []

    @contextlib.contextmanager
    def record(name, kind, parent, details):
        try:
            yield parent
        finally:
            recorded.append((name, details.attributes, details.error.message))

    def step():
        tracing.exporter.set(SimpleNamespace(span=record))
        tracing.current.set(tracing.parse_trace(f"00-{'1' * 32}-{'2' * 16}-01"))
        logs.hide(["hunter22"])
        with span("GET hunter22", {"given": "pw=hunter22"}) as attributes:
            attributes["added"] = ("key-12345678",)
            raise ToolError("tool_failed", "Neither hunter22 nor key-12345678 worked.")

    monkeypatch.setenv("ACME_KEY", "key-12345678")
    with pytest.raises(ToolError):
        contextvars.copy_context().run(step)

    assert recorded == [
        ("GET [secret]", {"given": "pw=[secret]", "added": ["[secret]"]}, "Neither [secret] nor [secret] worked.")
    ]


@pytest.mark.parametrize("secrets", ["hunter22", ["hunter22"]])
def test_mask_takes_one_secret_or_several_and_passes_over_nothing(secrets):
    assert mask({"a": ("token hunter22",)}, secrets) == {"a": ["token [secret]"]}
    with pytest.raises(TypeError):
        mask(b"hunter22", secrets)


@pytest.mark.parametrize("given", [TABLE, TABLE.splitlines(), io.StringIO(TABLE, newline="")])
def test_a_table_is_read_alike_from_a_text_its_lines_or_a_file(given):
    assert [row.cells for row in read_csv(given, ";")] == [["A", "two\nlines"], ["B", "3"]]


def test_a_path_may_be_text(tmp_path):
    (tmp_path / "a.txt").write_text("one")

    assert read_text(str(tmp_path / "a.txt")) == "one"


def test_a_store_refuses_a_default_that_it_could_not_read_back():
    with pytest.raises(ValueError, match="cannot keep"):
        Store(float, float("nan"))
