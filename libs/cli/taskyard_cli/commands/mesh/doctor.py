"""`taskyard doctor`: checks this machine and the mesh."""

import asyncio

from taskyard import TaskyardError
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.commands.mesh.checks import Check, check_machine, check_mesh, check_python
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import FAILURE, SUCCESS

_HELP = """\
It exits 2 if it finds a problem, and 0 if it has only warnings.

If NATS_CREDS names a folder, it sends a harmless message across each account's borders, and names any account that
lacks a subject, reaches another's or is shared with the mesh. NATS then logs permission violations, and the planner
counts one rejected task for each caller. It tries both forms of acknowledgement, since a server with js_ack_fc_v2
uses the second. It does not check the gateway's account.

Under KEDA, an agent has no replica and has messages waiting until its pod is ready. If an entry of the bridge's
natsTools is not connected, start its service, or on a secure mesh give the entry a url or a login. Check the effect
of any call that ended as outcome_unknown meanwhile, before you run it again."""


def main(argv: list[str]) -> int:
    parser = Parser("doctor")
    parser.epilog = _HELP
    parser.add_data("the folder with the keys")
    options = parser.parse_args(argv)
    checks = [check_python()]
    try:
        settings = settings_of(options)
    except TaskyardError as error:
        checks.append(Check("settings", "problem", error.message))
    else:
        checks += check_machine(settings)
        checks += asyncio.run(check_mesh(settings, options.caller))
    healthy = all(check.level != "problem" for check in checks)
    width = max(len(check.name) for check in checks)
    lines = (f"{check.level:<8} {one_line(check.name):<{width}}  {one_line(check.message, 1000)}" for check in checks)
    print_json_or_text(options.json, {"ok": healthy, "checks": checks}, "\n".join(lines))
    return SUCCESS if healthy else FAILURE
