"""`taskyard agent`: issues and withdraws agents' credentials."""

from taskyard_cli.identity.command import manage


def main(argv: list[str]) -> int:
    return manage("agent", argv)
