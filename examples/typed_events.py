"""Say what each step does, with types that mypy checks: python examples/typed_events.py "What is 6 * 7?" """

import sys

from taskyard import ErrorCode, Event, SyncClient

WORTH_A_RETRY: set[ErrorCode] = {"timeout", "unavailable", "rate_limited"}


def describe(event: Event) -> str | None:
    if event["type"] == "taskyard.route":
        return f"{event['data']['step']} goes to {event['data']['tools'][0]}."
    if event["type"] == "taskyard.error":
        error = event["data"]["error"]
        return f"{error['message']} {'Try again later.' if error['code'] in WORTH_A_RETRY else ''}"
    if event["type"] == "taskyard.finish":
        return f"The task is {event['data']['status']}."
    return None


with SyncClient(caller="me") as client:  # It connects to NATS_URL.
    for event in client.events(client.submit(sys.argv[1])):
        if line := describe(event):
            print(line)
