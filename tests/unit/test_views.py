import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from taskyard.contract.manifest import View
from taskyard_planner.answers.markdown import escape, render
from taskyard_planner.answers.placeholders import MAX_CHARS

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_~[]()<>!#|&;:-+=.1a \n", "http://a.b", "&amp;", "<b>", "---", "1. ", "```"]
HOSTILE = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | HOSTILE,
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "rows"]) | HOSTILE, inner, max_size=4)
    ),
    max_leaves=10,
)
TEMPLATES = st.lists(st.sampled_from(["{a}", "{a:price}", "{a:large}", "{a:d}", "{", "}", *PIECES]), max_size=4).map(
    "".join
)
LINKS = View(rows="rows", link={"title": "{title}", "url": "{url}", "note": "{note}"})


def inline_tokens(markdown):
    return [child for token in MARKDOWN.parse(markdown) for child in token.children or ()]


@pytest.mark.parametrize(
    "text",
    [
        "BRK-B",
        "231.40",
        "-5 °C",
        "Python (programming language)",
        "2 * 3 ** 4",
        "snake_case",
        "AT&T",
        "a < b > c",
        "C#",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert escape(text) == text


@given(HOSTILE)
def test_escaped_text_reads_back_as_itself(text):
    line = " ".join(text.split())
    blocks = [token.type for token in MARKDOWN.parse(escape(text))]
    assert blocks == (["paragraph_open", "inline", "paragraph_close"] if line else [])
    tokens = inline_tokens(escape(text))
    assert {token.type for token in tokens} <= {"text"}
    assert "".join(token.content for token in tokens) == line


def test_controls_and_bare_addresses_do_nothing():
    assert escape("a\x1b[2J\u202e\x9b\ud800b\r\nc") == "a\\[2Jb c"
    assert escape("https://a.example www.a.example") == "https\\://a.example www\\.a.example"


def test_a_sentence_with_a_missing_value_is_left_out():
    view = View(text=["{a:,.2f} {{units}}.", "Not {b}.", "Nor {c}.", "But {d}."])
    assert render(view, {"a": 1234.5, "b": None, "d": 0}) == "1,234.50 {units}. But 0."


@pytest.mark.parametrize(
    ("form", "value", "shown"),
    [
        ("price", 231.4, "231.40"),
        ("price", 3.088, "3.088"),
        ("price", 65432, "65,432.00"),
        ("price", 0.00001234, "0.00001234"),
        ("price", 252.2258, "252.23"),
        ("price", 12.345, "12.345"),
        ("money", 55.555, "55.56"),
        ("money", -1234.5, "-1,234.50"),
        ("money", 0.0065, "0.0065"),
        ("money", 1e40, "1e+40"),
        ("rate", 152.345, "152.345"),
        ("time", "2025-10-29T16:00:01-04:00", "2025-10-29 20:00 UTC"),
        ("time", "2025-10-29T16:00", "2025-10-29 16:00"),
        ("time", "at noon", "at noon"),
        ("large", 2_554_603_520, "2.55 billion"),
        ("large", 1234, "1,234"),
        ("+.2f", 0.2602, "+0.26"),
        (".2f", "text", "text"),
        ("d", 1.5, "1.5"),
        ("999999999d", 1, "1"),
        (".999999999f", 1.5, "1.5"),
    ],
)
def test_number_formats(form, value, shown):
    assert render(View(text=[f"{{n:{form}}}"]), {"n": value}) == shown


@pytest.mark.parametrize("template", ["{a.__class__}", "{a[0]}", "{a!r}", "{0}", "{}"])
def test_a_template_reaches_nothing_but_fields(template):
    assert render(View(text=[template]), {"a": "xy"}) == "- a: xy"


def test_a_table_keeps_its_columns():
    view = View(text=["Two rows."], rows="rows", columns={"A|B": "{a}", "N": "{n}"})
    table = render(view, {"rows": [{"a": "x|y\nz", "n": 1}, {"n": 2}]})
    assert table == "Two rows.\n\n| A\\|B | N |\n| --- | ---: |\n| x\\|y z | 1 |\n|  | 2 |"


@pytest.mark.parametrize(
    ("url", "line"),
    [
        ("https://a.example/P_(x)", "- [T](https://a.example/P_(x)): N"),
        ("https://a.example/)![](x", "- [T](https://a.example/%29!%5B%5D%28x): N"),
        ("javascript:alert(1)", "- T: N"),
        ("https://a.example/\x1b", "- T: N"),
    ],
)
def test_only_web_addresses_become_links(url, line):
    assert render(LINKS, {"rows": [{"title": "T", "url": url, "note": "N"}]}) == line


def test_any_value_has_an_outline():
    assert render(None, {"a": [1, {"b": None}], "c": {}}) == "- a:\n  - 1\n  - 2:\n    - b: null\n- c: {}"
    assert render(LINKS, "not an object") == "not an object"
    assert render(None, 10**5000) == "(too large to show)"


@pytest.mark.parametrize(
    ("view", "output"),
    [
        (None, "x" * 100_000),
        (None, list(range(100_000))),
        (View(text=["{a}" * 1000]), {"a": "[" * 100_000}),
        (LINKS, {"rows": [{"title": "T", "url": "https://a.example/"}] * 10_000}),
    ],
    ids=["text", "list", "template", "links"],
)
def test_a_long_output_is_cut_and_says_so(view, output):
    text = render(view, output)
    assert MAX_CHARS / 2 < len(text) <= MAX_CHARS
    assert text.endswith("The whole output is in `results`.")


@given(
    JSON,
    st.lists(TEMPLATES, max_size=2),
    st.sampled_from([None, "rows"]),
    st.dictionaries(HOSTILE, TEMPLATES, max_size=2),
    TEMPLATES,
)
def test_no_view_or_output_adds_markup_of_its_own(output, text, rows, columns, title):
    markdown = render(View(text=text, rows=rows, columns=columns, link={"title": title, "url": "{a}"}), output)
    assert 0 < len(markdown) <= MAX_CHARS
    assert not {token.type for token in MARKDOWN.parse(markdown)} & {"heading_open", "html_block", "fence", "hr"}
    for token in inline_tokens(markdown):
        assert token.type in ("text", "link_open", "link_close")
        assert token.attrs.get("href", "http").lower().startswith("http")


def test_a_lone_field_of_several_lines_keeps_them_in_a_fence_that_it_cannot_close():
    assert render(None, {"text": "a\r\n```\n  <b>\x1b\n"}) == "````\na\n```\n  <b>\n````"
