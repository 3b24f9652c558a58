"""Tools on a scratch git repository: taskyard serve examples/coding/coder.py. See docs/frameworks.md.

A path cannot leave the repository or enter `.git`, even through a link, and no tool runs the code. A file is UTF-8 text
of up to 100,000 bytes. In a step's `content`, write `$${` for a literal `${`. All tasks share one working tree, so run
one replica, and one task at a time. A change that is refused stays there, uncommitted.
"""

import os
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

from taskyard import Agent, ToolError

ROOT = Path(os.environ.get("CODING_REPOSITORY") or "scratch").expanduser().resolve()
MAX_FILE_BYTES = 100_000
# No hook, and no filter from the user's settings, runs on what a task wrote.
GIT = ["git", "--literal-pathspecs", "-c", f"core.hooksPath={os.devnull}", "-c", "user.name=coder", "-c", "user.email="]
GIT_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_DIR": ".git", "GIT_CONFIG_NOSYSTEM": "1"}


async def lifespan() -> AsyncIterator[None]:
    if not ROOT.exists():
        ROOT.mkdir(parents=True)
        git("init")
        write_file("greet.py", 'print("Helo, world")\n')
        git("commit", "--message=Greet the world")
    if not (ROOT / ".git").is_dir():
        raise ValueError(f"{ROOT} is not a git repository. Name one, or a new folder, in CODING_REPOSITORY.")
    yield


agent = Agent("coder", concurrency=1, lifespan=lifespan)  # git has one index.


def git(*arguments: str) -> str:
    done = subprocess.run([*GIT, *arguments], cwd=ROOT, env=GIT_ENVIRONMENT, capture_output=True)
    if done.returncode:
        raise ToolError("tool_failed", f"git {arguments[0]}: {(done.stderr or done.stdout).decode(errors='replace')}")
    return done.stdout.decode(errors="replace")


def inside(path: str) -> Path:
    """The file that a path names, once links are followed."""
    file = Path(os.path.realpath(ROOT / path)) if "\0" not in path else ROOT
    if ROOT not in file.parents or ".git" in map(str.lower, file.relative_to(ROOT).parts):
        raise ToolError("invalid_input", f"{path!r} must name a file in the repository, and outside .git.")
    return file


@agent.tool(scope="code:read", risk="low", idempotent=True, examples=["Which files are in the repository?"])
def list_files() -> dict[str, list[str]]:
    """List the files of the code repository."""
    return {"files": git("ls-files", "-z").split("\0")[:-1]}


@agent.tool(scope="code:read", risk="low", idempotent=True, text="model")
def read_file(path: str) -> dict[str, str]:
    """Read a text file of the code repository."""
    file = inside(path)
    if not file.is_file():
        raise ToolError("no_data", f"The repository has no file {path!r}. list-files names those that it has.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ToolError("too_large", f"{path!r} is over {MAX_FILE_BYTES:,} bytes.")
    try:
        return {"content": file.read_bytes().decode()}
    except UnicodeDecodeError:
        raise ToolError("invalid_input", f"{path!r} is not UTF-8 text.") from None


# The price is nominal. It makes a task's budget bound its writes, and leave its reads free.
@agent.tool(scope="code:write", idempotent=True, cost_usd=0.25, text="model")
def write_file(path: str, content: str) -> dict[str, int]:
    """Create, fix or change a file of the code repository, by giving its whole new content."""
    file, data = inside(path), content.encode()
    if len(data) > MAX_FILE_BYTES:
        raise ToolError("too_large", f"The content of {path!r} is over {MAX_FILE_BYTES:,} bytes.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise ToolError("invalid_input", f"Cannot write {path!r}: {error.strerror}.") from None
    git("add", "--force", "--", str(file))
    return {"bytes": len(data)}


@agent.tool(scope="code:read", risk="low", idempotent=True, examples=["Show the uncommitted changes"])
def show_diff() -> dict[str, str]:
    """Show the changes to the code repository that are not yet committed."""
    return {"diff": git("diff", "--cached", "--full-index")}


# The diff is an input, so that an operator sees it, and approves that change and no other.
@agent.tool(scope="code:commit", risk="high", text="model")
def commit(message: str, diff: str) -> dict[str, str]:
    """Commit the changes to the code repository. `diff` must be a reference to the output of show-diff."""
    if diff != show_diff()["diff"]:
        raise ToolError("invalid_input", "The changes are not those in `diff`. Run show-diff, and commit again.")
    git("commit", f"--message={message}")
    return {"commit": git("rev-parse", "HEAD").strip()}
