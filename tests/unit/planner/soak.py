"""`make soak`: runs the seeded simulations on every core, until enough tasks have passed through enough faults.

Each seed has a mesh of its own. Nine in ten run a crowd of 200 short tasks at once, and the tenth runs one random plan
with every kind of step, or one random workflow. Sub-tasks and retries count as tasks. A fault is a kill, a freeze, a
stop or a lost connection of a planner. Messages are lost too, and those are not counted.
"""

import argparse
import gc
import itertools
import os
import sys
import time
import traceback
from collections import Counter, deque
from dataclasses import replace
from multiprocessing import Pool

from tests.unit.planner.crowd_simulation import CrowdSimulation, crowd_scenario
from tests.unit.planner.flow_scenarios import flow_scenario
from tests.unit.planner.flow_simulation import FlowSimulation
from tests.unit.planner.workflow_simulation import WorkflowSimulation, workflow_scenario

_SEEDS_A_BATCH = 10
_BATCHES_A_PROCESS = 100
"""A process is then replaced, so that nothing which a run leaves behind can add up."""
_PROGRESS_SECONDS = 10


def simulate(seed):
    if seed % 10:
        return CrowdSimulation(crowd_scenario(seed)).run()
    if seed % 30:
        return FlowSimulation(flow_scenario(seed)).run()
    return WorkflowSimulation(replace(workflow_scenario(seed), crashes=0.01, losses=0.01)).run()


def collect_only_between_seeds():
    """A run's objects live as long as it does, so collecting them meanwhile finds nothing."""
    gc.freeze()
    gc.disable()


def run_batch(seeds):
    """Give the totals, and the first seed that fails with its traceback."""
    totals, began = Counter(), time.process_time()
    for seed in seeds:
        run = None
        gc.collect()
        try:
            run = simulate(seed)
        except Exception:
            return totals, (seed, traceback.format_exc())
        totals.update(seeds=1, tasks=len(run.journals), faults=run.faults)
    totals["cpu"] = time.process_time() - began
    return totals, None


def describe(totals):
    return "{tasks:,} tasks and {faults:,} faults in {seeds:,} seeds, with {cpu:,.0f} s of CPU".format_map(totals)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.unit.planner.soak", description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=10_000, help="at least this many")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    asked = parser.parse_args(arguments)
    batches = (range(first, first + _SEEDS_A_BATCH) for first in itertools.count(asked.seed, _SEEDS_A_BATCH))
    totals, said_at = Counter(), time.monotonic()
    with Pool(asked.processes, collect_only_between_seeds, maxtasksperchild=_BATCHES_A_PROCESS) as pool:
        # Batches are counted in order, so the totals do not depend on which process is quicker.
        running = deque(pool.apply_async(run_batch, [next(batches)]) for _ in range(4 * asked.processes))
        while totals["tasks"] < asked.tasks or totals["faults"] < asked.faults:
            done, failure = running.popleft().get()
            totals.update(done)
            if failure:
                seed, cause = failure
                print(f"{cause}\nFAILED at seed {seed}. To repeat it: make soak SEED={seed} TASKS=1 FAULTS=0")
                return 1
            running.append(pool.apply_async(run_batch, [next(batches)]))
            if time.monotonic() - said_at > _PROGRESS_SECONDS:
                said_at = time.monotonic()
                print(f"{describe(totals)}...", flush=True)
    print(f"Passed {describe(totals)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
