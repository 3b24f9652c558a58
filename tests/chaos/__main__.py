"""`make chaos`: exits with 1 if a promise was broken, and then keeps the logs."""

import argparse
import random
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import uvloop

from tests.chaos.broken import BREAKS
from tests.chaos.disk import why_no_disk
from tests.chaos.faults import KINDS, draw_faults, with_partitions
from tests.chaos.run import run
from tests.chaos.workload import draw_jobs, with_orders
from tests.mesh import nats_server


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=1, help="with 3, a kill of NATS hits a leader")
    parser.add_argument("--partitions", type=int, default=1, help="grow to this many under load, and move them")
    parser.add_argument("--break", dest="broken", choices=BREAKS, help="cut out a safeguard, so that the run fails")
    parser.add_argument(
        "--only", action="append", choices=KINDS, metavar="FAULT", help="such as 'kill agent'. Repeatable"
    )
    asked = parser.parse_args()
    folder, say = Path(tempfile.mkdtemp(prefix="taskyard-chaos-")), partial(print, flush=True)
    title = f"seed {asked.seed}, {asked.nodes} x nats-server {nats_server().version}"
    say(f"Chaos with {title}. The logs are in {folder}.")
    if no_disk := why_no_disk():
        if "fill disk" in (asked.only or ()):
            parser.error(no_disk)
        say(f"No disk will fill in this run. {no_disk}")
    jobs = with_orders(asked.seed, draw_jobs(asked.seed, asked.tasks))
    faults = draw_faults(asked.seed, asked.faults, asked.only, without=["fill disk"] if no_disk else [])
    if asked.partitions > 1:
        faults = with_partitions(faults, asked.partitions, asked.nodes)
    report = uvloop.run(run(folder, jobs, faults, nodes=asked.nodes, broken=asked.broken, say=say))
    say(f"\n{report}\n")
    if report.violations:
        say(f"FAILED with {title}. The logs are kept in {folder}.")
        return 1
    shutil.rmtree(folder)
    say(f"Passed with {title}: none lost, none twice, none missing.")
    return 0


sys.exit(main())
