"""Reads a process's health checks and metrics."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from taskyard.telemetry.logs import MONITOR_LINE

MONITORED = {"TASKYARD_MONITOR_ADDRESS": "127.0.0.1:0"}
_http = httpx.Client(trust_env=False, timeout=20)


def address_of(process):
    process.wait_for_log(MONITOR_LINE)
    return re.search(rf"{MONITOR_LINE}([\d.]+:\d+)", process.log())[1]


def get(address, path, **params):
    return _http.get(f"http://{address}{path}", params=params)


def probes(address):
    """The statuses of liveness and readiness."""
    return get(address, "/livez").status_code, get(address, "/readyz").status_code


def scrape(*addresses):
    """The sums of the processes' samples, under keys such as `tasks_total:completed`."""
    found = {}
    for address in addresses:
        for family in text_string_to_metric_families(get(address, "/metrics").text):
            for sample in family.samples:
                key = ":".join([sample.name.removeprefix("taskyard_"), *sample.labels.values()])
                found[key] = found.get(key, 0) + sample.value
    return found
