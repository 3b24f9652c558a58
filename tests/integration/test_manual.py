"""The manual's examples run as written, and print what it shows. tests/manual.py says how to write one."""

import pytest

from tests.manual import Shell
from tests.mesh import ROOT, Mesh
from tests.unit.test_docs import PAGES

WITH_EXAMPLES = [path for path in PAGES if "```console" in path.read_text()]

# A page may start a mesh of its own, and the first also waits for the shared one.
pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("manual"), nats=False) as mesh:
        shell = Shell(mesh)
        shell.up("taskyard up --demo --http-port 8080")
        yield shell


@pytest.fixture
def shell(demo, tmp_path):
    with Mesh(tmp_path, nats=False) as mesh:
        shell = Shell(mesh)
        shell.join(demo)
        yield shell


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_page_s_examples_print_what_it_shows(shell, path):
    shell.follow(path.read_text())


def test_every_page_has_an_example_that_is_run():
    need_more_than_a_mesh = {"compose", "kubernetes", "frameworks", "console"}
    about_the_project = {"architecture", "performance", "benchmark", "development"}

    assert {path.stem for path in PAGES if path not in WITH_EXAMPLES} <= need_more_than_a_mesh | about_the_project


@pytest.mark.parametrize("example", ["$ echo one two\none\n", "$ echo one\n… two\n", "$ false\n", "$ true # exits 3\n"])
def test_an_example_that_is_wrong_fails(shell, example):
    with pytest.raises(AssertionError, match="The page has"):
        shell.follow(f"```console\n{example}```\n")
