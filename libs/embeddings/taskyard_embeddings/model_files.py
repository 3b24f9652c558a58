"""Finds and downloads the embedding model's files. The command imports this, so it imports nothing heavy."""

import hashlib
import os
import tempfile
from pathlib import Path

from pydantic import Field

from taskyard.config.environment import EnvironmentSettings
from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import TaskyardError

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
WEIGHTS = "onnx/model_quantized.onnx"
TOKENIZER = "tokenizer.json"
SHA256 = {
    TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    WEIGHTS: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}

_WAY_OUT = f"Put {WEIGHTS} and {TOKENIZER} of {MODEL} in a folder, and name it in TASKYARD_EMBEDDINGS."


class _HubSettings(EnvironmentSettings):
    endpoint: str = Field("https://huggingface.co", validation_alias="HF_ENDPOINT", repr=False)
    offline: str = Field("", validation_alias="HF_HUB_OFFLINE")


def is_off(settings: Settings | None = None) -> bool:
    return ((settings or load_settings()).embeddings or "").lower() == "off"


def model_files(folder: Path) -> tuple[Path, Path]:
    """The weights and the tokenizer. The weights may be under `onnx/`, as on the hub, or beside the tokenizer."""
    flat = folder / Path(WEIGHTS).name
    return flat if flat.is_file() else folder / WEIGHTS, folder / TOKENIZER


def find_model(settings: Settings | None = None) -> Path | None:
    """The model's folder, or None if it is off or not downloaded yet. The settings default to the environment's.

    Raises:
        TaskyardError: `invalid_input`, if TASKYARD_EMBEDDINGS names a folder that lacks the files.
    """
    settings = settings or load_settings()
    if is_off(settings):
        return None
    folder = Path(settings.embeddings).expanduser() if settings.embeddings else _download_folder(settings)
    missing = [file.name for file in model_files(folder) if not os.path.isfile(file)]  # noqa: PTH113 (it never raises)
    if missing and settings.embeddings:
        raise TaskyardError(
            "invalid_input",
            f"TASKYARD_EMBEDDINGS is {settings.embeddings!r}, which has no {' and no '.join(missing)}. "
            f"Name a folder with those files of {MODEL}, unset it to download them, or set it to off.",
        )
    return None if missing else folder


def fetch_model(settings: Settings) -> Path:
    """The model's folder, after downloading what is missing. It blocks.

    Raises:
        TaskyardError: `unavailable` if the model is off or cannot be downloaded, or as `find_model` does.
    """
    if is_off(settings):
        raise TaskyardError("unavailable", "The embedding model is off (TASKYARD_EMBEDDINGS=off).")
    if folder := find_model(settings):
        return folder
    hub = _HubSettings.load()
    if hub.offline.upper() in ("1", "ON", "YES", "TRUE"):
        raise TaskyardError("unavailable", f"{MODEL} is not downloaded, and HF_HUB_OFFLINE is set. {_WAY_OUT}")
    folder = _download_folder(settings)
    for name in SHA256:
        _download(hub.endpoint.rstrip("/"), name, folder / name)
    return folder


def _download_folder(settings: Settings) -> Path:
    return settings.cache / "models" / MODEL.replace("/", "--")


def _download(endpoint: str, name: str, target: Path) -> None:
    """Download into a scratch folder, and rename into place once checked, so that replicas can start together."""
    from huggingface_hub import constants, hf_hub_download, logging
    from huggingface_hub.utils.tqdm import disable_progress_bars

    # One quiet HTTP download: no usage report, no cache of Xet's, and no log line with the mirror's address.
    constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_XET = True
    logging.get_logger("huggingface_hub").setLevel("ERROR")
    disable_progress_bars()
    try:
        if target.is_file():
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            # Without force_download, a hub that cannot be reached is tried again for over 20 seconds.
            hf_hub_download(
                MODEL, name, revision=REVISION, endpoint=endpoint, local_dir=scratch, token=False, force_download=True
            )
            if hashlib.sha256(Path(scratch, name).read_bytes()).hexdigest() != SHA256[name]:
                raise ValueError("its checksum is not the expected one")
            Path(scratch, name).replace(target)
    except Exception as error:  # The hub's errors and those of its HTTP client share no narrower base.
        root = error.__cause__ or error
        host = endpoint.rpartition("//")[2].rpartition("@")[2]  # A mirror's address may hold a password.
        cause = str(root).replace(endpoint, host).rstrip(".") or type(root).__name__
        if response := getattr(root, "response", None):
            cause = f"the answer was HTTP {response.status_code}"
        raise TaskyardError("unavailable", f"Cannot download {name} from {host}: {cause}. {_WAY_OUT}") from None
