"""The tables for erasure and retention. They start empty: `links` is filled when it is first needed."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "links",
        Column("name", Text, primary_key=True),
        Column("position", BigInteger, primary_key=True, autoincrement=False),
        Column("kind", Text, nullable=False),
        Column("run", Text, nullable=False),
        Column("caller", Text, nullable=False),
        Column("task_id", Text, nullable=False),
        Column("time", BigInteger, nullable=False),
    )
    op.create_index("links_by_position", "links", ["position"])
    op.create_index("links_by_run", "links", ["run"])
    op.create_table("uncompacted", Column("position", BigInteger, primary_key=True, autoincrement=False))
    op.create_table(
        "cut", Column("id", Integer, primary_key=True, autoincrement=False), Column("seal", Text, nullable=False)
    )
