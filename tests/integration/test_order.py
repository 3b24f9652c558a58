"""A text's order holds on a mesh: the later step does not run if the earlier one fails."""

import pytest

from tests.mesh import Mesh
from tests.probing import codes

DATABASES = """
from pathlib import Path
from taskyard import Agent, ToolError

agent = Agent("databases")

@agent.tool(scope="db:write", examples=["back up database db-1"])
def back_up_database(database_id: str):
    "Back up a database."
    if database_id == "db-9":
        raise ToolError("tool_failed", "The disk is full.")
    return {"saved": database_id}

@agent.tool(scope="db:write", examples=["delete database db-1"])
def delete_database(database_id: str):
    "Delete a database."
    Path(__file__).with_name(f"deleted-{database_id}").touch()
    return {"deleted": database_id}
"""


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    folder = tmp_path_factory.mktemp("order")
    (folder / "databases.py").write_text(DATABASES)
    with Mesh(folder) as mesh:
        mesh.serve("planner", "router", "scoper", folder / "databases.py")
        yield mesh, folder


@pytest.mark.parametrize(
    ("text", "database", "outcomes"),
    [
        ("back up database {0} then delete database {0}", "db-9", ["tool_failed", "skipped"]),
        ("delete database {0} after backing up database {0}", "db-9", ["tool_failed", "skipped"]),
        ("back up database {0} then delete database {0}", "db-8", ["ok", "ok"]),
    ],
)
async def test_a_database_is_deleted_only_once_it_is_backed_up(yard, text, database, outcomes):
    mesh, folder = yard

    async with mesh.client() as client:
        result = await client.ask(text.format(database))

    assert codes(result) == dict(zip(["back-up-database", "delete-database"], outcomes, strict=True))
    assert (folder / f"deleted-{database}").exists() == (outcomes[1] == "ok")
