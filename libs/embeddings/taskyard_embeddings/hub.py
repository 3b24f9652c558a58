"""Downloads a model's files from Hugging Face into Taskyard's cache."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from taskyard.config.environment import EnvironmentSettings
from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError


class _HubSettings(EnvironmentSettings):
    endpoint: str = Field("https://huggingface.co", validation_alias="HF_ENDPOINT", repr=False)
    offline: str = Field("", validation_alias="HF_HUB_OFFLINE")


def folder_for(name: str, settings: Settings) -> Path:
    return settings.cache / "models" / name.replace("/", "--")


def download(model: str, revision: str, files: Mapping[str, str | None], folder: Path, way_out: str) -> None:
    """Download those of the files that the folder lacks. Each is given with its SHA-256, if that is known.

    Raises:
        TaskyardError: `unavailable`, with the cause and then `way_out`.
    """
    hub = _HubSettings.load()
    if hub.offline.upper() in ("1", "ON", "YES", "TRUE"):
        raise TaskyardError("unavailable", f"{model} is not downloaded, and HF_HUB_OFFLINE is set. {way_out}")
    endpoint = hub.endpoint.rstrip("/")
    for name, sha256 in files.items():
        try:
            if not (folder / name).is_file():
                _download(endpoint, model, revision, name, sha256, folder / name)
        except Exception as error:  # The hub's errors and those of its HTTP client share no narrower base.
            root = error.__cause__ or error
            host = endpoint.rpartition("//")[2].rpartition("@")[2]  # A mirror's address may hold a password.
            cause = str(root).replace(endpoint, host).rstrip(".") or type(root).__name__
            if response := getattr(root, "response", None):
                cause = f"the answer was HTTP {response.status_code}"
            raise TaskyardError("unavailable", f"Cannot download {name} from {host}: {cause}. {way_out}") from None


def _download(endpoint: str, model: str, revision: str, name: str, sha256: str | None, target: Path) -> None:
    """Download into a scratch folder, and rename into place once checked, so that replicas can start together."""
    from huggingface_hub import constants, hf_hub_download, logging
    from huggingface_hub.utils.tqdm import disable_progress_bars

    # One quiet HTTP download: no usage report, no cache of Xet's, and no log line with the mirror's address.
    constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_XET = True
    logging.get_logger("huggingface_hub").setLevel("ERROR")
    disable_progress_bars()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        # Without force_download, a hub that cannot be reached is tried again for over 20 seconds.
        hf_hub_download(
            model, name, revision=revision, endpoint=endpoint, local_dir=scratch, token=False, force_download=True
        )
        with Path(scratch, name).open("rb") as file:
            if sha256 and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise ValueError("its checksum is not the expected one")
        Path(scratch, name).replace(target)
