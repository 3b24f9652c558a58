"""Runs the examples on a page of the manual, as a reader would.

- In a `console` block, a line that starts with `$ ` is a command, and the lines after it are what it prints. Blocks in
  other languages are not run. A command goes on while a quote is open or its line ends in a backslash.
- The output shown must be the whole output, apart from spacing. `…` stands for any text. If none is shown, any will do.
- A command must succeed, unless it ends in a comment such as `# exits 3`. An `export` holds for the rest of the page.
- A block whose sentence ends in a file's name and a colon is saved as that file. If the repository has the file, the
  block must be the end of it.
- A command that ends in `&` runs until the page ends. `up` and `serve` are awaited until they are ready.
- Pages share one mesh, which stands in for `taskyard up --demo`, with or without `--http-port 8080`. Any other `up`
  starts a mesh for that page. Free ports stand in for 4222, 8080 and 9464.
"""

import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.mesh import ROOT, Mesh, Process, ready_url
from tests.ports import free_port

_BLOCK = re.compile(r"(?:`(?P<name>[\w./-]+\.\w+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)^```", re.DOTALL | re.M)
_SHARED_UP = re.compile(r"taskyard up --demo( --http-port 8080)? &")
# These read what the mesh does in the background, so they are repeated until they show it.
_READS = re.compile(r"taskyard (list|status|audit|schedule list)\b")
_PATIENCE_SECONDS = 60


@dataclass
class Command:
    line: str
    shown: str = ""

    def shows(self, output: str) -> bool:
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in self.shown.split("…"))
        return not self.shown.strip() or bool(re.fullmatch(pattern, " ".join(output.split())))


def commands(block: str) -> Iterator[Command]:
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        line, *rest = entry.splitlines()
        while line.endswith("\\") or _has_open_quote(line):
            line += "\n" + rest.pop(0)
        yield Command(line, "\n".join(rest))


def _has_open_quote(line: str) -> bool:
    try:
        shlex.split(line, comments=True)
    except ValueError:
        return True
    return False


class Shell:
    """A reader's shell, in a folder that has the repository's examples. `mesh` holds its processes and environment."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.ports = {port: str(free_port()) for port in ("4222", "8080", "9464")}
        self._exports = ""
        self._is_shared = True
        self._started: list[Process] = []
        mesh.env["PATH"] = f"{Path(sys.executable).parent}:{mesh.env['PATH']}"
        mesh.env |= {"NATS_URL": f"nats://127.0.0.1:{self.ports['4222']}", "NO_PROXY": "*"}
        for name in ("examples", "evals", "deploy"):
            (mesh.folder / name).symlink_to(ROOT / name)

    def join(self, other: "Shell") -> None:
        """Use the mesh that another shell started."""
        self.ports = other.ports
        self.mesh.env |= {name: other.mesh.env[name] for name in ("NATS_URL", "TASKYARD_DATA")}

    def follow(self, page: str) -> None:
        try:
            for block in _BLOCK.finditer(page):
                if block["language"] == "console":
                    for command in commands(block["text"]):
                        self._enter(command)
                elif block["name"]:
                    self._save(block["name"], block["text"])
        finally:
            for process in reversed(self._started):
                process.terminate()
        if self._is_shared:
            # The catalog outlives an agent, and its tools could change how another page's words are routed.
            for name in re.findall(r"^serving (.+)", "".join(each.log() for each in self._started), re.MULTILINE):
                self._run(Command(f"taskyard agent forget {name}"))

    def up(self, line: str) -> None:
        """Start a mesh of this shell's own, with its data in `.taskyard`."""
        self._is_shared = False
        self.ports = {port: str(free_port()) for port in self.ports}
        self.mesh.env["NATS_URL"] = f"nats://127.0.0.1:{self.ports['4222']}"
        self.mesh.env["TASKYARD_DATA"] = str(self.mesh.folder / ".taskyard")
        ready_url(self._start(line.replace("taskyard up", "taskyard up --port 4222")))

    def _save(self, name: str, text: str) -> None:
        if (ROOT / name).exists() and "/" in name:
            assert (ROOT / name).read_text().endswith(text), f"The page does not show the end of {name}."
        else:
            (self.mesh.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.mesh.folder / name).write_text(self._with_free_ports(text))

    def _enter(self, command: Command) -> None:
        line = re.sub(r" +# .*$", "", command.line)
        if line.startswith("export "):
            self._exports += f"{line}\n"
        elif not line.endswith("&"):
            self._run(command)
        elif "taskyard up" not in line:
            targets = [word for word in line.partition("taskyard serve")[2].split() if word[0] not in "-&"]
            self._start(line).wait_for_log(lambda log: log.count("serving ") >= len(targets) and command.shows(log))
        elif not _SHARED_UP.fullmatch(line):
            self.up(line)

    def _start(self, line: str) -> Process:
        script = self._with_free_ports(f"{self._exports}exec env {line.removesuffix('&')}")
        self._started.append(self.mesh.start_program("background", "bash", "-c", script))
        return self._started[-1]

    def _run(self, command: Command) -> None:
        wanted = Command(self._with_free_ports(self._exports + command.line), self._with_free_ports(command.shown))
        code = int(found[1]) if (found := re.search(r"# exits (\d+)", command.line)) else 0
        give_up = time.monotonic() + _PATIENCE_SECONDS * bool(_READS.match(command.line))
        while True:
            done = subprocess.run(
                ["bash", "-c", wanted.line],
                cwd=self.mesh.folder,
                env=self.mesh.env | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                timeout=_PATIENCE_SECONDS,
            )
            if done.returncode == code and wanted.shows(done.stdout):
                return
            assert time.monotonic() < give_up, (
                f"$ {command.line}\nexited {done.returncode} and printed:\n{done.stdout}\nThe page has:\n{wanted.shown}"
            )

    def _with_free_ports(self, text: str) -> str:
        return re.sub(r"(?:(?<=:)|(?<=port ))(4222|8080|9464)\b", lambda port: self.ports[port[0]], text)
