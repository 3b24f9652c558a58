"""`taskyard caller`: issues and withdraws callers' credentials."""

from taskyard_cli.identity.command import manage


def main(argv: list[str]) -> int:
    return manage("caller", argv)
