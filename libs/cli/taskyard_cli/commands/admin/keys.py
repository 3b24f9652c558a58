"""`taskyard keys rotate`: replaces the key that signs tokens."""

from taskyard import TaskyardError
from taskyard.security import keys, tokens
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.exits import SUCCESS

_HELP = """\
Scopers take the new key up within a second, and the old public key lapses within 11 minutes. A step that was queued
for longer is signed again, so no task fails."""


def main(argv: list[str]) -> int:
    parser = Parser("keys", caller=False)
    parser.epilog = _HELP
    parser.add_argument("action", choices=("rotate",))
    parser.add_data()
    options = parser.parse_args(argv)
    path = settings_of(options).data / keys.TOKEN_KEY
    if not path.exists():
        raise TaskyardError("not_found", f"There is no key at {path}. Give the scoper's data folder with --data.")
    try:
        keys.create_key(path, replace=True)
    except OSError as error:
        raise TaskyardError("invalid_input", f"Cannot write {path}: {error.strerror}.") from None
    key_id = tokens.key_id(keys.read_key(path).public_key())
    text = f"The token key is now {key_id}. Scopers take it up within a second, and the old one lapses by itself."
    print_json_or_text(options.json, {"key_id": key_id}, text)
    return SUCCESS
