"""`taskyard restore`: fills an empty mesh from a backup."""

import uvloop

from taskyard.bus import streams
from taskyard_cli.admin.backups.archive import reading
from taskyard_cli.admin.backups.restoring import restore
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, say
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop

_HELP = """\
NATS must be up and hold no tasks, and no planner or auditor may be running. Nothing is overwritten, so move the old
store and the audit's files away, or name an empty database. The audit key becomes the backup's. On PostgreSQL, remove
each other auditor's old audit.head, or give it the one that this writes.

A file that is cut short, damaged or of a newer format is refused before anything is written. A restore that fails
later takes back what it wrote. If it is killed, or loses NATS, empty the store and start again. The temporary folder
needs room for one copy of the backup if it is encrypted, and for one more if FILE is -.

Afterwards, waits keep their times and their unread signals. Approvals and undos keep their time limits, and a task
names in its Result the undos for which no time is left. A step that was running fails if its result was over 64 KiB
and is gone. The auditor reads the whole journal again and adds what it lacks, so only a message that it cannot read
is recorded twice."""


def main(argv: list[str]) -> int:
    parser = Parser("restore", caller=False)
    parser.epilog = _HELP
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
