"""`taskyard api-key`: the keys with which callers log in to the gateway."""

from taskyard.security.api_keys import read_keys
from taskyard_cli.admin.identity.api_keys import add_key, key_file, mesh_folder, revoke_key
from taskyard_cli.admin.identity.removed import RemovedNames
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
    parser.add_data()
    options = parser.parse_intermixed_args(argv)
    if (options.name is None) != (options.action == "list"):
        parser.error("add takes a CALLER, revoke takes an ID, and list takes neither")
    folder = options.data or mesh_folder(settings_of(options))
    path = key_file(folder)
    if options.action == "add":
        for data in (path.parent, folder):  # In a split folder, the keys are not at the top.
            RemovedNames(data).refuse("caller", options.name)
        key, entry = add_key(path, options.name)
        if options.json:
            print_json({"id": entry.id, "caller": entry.caller, "key": key})
        else:
            print(key)
            say(f"That is key {entry.id}, for {entry.caller}. {path} holds only its hash, so it is not shown again.")
    elif options.action == "revoke":
        revoke_key(path, options.name)
        print_json_or_text(options.json, {"revoked": options.name}, f"Key {options.name} is revoked.")
    else:
        keys = read_keys(path) if path.exists() else []
        if options.json:
            print_json({"keys": [{"id": k.id, "caller": k.caller, "created_at": k.created_at} for k in keys]})
        else:
            print_table(("ID", "CALLER", "CREATED"), ((k.id, k.caller, k.created_at) for k in keys))
    return SUCCESS
