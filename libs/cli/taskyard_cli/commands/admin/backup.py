"""`taskyard backup`: copies a running mesh to one file."""

import sys

import uvloop

from taskyard_cli.admin.backups.archive import writing
from taskyard_cli.admin.backups.saving import save
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, say
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop

_HELP = """\
It reads NATS_URL as the planner, and the audit under --data or at TASKYARD_AUDIT_DATABASE. It changes nothing. A
named file appears whole or not at all, with mode 0600. With -, check the exit code, and set your umask if the backup
goes through a pipe.

The backup is a ZIP file, whose backup.json has the format (1), the counts and the consumers. It leaves out queued
steps and the token key, since planners queue and sign those steps again. If you use --no-audit, back the audit up
first, because it must never be newer than the journal that is restored beside it.

A recipient is an age1… key, or an Ed25519 or RSA key of SSH. Passphrases and age's plugins are not supported. `age -d
-i KEY` opens the file too, and without a recipient's key it is lost. No plain copy is written to disk."""


def main(argv: list[str]) -> int:
    parser = Parser("backup", caller=False)
    parser.epilog = _HELP
    parser.add_argument("file", metavar="FILE", help="a new file, or - for standard output")
    parser.add_data("the auditor's folder")
    parser.add_argument("--no-audit", action="store_true", help="leave out the audit and its key")
    parser.add_argument(
        "--encrypt-to",
        action="append",
        default=[],
        metavar="RECIPIENT",
        help="encrypt it with age, to this public key (age1… or SSH). Repeat it, and any one of the keys opens it",
    )
    options = parser.parse_args(argv)
    if options.file == "-" and (options.json or sys.stdout.isatty()):
        parser.error("with -, standard output is the backup. Redirect it, use no terminal, and leave out --json")
    settings = settings_of(options)
    interrupt_on_stop()
    with writing(options.file, options.encrypt_to) as archive:
        contents = uvloop.run(save(archive, settings, audit=not options.no_audit))
    if options.json:
        print_json(contents)
    elif options.encrypt_to:
        say(f"Backed up {contents}. It is encrypted, so `taskyard restore` needs --identity.")
    else:
        say(f"Backed up {contents}. The backup holds secrets, so keep it private.")
    return SUCCESS
