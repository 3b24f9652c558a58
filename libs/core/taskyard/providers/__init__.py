"""What an agent needs to reach outside the mesh: HTTP APIs, language models, and an operator's settings and files.

docs/agents.md describes each name.
"""

from taskyard.config.csv_files import csv_separator, read_csv
from taskyard.config.environment import EnvironmentSettings
from taskyard.config.files import decode_text, parse_document, read_text
from taskyard.contract.errors import did_you_mean
from taskyard.contract.metering import Meter, Rate, estimate_tokens
from taskyard.contract.prompt import Filling, Judgement, Offer, Prompt, Proposal, Written
from taskyard.contract.spelling import BadKeyError, Keys, normalize_name
from taskyard.providers.concurrency import ConcurrencyLimit
from taskyard.providers.environment import api_key, demo_mode
from taskyard.providers.nats_connection import connect_nats
from taskyard.providers.provider import Provider
from taskyard.providers.reply import Reply
from taskyard.providers.sourced import SAMPLE, Sourced
from taskyard.providers.telemetry import mask, span, trace_headers, traceparent

__all__ = [
    "SAMPLE",
    "BadKeyError",
    "ConcurrencyLimit",
    "EnvironmentSettings",
    "Filling",
    "Judgement",
    "Keys",
    "Meter",
    "Offer",
    "Prompt",
    "Proposal",
    "Provider",
    "Rate",
    "Reply",
    "Sourced",
    "Written",
    "api_key",
    "connect_nats",
    "csv_separator",
    "decode_text",
    "demo_mode",
    "did_you_mean",
    "estimate_tokens",
    "mask",
    "normalize_name",
    "parse_document",
    "read_csv",
    "read_text",
    "span",
    "trace_headers",
    "traceparent",
]
