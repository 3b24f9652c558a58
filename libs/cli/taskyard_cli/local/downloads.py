"""What a local mesh needs beyond Python packages. Run as a module, it fetches them ahead of time."""

import argparse
import os
import sys

from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import TaskyardError
from taskyard_cli.admin import features
from taskyard_cli.display.output import say
from taskyard_cli.exits import FAILURE, SUCCESS
from taskyard_cli.local.server.nats_server import get_nats_server
from taskyard_embeddings import local_model, model_files


def fetch_model_or_warn(settings: Settings) -> None:
    """Fetch the embedding model, where the user sees it. A failure only warns, since the router can do without."""
    if model_files.is_off(settings) or model_files.find_model(settings):
        return
    say(f"Downloading the embedding model, once ({model_files.MODEL}, 24 MB)...")
    try:
        model_files.fetch_model(settings)
    except TaskyardError as error:
        say(f"warning: The router will match words. {error}")


def fetch_local_model(settings: Settings) -> None:
    """Fetch the local language model, if one is named, where the user sees it and no time limit runs."""
    source = local_model.source_in(os.environ)
    # Without the extra, model-agent says how to install it.
    if source and features.is_installed("local") and not local_model.find(source, settings):
        say(f"Downloading the local model, once ({source}{', 710 MB' if source.is_default else ''})...")
        local_model.fetch(source, settings)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description="Fetch the embedding model and nats-server, and print the latter's path."
    )
    parser.parse_args(argv)
    try:
        settings = load_settings()
        fetch_model_or_warn(settings)
        server = get_nats_server(settings, say)
    except TaskyardError as error:
        say(error.message)
        return FAILURE
    print(server.path)
    return SUCCESS


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
