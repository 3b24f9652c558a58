"""Finds and downloads the embedding model's files. The command imports this, so it imports nothing heavy."""

import os
from pathlib import Path

from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import TaskyardError
from taskyard_embeddings import hub

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
WEIGHTS = "onnx/model_quantized.onnx"
TOKENIZER = "tokenizer.json"
SHA256 = {
    TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    WEIGHTS: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}

_WAY_OUT = f"Put {WEIGHTS} and {TOKENIZER} of {MODEL} in a folder, and name it in TASKYARD_EMBEDDINGS."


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
    folder = _download_folder(settings)
    hub.download(MODEL, REVISION, SHA256, folder, _WAY_OUT)
    return folder


def _download_folder(settings: Settings) -> Path:
    return hub.folder_for(MODEL, settings)
