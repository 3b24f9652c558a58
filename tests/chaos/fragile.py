"""`fragile.py serve planner` runs a planner that dies on reading a marked task, as it might of memory or in C code."""

import os
import sys

from taskyard_cli.main import main
from taskyard_planner.runtime import planning
from taskyard_planner.runtime.intake import arrival

parse, first_plan = arrival.parse_task, planning.Planning.first


def fatal_parse(body, *rest):
    if b"die-parsing" in body:
        os._exit(1)
    return parse(body, *rest)


async def fatal_plan(self, *rest):
    context, state = self._context, self._state
    if state.task_id == "die-planning":
        while not await context.journals.open(state.caller, state.task_id).read():
            pass
        os._exit(1)
    return await first_plan(self, *rest)


arrival.parse_task, planning.Planning.first = fatal_parse, fatal_plan
sys.exit(main())
