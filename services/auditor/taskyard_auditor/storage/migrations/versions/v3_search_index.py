"""The search index. It starts empty, and the auditor fills it from the events before it answers any request."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "listings",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("run", Text, nullable=False),
        Column("started_at", BigInteger),
        Column("title", Text),
        Column("title_seq", BigInteger),
        Column("labels", Text),
        Column("error", Text),
    )
    op.create_index("listings_by_run", "listings", ["run"], unique=True)
    op.create_table(
        "search_terms",
        Column("segment", BigInteger, primary_key=True, autoincrement=False),
        Column("term", BigInteger, primary_key=True, autoincrement=False),
        Column("first_bit", Integer, nullable=False),
        Column("bits", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "search_segments",
        Column("segment", Integer, primary_key=True, autoincrement=False),
        Column("first_start", BigInteger, nullable=False),
        Column("last_start", BigInteger, nullable=False),
        Column("last_finish", BigInteger, nullable=False),
    )
    op.create_table(
        "search_progress",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("position", BigInteger, nullable=False),
        Column("numbers", BigInteger, nullable=False),
    )
