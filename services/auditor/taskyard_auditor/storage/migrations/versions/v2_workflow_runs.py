"""The runs of workflows that have not ended. It starts empty, since no release with the first layout had workflows."""

from alembic import op
from sqlalchemy import Boolean, Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "workflow_runs",
        Column("run", Text, primary_key=True),
        Column("step", Text, primary_key=True),
        Column("caller", Text, nullable=False),
        Column("agent", Text, nullable=False),
        Column("workflow", Text, nullable=False),
        Column("version", Text, nullable=False),
        Column("waits_for_code", Boolean, nullable=False),
        Column("differs", Text),
    )
    op.create_index(
        "workflow_runs_by_version", "workflow_runs", ["agent", "workflow", "version", "waits_for_code", "caller"]
    )
    op.create_index("workflow_runs_by_caller", "workflow_runs", ["caller", "run", "step"])
    op.create_index("workflow_runs_by_wait", "workflow_runs", ["waits_for_code", "run", "step"])
