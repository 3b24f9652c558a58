"""Events, the blocks that seal them, the head, and the tasks that they add up to."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    position = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "events",
        Column("position", position, primary_key=True, autoincrement=False),
        Column("id", Text, nullable=False),
        Column("time", BigInteger, nullable=False),
        Column("caller", Text, nullable=False),
        Column("task_id", Text, nullable=False),
        Column("type", Text, nullable=False),
        Column("tool", Text),
        Column("hash", Text, nullable=False),
        Column("body", Text, nullable=False),
    )
    op.create_index("events_by_id", "events", ["id"], unique=True)
    op.create_table(
        "blocks",
        Column("position", position, primary_key=True, autoincrement=False),
        Column("seal", Text, nullable=False),
    )
    op.create_table(
        "head",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("seal", Text, nullable=False),
    )
    op.create_table(
        "tasks",
        Column("run", Text, primary_key=True),
        Column("caller", Text, nullable=False),
        Column("task_id", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("text", Text),
        Column("trace_id", Text, nullable=False),
        Column("started_at", BigInteger),
        Column("finished_at", BigInteger),
        Column("sealed", Boolean, nullable=False),
        Column("progress", Text, nullable=False),
    )
    op.create_index("tasks_by_start", "tasks", ["started_at", "run"])
    op.create_index("tasks_by_caller", "tasks", ["caller", "started_at", "run"])
    op.create_index("tasks_by_status", "tasks", ["status", "started_at", "run"])
