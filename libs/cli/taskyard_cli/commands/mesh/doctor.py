"""`taskyard doctor`: checks this machine and the mesh."""

import asyncio

from taskyard import TaskyardError
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.commands.mesh.checks import Check, check_machine, check_mesh, check_python
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import FAILURE, SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("doctor")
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
