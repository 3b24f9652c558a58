"""`taskyard api-key`: the keys with which callers log in to the gateway."""

from taskyard.security.api_keys import ApiKey, read_keys
from taskyard.security.removed import RemovedNames
from taskyard_cli.admin.identity.api_keys import add_key, key_file, mesh_folder, revoke_key
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, print_json_or_text, print_table, say
from taskyard_cli.exits import SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("api-key", caller=False)
    parser.epilog = (
        "The file is TASKYARD_API_KEYS, or api-keys.json under --data. Without either, it is that of the mesh that "
        "runs at NATS_URL. A running gateway sees each change."
    )
    parser.add_argument("action", choices=("add", "list", "revoke"))
    parser.add_argument("name", nargs="?", metavar="CALLER|ID", help="the caller to add a key for, or the id to revoke")
    parser.add_argument(
        "--signal",
        action="append",
        default=[],
        metavar="NAME",
        help="for a webhook: the key sends this signal, and does nothing else. It may be repeated",
    )
    parser.add_argument("--owner", metavar="CALLER", help="with --signal: the caller whose tasks it signals")
    parser.add_data()
    options = parser.parse_intermixed_args(argv)
    if (options.name is None) != (options.action == "list"):
        parser.error("add takes a CALLER, revoke takes an ID, and list takes neither")
    if options.action != "add" and (options.signal or options.owner):
        parser.error("only add takes --signal and --owner")
    folder = options.data or mesh_folder(settings_of(options))
    path = key_file(folder)
    if options.action == "add":
        for data in (path.parent, folder):  # In a split folder, the keys are not at the top.
            RemovedNames(data).refuse("caller", options.name)
        key, entry = add_key(path, options.name, options.signal, options.owner)
        if options.json:
            print_json({"id": entry.id, "caller": entry.caller, "key": key} | _limits(entry))
        else:
            print(key)
            say(f"That is key {entry.id}, for {entry.caller}. {path} holds only its hash, so it is not shown again.")
            if entry.signals:
                say(f"It may only {_may(entry)}, at POST /job/TASK_ID/signal/NAME.")
            if entry.signals and entry.owner not in (None, entry.caller):
                scopes = ", ".join(f"signal:{name}" for name in entry.signals)
                say(f"The policy must give {entry.caller} {scopes}, in its scopes.")
    elif options.action == "revoke":
        revoke_key(path, options.name)
        print_json_or_text(options.json, {"revoked": options.name}, f"Key {options.name} is revoked.")
    else:
        keys = read_keys(path) if path.exists() else []
        if options.json:
            listed = [{"id": k.id, "caller": k.caller, "created_at": k.created_at} | _limits(k) for k in keys]
            print_json({"keys": listed})
        else:
            print_table(("ID", "CALLER", "CREATED", "MAY"), ((k.id, k.caller, k.created_at, _may(k)) for k in keys))
    return SUCCESS


def _limits(key: ApiKey) -> dict[str, object]:
    return {"signals": key.signals, "owner": key.owner} if key.signals else {}


def _may(key: ApiKey) -> str:
    if not key.signals:
        return "all that the caller may"
    return f"signal {', '.join(key.signals)}" + (f" to {key.owner}'s tasks" if key.owner else "")
