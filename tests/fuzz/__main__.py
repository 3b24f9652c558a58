"""`python -m tests.fuzz [TARGET] [--seconds N]`: coverage-guided fuzzing of the parsers, with atheris."""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz.corpus import INPUTS, WORDS

_SECONDS_AN_INPUT = 5


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description="Fuzz the parsers with atheris.")
    parser.add_argument("target", nargs="?", choices=list(INPUTS), help="all of them, if left out")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.seconds < 1:
        parser.error("--seconds must be 1 or more")
    if importlib.util.find_spec("atheris") is None:
        sys.exit(
            f"Fuzzing needs atheris, which `make install` leaves out. Run: {sys.executable} -m pip install atheris"
        )
    if args.folder:
        _fuzz(args.target, args.seconds, args.folder)
        return 0
    failed = [name for name in ([args.target] if args.target else INPUTS) if not _survives(name, args.seconds)]
    return 1 if failed else 0


def _survives(name: str, seconds: int) -> bool:
    """libFuzzer ends the process that it runs in, so each target has its own."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tests.fuzz", name, "--seconds", str(seconds), "--folder", folder]
        survived = subprocess.run(command, check=False).returncode == 0
        for found in Path(folder).glob("found-*"):
            print(f"{name}: add this input to tests/fuzz/corpus.py: {found.read_bytes()!r}")
    print(f"{name}: {'no fault found' if survived else 'FAILED'}", flush=True)
    return survived


def _fuzz(name: str, seconds: int, folder: Path) -> None:
    import atheris

    with atheris.instrument_imports(include=["taskyard", "taskyard_utility"]):
        from tests.fuzz.targets import TARGETS

    (corpus := folder / "corpus").mkdir()
    for number, data in enumerate(INPUTS[name]):
        (corpus / str(number)).write_bytes(data)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS[name])
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))
    options = {
        "max_total_time": seconds,
        "timeout": _SECONDS_AN_INPUT,
        "max_len": 4096,
        "dict": folder / "words",
        "artifact_prefix": folder / "found-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([name, *(f"-{key}={value}" for key, value in options.items()), str(corpus)], TARGETS[name])
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
