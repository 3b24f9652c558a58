"""`taskyard features`: what this install supports."""

from typing import Any

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.spelling import normalize_name
from taskyard_cli.admin.features import FEATURES
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json, print_table, say
from taskyard_cli.exits import FAILURE, SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("features", caller=False)
    parser.epilog = (
        "It looks for each extra and reads each setting, and asks no mesh. With names, it exits 2 unless each of them "
        "can be used now, and 1 for an unknown name. In a clone, `pip install '.[all]'` installs every extra. "
        "--json gives {features: [{name, status, needs, about}]}, where status is supported, needs or unsupported."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every feature")
    options = parser.parse_intermixed_args(argv)
    rows = [_row(name) for name in dict.fromkeys(map(_known, options.names or FEATURES))]
    if options.json:
        print_json({"features": rows})
    else:
        print_table(("FEATURE", "STATUS", "IS"), ((row["name"], _status(row), row["about"]) for row in rows))
    lacking = [row for row in rows if options.names and row["status"] != "supported"]
    for row in lacking:
        why = f"is off. To use it: {', and '.join(row['needs'])}" if row["needs"] else "is not supported"
        say(f"taskyard: {row['name']} {why}.")
    return FAILURE if lacking else SUCCESS


def _known(name: str) -> str:
    if found := next((known for known in FEATURES if normalize_name(known) == normalize_name(name)), None):
        return found
    hint = did_you_mean(name, FEATURES) or " `taskyard features` lists them."
    raise TaskyardError("invalid_input", f"There is no feature {name[:100]!r}, so it is not supported.{hint}")


def _row(name: str) -> dict[str, Any]:
    feature = FEATURES[name]
    needs = feature.lacks()
    status = "unsupported" if not feature.supported else "needs" if needs else "supported"
    return {"name": name, "status": status, "needs": needs, "about": feature.about}


def _status(row: dict[str, Any]) -> str:
    return f"needs: {', '.join(row['needs'])}" if row["needs"] else str(row["status"])
