"""The disks that a system runs on. Each is the words that go before the command of each server and worker.

The slow disk is this machine's, with 3 ms added to each `fsync` and `fdatasync`, as on a cloud's block storage. Syncs
wait side by side, as they would there. strace adds the delay, and costs time of its own at each sync and signal, so
the slow disk is compared with `traced`, which is the same strace with no delay.

strace 6.1 also stops a new thread at every system call, until that thread first syncs. That slows servers with many
threads in both runs. A load generator runs outside strace, unless it syncs.
"""

from pathlib import Path

DELAY_MS = 3
_SYNCS = "fsync,fdatasync"


def strace(*, slow: bool, output: Path = Path("/dev/null")) -> tuple[str, ...]:
    """With -D, the program keeps its process id and its parent, so it is measured and killed as usual."""
    record = ("--output-append-mode", "--decode-fds=path", "--signal=none") if output != Path("/dev/null") else ()
    delay = (f"--inject={_SYNCS}:delay_exit={DELAY_MS * 1000}",) if slow else ()
    return ("strace", "-D", "-f", "-qq", f"--output={output}", "--seccomp-bpf", f"--trace={_SYNCS}", *record, *delay)


DISKS = {"normal": (), "traced": strace(slow=False), "slow": strace(slow=True)}
