"""`taskyard caller`: issues and withdraws callers' credentials."""

from taskyard_cli.commands.admin.members import manage


def main(argv: list[str]) -> int:
    return manage("caller", argv)
