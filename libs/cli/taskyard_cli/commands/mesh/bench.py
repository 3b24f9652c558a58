"""`taskyard bench`: runs scenarios against a mesh."""

import argparse
import os
import platform

import uvloop

from taskyard.client.admin import AdminClient
from taskyard_cli.bench import audit, chain, memory, parked, planning, scaling, steps
from taskyard_cli.bench.scenario import Bench, Figure, Scenario
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.commands.arguments import Parser, settings_of, whole_number
from taskyard_cli.display.output import print_json, print_table, say
from taskyard_cli.display.text import plain
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.mesh import names_a_mesh, reachable_mesh

# Memory comes first, while the services are idle, and `parked` last, since its tasks stay.
SCENARIOS: dict[str, Scenario] = {
    "memory": memory.memory,
    "latency": chain.latency,
    "throughput": chain.throughput,
    "steps": steps.steps,
    "soak": memory.soak,
    "audit": audit.audit,
    "planning": planning.planning,
    "scaling": scaling.scaling,
    "parked": parked.parked,
}
_OWN_MESH = ("audit", "planning", "scaling", "parked")
"""The scenarios that need a temporary mesh: they use its inner subjects, or add tools to its catalog."""
_DEFAULT = ("memory", "latency", "throughput")
_EPILOG = """
It uses the mesh at NATS_URL, or a temporary one with a process for each service. Its usual task is a chain of three
echo steps, each of which reads the one before. It checks every Result, and reports nothing if one is wrong. The last
four scenarios reach inside the mesh, so they are refused if NATS_URL is set.

  memory      Each service's largest resident memory, after one task.
  latency     The median and 99th percentile of tasks, one at a time.
  throughput  Tasks a second.
  steps       The time of 1,000 steps against 100, as a chain and as a
              fan-out. It gives the median of three rounds.
  soak        Memory after each tenth of the tasks, and its growth in
              the second half.
  audit       The auditor's largest backlog, sampled every 0.1 s, and
              how long it takes to catch up after the last task.
  planning    The router's median time for a sentence, and its memory,
              with the built-in catalog and with 200 tools.
  scaling     Tasks a second with one replica and with eight, each with
              4 slots, for a step that waits 500 ms. Then the tasks that
              fail while seven replicas are stopped under load.
  parked      Unacknowledged messages, the planner's memory and a chain's
              latency, before and after tasks park for an approval.
"""


def main(argv: list[str]) -> int:
    parser = Parser("bench")
    parser.epilog = _EPILOG
    parser.add_argument(
        "scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(SCENARIOS)} (default: the first three)"
    )
    parser.add_demo()
    parser.add_argument(
        "--tasks",
        type=whole_number(1, 10**7),
        metavar="N",
        help="for throughput (default: 2000), of which latency takes a quarter, soak (100000), audit and parked "
        "(10000), planning (500), and scaling (80 a replica)",
    )
    parser.add_argument("--in-flight", type=whole_number(1, 10**4), default=64, metavar="N", help="default: 64")
    options = parser.parse_intermixed_args(argv)
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]!r}. They are: {', '.join(SCENARIOS)}")
    settings = settings_of(options)
    if names_a_mesh(settings) and (inner := [name for name in options.scenarios if name in _OWN_MESH]):
        parser.error(f"{inner[0]} needs a temporary mesh of its own. Unset NATS_URL")
    interrupt_on_stop()
    with reachable_mesh(settings, processes=None) as url:
        machine, figures = uvloop.run(_measure(url, options))
    if options.json:
        print_json({"machine": machine, "scenarios": figures})
    else:
        rows = ((name, each.name, f"{each.value:,.1f} {each.unit}") for name in figures for each in figures[name])
        print_table(("SCENARIO", "MEASURE", "VALUE"), rows)
        print(f"\n{plain(machine)}")
    return SUCCESS


async def _measure(url: str, options: argparse.Namespace) -> tuple[str, dict[str, list[Figure]]]:
    async with AdminClient(url, caller=options.caller) as client:
        await mesh_status(client)
        bench = Bench(client, options.tasks, options.in_flight)
        figures = {}
        for name, scenario in SCENARIOS.items():
            if name in (options.scenarios or _DEFAULT):
                say(f"Measuring {name}...")
                figures[name] = await scenario(bench)
        server = client.bus.server_version
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    system = f"{platform.system()} {platform.machine()}, {cores} cores"
    return f"{system}, Python {platform.python_version()}, nats-server {server}", figures
