"""`taskyard restore`: fills an empty mesh from a backup."""

import uvloop

from taskyard.bus import streams
from taskyard_cli.admin.backups.archive import reading
from taskyard_cli.admin.backups.restoring import restore
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, say
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop


def main(argv: list[str]) -> int:
    parser = Parser("restore", caller=False)
    parser.epilog = "NATS must be up and hold no tasks, and no planner or auditor may be running."
    parser.add_argument("file", metavar="FILE", help="a file from `taskyard backup`, or - for standard input")
    parser.add_data("the auditor's folder")
    parser.add_argument(
        "--identity",
        action="append",
        default=[],
        metavar="FILE",
        help="for an encrypted backup: a file from `age-keygen`, or a private SSH key",
    )
    options = parser.parse_args(argv)
    settings = settings_of(options)
    interrupt_on_stop()
    with reading(options.file, options.identity) as (archive, contents):
        uvloop.run(restore(archive, contents, settings))
    if options.json:
        print_json(contents)
    else:
        say(f"Restored {contents}, as of {contents.taken_at}. Start the services.")
    if contents.messages.get(streams.bucket_stream(streams.SCHEDULES)):
        say("Schedules go on from now. Their ticks since the backup may have run already, and are skipped as restored.")
    return SUCCESS
