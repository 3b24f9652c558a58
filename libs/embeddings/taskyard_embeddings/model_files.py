"""Where the router's embedding model is, and how it gets there. The command uses this too, so it stays light."""

import hashlib
import os
import tempfile
from pathlib import Path

from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError

MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = "onnx/model_quantized.onnx"
TOKENIZER = "tokenizer.json"
SHA256 = {
    TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    WEIGHTS: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}

_MAX_BYTES = 64 * 1024 * 1024
_WAY_OUT = f"Put {WEIGHTS} and {TOKENIZER} of {MODEL} in a folder, and name it in TASKYARD_EMBEDDINGS."


def is_off(settings: Settings) -> bool:
    return (settings.embeddings or "").lower() == "off"


def model_files(folder: Path) -> tuple[Path, Path]:
    """The weights and the tokenizer. The weights may be under `onnx/`, as on the hub, or beside the tokenizer."""
    flat = folder / Path(WEIGHTS).name
    return flat if flat.is_file() else folder / WEIGHTS, folder / TOKENIZER


def find_model(settings: Settings) -> Path | None:
    """The model's folder, or None if it is off or not downloaded yet.

    Raises:
        TaskyardError: `invalid_input`, if TASKYARD_EMBEDDINGS names a folder that lacks the files.
    """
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
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise TaskyardError("unavailable", f"{MODEL} is not downloaded, and HF_HUB_OFFLINE is set. {_WAY_OUT}")
    folder = _download_folder(settings)
    for name in SHA256:
        _download(name, folder / name)
    return folder


def _download_folder(settings: Settings) -> Path:
    return settings.cache / "models" / MODEL.replace("/", "--")


def _download(name: str, target: Path) -> None:
    """Replicas that start together each write a file of their own, and rename the same checked bytes into place."""
    import httpx

    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    url = f"{endpoint}/{MODEL}/resolve/main/{name}"
    patience = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
    timeout = httpx.Timeout(int(patience) if patience.isdecimal() else 10, connect=3)
    try:
        if target.is_file():
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        body = bytearray()
        with httpx.stream("GET", url, follow_redirects=True, timeout=timeout) as response:
            if response.status_code != 200:
                raise ValueError(f"the answer was HTTP {response.status_code}")
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _MAX_BYTES:
                    break
        if hashlib.sha256(body).hexdigest() != SHA256[name]:
            raise ValueError("its checksum is not the expected one")
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            partial = Path(scratch, target.name)
            partial.write_bytes(body)
            partial.replace(target)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
        host = endpoint.rpartition("//")[2].rpartition("@")[2]  # A mirror's address may hold a password.
        cause = str(error).rstrip(".") or type(error).__name__
        raise TaskyardError("unavailable", f"Cannot download {name} from {host}: {cause}. {_WAY_OUT}") from None
