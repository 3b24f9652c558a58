import json

import pytest

from taskyard_gateway.console.markdown import tree_of


def nodes(tree):
    for node in tree:
        if isinstance(node, dict):
            yield node
            yield from nodes(node["children"])


def test_tables_lists_and_fences_keep_their_shape():
    tree = tree_of("| a |\n|---|\n| 1\\|2 |\n\n3. **x**\n\n```mermaid\nxychart-beta\n```")
    assert [node["tag"] for node in tree] == ["table", "ol", "pre"]
    assert {"tag": "td", "children": ["1|2"]} in nodes(tree)
    assert tree[1]["start"] == 3
    assert tree[2] == {"tag": "pre", "language": "mermaid", "children": ["xychart-beta\n"]}


@pytest.mark.parametrize(
    "markdown",
    [
        "<script>alert(1)</script> <a href=x>y</a>",
        "[a](javascript:alert(1)) [b](JaVa&#115;cript:x) [c](//elsewhere) [d](/job) <mailto:a@b.c>",
        "![a](data:image/png;base64,AAAA) [e][f]\n\n[f]: file:///etc/passwd",
    ],
)
def test_nothing_but_text_comes_of_html_images_and_other_schemes(markdown):
    assert {node["tag"] for node in nodes(tree_of(markdown))} <= {"p", "span"}


def test_an_image_is_only_a_link():
    (paragraph,) = tree_of("![a](https://a.invalid/b.png)")
    assert paragraph["children"] == ["!", {"tag": "a", "children": ["a"], "href": "https://a.invalid/b.png"}]


def test_deep_and_long_answers_lose_no_text():
    assert "deep" in json.dumps(tree_of("*" * 5000 + "deep" + "*" * 5000))
    assert tree_of("x" * 100_001) == [{"tag": "pre", "children": ["x" * 100_001]}]
