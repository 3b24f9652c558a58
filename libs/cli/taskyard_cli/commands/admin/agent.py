"""`taskyard agent`: issues and withdraws agents' credentials."""

from taskyard_cli.commands.admin.members import manage


def main(argv: list[str]) -> int:
    return manage("agent", argv)
