"""Gets the local model ready to run: downloads it and converts it, each once, and loads it."""

import hashlib
import logging
import tempfile
from pathlib import Path

import msgspec
from llguidance import LLTokenizer

from taskyard import TaskyardError
from taskyard_embeddings import local_model
from taskyard_embeddings.local_model import CONFIG, TOKENIZER, WEIGHTS, Source
from taskyard_model.local.chat import Chat
from taskyard_model.local.config import FORMAT, GRAPH, Config
from taskyard_model.local.convert import convert
from taskyard_model.local.decoder import Decoder
from taskyard_model.local.filling import Filler

log = logging.getLogger(__name__)


def load(source: Source, threads: int) -> Filler:
    """It blocks. Raises `TaskyardError` with the cause if the model cannot be had or run."""
    if local_model.find(source) is None:
        log.warning("Downloading the local model %s, once.", source)
    folder = local_model.fetch(source)
    converted = local_model.converted_folder(_key(folder))
    try:
        config = msgspec.json.decode((folder / CONFIG).read_bytes(), type=Config)
        chat = Chat(folder / TOKENIZER)
        if not (converted / GRAPH).is_file():
            _convert(folder, config, converted)
        vocabulary = LLTokenizer(str(folder / TOKENIZER), config.vocab_size, chat.end)
        return Filler(Decoder(converted, config, threads), chat, vocabulary)
    except OSError as error:
        raise TaskyardError("unavailable", f"Cannot prepare the local model in {converted}: {error}.") from None
    except Exception as error:  # Those of onnxruntime and tokenizers share no narrower base.
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:300].rstrip(".")
        advice = f"If a file is damaged, replace it in {folder}, or delete {converted}."
        raise TaskyardError("invalid_input", f"Cannot load the local model {source}: {cause}. {advice}") from None


def _key(folder: Path) -> str:
    """It changes with the model's files, without their being read at each start."""
    files = [(folder / name).resolve() for name in (CONFIG, WEIGHTS)]
    seen = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return f"{FORMAT}-{hashlib.sha256(repr(seen).encode()).hexdigest()[:16]}"


def _convert(folder: Path, config: Config, target: Path) -> None:
    """Convert in a scratch folder, and move the graph into place last, so that replicas can start together."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        convert(folder / WEIGHTS, config, Path(scratch))
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == GRAPH):
            path.replace(target / path.name)
