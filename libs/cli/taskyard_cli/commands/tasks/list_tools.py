"""`taskyard list-tools`: lists the tools in the catalog."""

from taskyard import SyncClient, ToolInfo
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, print_table
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.mesh import reachable_mesh

_EPILOG = """
Like `run`, it asks the mesh at NATS_URL, or a temporary one if that is not set. A ? marks an optional input.
"""


def main(argv: list[str]) -> int:
    parser = Parser("list-tools")
    parser.epilog = _EPILOG
    parser.add_demo()
    options = parser.parse_args(argv)
    settings = settings_of(options)
    interrupt_on_stop()
    with reachable_mesh(settings) as url, SyncClient(url, caller=options.caller) as client:
        tools = client.tools()
    if options.json:
        print_json({"tools": tools})
    else:
        tools.sort(key=lambda tool: (tool["agent"], tool["capabilities"], -tool["priority"]))
        print_table(("CAPABILITY", "TOOL", "AGENT", "SCOPE", "RISK", "INPUT"), map(_row, tools))
    return SUCCESS


def _row(tool: ToolInfo) -> tuple[str, ...]:
    schema = tool["input_schema"]
    fields = (name if name in schema.get("required", ()) else f"{name}?" for name in schema.get("properties", ()))
    name = f"{tool['name']} (workflow)" if tool.get("workflow") else tool["name"]
    return ", ".join(tool["capabilities"]), name, tool["agent"], tool["scope"], tool["risk"], ", ".join(fields)
