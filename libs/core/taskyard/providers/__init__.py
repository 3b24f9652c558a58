"""What an agent needs to reach outside the mesh: HTTP APIs, language models, and an operator's settings and files.

- To call an HTTP API: `Provider`, `Reply`, `ConcurrencyLimit` and `api_key`. Derive an output from `Sourced` to say
  where it came from. If `demo_mode` is true, give sample data, and mark it with `SAMPLE`.
- With a client of your own: `span`, `trace_headers`, `traceparent`, `mask` and `connect_nats`.
- To read settings and files: `EnvironmentSettings`, `read_text`, `decode_text`, `parse_document`, `csv_separator` and
  `read_csv`.
- To read names in any spelling: `Keys`, `BadKeyError`, `normalize_name` and `did_you_mean`.
- To price a call to a language model: `Meter`, `Rate` and `estimate_tokens`.

To plan with a model in your own way, serve an agent named `model-agent` in place of the built-in one. Each of its tools
has the scope `model:read` and `text="never"`. The first four take a `Prompt` as JSON in the input `brief`.

- `model-fill` is optional. It gives a `Filling`, which calls the one `Offer` that does all of a simple request.
- `model-plan` gives a `Proposal` of the next steps.
- `model-review` gives a `Judgement`.
- `model-answer` gives `Written`, and may stream it meanwhile with `ctx.stream`.
- `model-escalate` takes `request`, `reason` and `criteria`. It has a high risk, so that it waits for an operator.
"""

from taskyard.config.csv_files import csv_separator, read_csv
from taskyard.config.environment import EnvironmentSettings
from taskyard.config.files import decode_text, parse_document, read_text
from taskyard.contract.errors import did_you_mean
from taskyard.contract.messages.prompt import Filling, Judgement, Offer, Prompt, Proposal, Written
from taskyard.contract.metering import Meter, Rate, estimate_tokens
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
