"""Finds and downloads the local language model's files. The command imports this, so it imports nothing heavy."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import TaskyardError
from taskyard_embeddings import hub

MODEL = "ibm-granite/granite-4.0-350m"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
SHA256 = {
    CONFIG: "089690e22b9eafadcdd385afa5b6f3ea2446674ff5398c71df23be059d7c795d",
    TOKENIZER: "e2bad66439538cb4d5a7580680932432ed9ece9d3b8577e675512bdf11599253",
    WEIGHTS: "21bc1ccaf0eb6a8a503addd93cb7422df71129de0a641a5525e4a665813b6dfc",
}
_REPOSITORY = re.compile(r"(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?:@(\w[\w.-]{0,63}))?", re.ASCII)


@dataclass(frozen=True)
class Source:
    """A repository at a revision, or else a folder."""

    name: str
    revision: str | None

    def __str__(self) -> str:
        return self.name

    @property
    def is_default(self) -> bool:
        return (self.name, self.revision) == (MODEL, REVISION)


def is_local(setting: str) -> bool:
    return setting.partition(":")[0].strip().lower() == "local"


def source_of(setting: str) -> Source | None:
    """What `local`, `local:OWNER/NAME[@REVISION]` or `local:FOLDER` names. None for any other provider's model."""
    if not is_local(setting):
        return None
    name = setting.partition(":")[2].strip()
    if name.startswith(("/", ".", "~")):
        return Source(name, None)
    if found := _REPOSITORY.fullmatch(name or MODEL):
        return Source(found[1], found[2] or (REVISION if found[1] == MODEL else "main"))
    raise TaskyardError(
        "invalid_input",
        f"The model {setting[:100]!r} names neither a repository nor a folder. Give local, local:OWNER/NAME, "
        "local:OWNER/NAME@REVISION, or a folder such as local:./model.",
    )


def source_in(variables: Mapping[str, str]) -> Source | None:
    """The local model that model-agent runs when it has these variables."""
    return source_of(_setting(variables))


def is_named_in(variables: Mapping[str, str]) -> bool:
    return is_local(_setting(variables))


def find(source: Source, settings: Settings | None = None) -> Path | None:
    """The model's folder, or None if it is not downloaded yet.

    Raises:
        TaskyardError: `invalid_input`, if the source is a folder that lacks the files.
    """
    folder = _folder(source, settings or load_settings())
    missing = [name for name in SHA256 if not os.path.isfile(folder / name)]  # noqa: PTH113 (it never raises)
    if missing and source.revision is None:
        message = f"The local model's folder, {source}, has no {' and no '.join(missing)}."
        raise TaskyardError("invalid_input", f"{message} Name a folder with the files of a model such as {MODEL}.")
    return None if missing else folder


def fetch(source: Source, settings: Settings | None = None) -> Path:
    """The model's folder, after downloading what is missing. It blocks.

    Raises:
        TaskyardError: `unavailable` if it cannot be downloaded, or `invalid_input` if it is of another kind.
    """
    settings = settings or load_settings()
    folder = _folder(source, settings)
    if find(source, settings) is None:
        way_out = f"Put {', '.join(SHA256)} of {source} in a folder, and name it as local:FOLDER."
        files = {name: sha256 if source.is_default else None for name, sha256 in SHA256.items()}
        hub.download(source.name, source.revision or "", {CONFIG: files[CONFIG]}, folder, way_out)
        _check_kind(source, folder)  # Before the weights, which may be gigabytes.
        hub.download(source.name, source.revision or "", files, folder, way_out)
    _check_kind(source, folder)
    return folder


def converted_folder(key: str) -> Path:
    """Where model-agent keeps what it has made of a model's files."""
    return hub.folder_for(f"converted-{key}", load_settings())


def _setting(variables: Mapping[str, str]) -> str:
    return variables.get("TASKYARD_MODEL_FILL", "").strip() or variables.get("TASKYARD_MODEL", "")


def _folder(source: Source, settings: Settings) -> Path:
    if source.revision is None:
        return Path(os.path.expanduser(source.name))  # noqa: PTH111 (Path's raises for an unknown user)
    return hub.folder_for(f"{source.name}@{source.revision}", settings)


def _check_kind(source: Source, folder: Path) -> None:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        fits = (
            config["model_type"] == "granitemoehybrid"
            and set(config["layer_types"]) == {"attention"}
            and config["position_embedding_type"] == "rope"
            and config["hidden_act"] == "silu"
            and not any(map(config.get, ("num_local_experts", "attention_bias", "rope_scaling")))
        )
    except (OSError, ValueError, KeyError, TypeError):
        fits = False
    if not fits:
        raise TaskyardError(
            "invalid_input",
            f"By its {CONFIG}, {source} is not a dense Granite 4.0 model, such as {MODEL} or one tuned from it. "
            "Serve another kind with Ollama or llama-server, and name it as ollama:NAME or openai:NAME.",
        )
