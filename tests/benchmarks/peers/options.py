"""What the benchmark's commands share: the types of their options, and how they end."""

import argparse
import signal
import sys
from collections.abc import Callable

from tests.benchmarks.peers.stage import BenchError
from tests.benchmarks.peers.systems import SYSTEMS, system


def among(known: list[str]) -> Callable[[str], list[str]]:
    def names(given: str) -> list[str]:
        chosen = given.lower().replace(",", " ").split() or [given]
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in chosen]

    return names


def systems(given: str) -> list[str]:
    """Names from `SYSTEMS` in its order, and then any designs of the floor."""
    chosen = given.lower().replace(",", " ").split() or [given]
    try:
        for name in chosen:
            system(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return [name for name in dict.fromkeys([*SYSTEMS, *chosen]) if name in chosen]


def positive(kind: type, most: int = 1000) -> Callable[[str], float]:
    def number(given: str) -> float:
        if not 0 < kind(given) <= most:
            raise argparse.ArgumentTypeError(f"{given} is not above 0 and at most {most:,}")
        return kind(given)

    return number


def run(command: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command()
    except (BenchError, OSError) as error:
        sys.exit(f"\n{error}")
    except KeyboardInterrupt:
        sys.exit(130)
