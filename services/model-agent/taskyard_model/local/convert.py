"""Converts a Granite model's safetensors to an ONNX graph with 8-bit weights, one tensor at a time."""

import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from taskyard_model.local.config import GRAPH, MAX_TOKENS, Config

_DATA = "weights.bin"
_BLOCK = 128
"""How many weights share a scale."""
_BITS = 8
_ROWS = 4096
"""How many rows are quantized at a time, which bounds the memory that it takes."""
_ALIGNMENT = 64 * 1024
"""onnxruntime maps a tensor into memory only from an offset that suits every system."""
_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_MOST_HEADER_BYTES = 16 * 1024 * 1024
_CONTRIB = "com.microsoft"


def convert(source: Path, config: Config, target: Path) -> None:
    """Write the graph and its weights into `target`. Raises `KeyError` or `ValueError` for weights that do not fit."""
    with (target / _DATA).open("wb") as data:
        graph = _Graph(_read_safetensors(source), config, data).build()
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), target / GRAPH)


class _Stored:
    """A tensor in a safetensors file. The format's own library cannot give bfloat16 to numpy."""

    def __init__(self, path: Path, offset: int, dtype: str, shape: list[int]) -> None:
        self._path, self._offset, self._type, self.shape = path, offset, np.dtype(_TYPES[dtype]), shape

    def rows(self, start: int = 0, count: int = _ROWS) -> NDArray[np.float32]:
        width, count = int(np.prod(self.shape[1:])), min(count, self.shape[0] - start)
        offset = self._offset + start * width * self._type.itemsize
        raw = np.fromfile(self._path, self._type, count * width, offset=offset).reshape(count, *self.shape[1:])
        return (raw.astype(np.uint32) << 16).view(np.float32) if raw.dtype.kind == "u" else raw.astype(np.float32)


def _read_safetensors(path: Path) -> dict[str, _Stored]:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if size > _MOST_HEADER_BYTES:
            raise ValueError(f"{path.name} is not in the safetensors format")
        header = json.loads(file.read(size))
    header.pop("__metadata__", None)
    return {
        name: _Stored(path, 8 + size + each["data_offsets"][0], each["dtype"], each["shape"])
        for name, each in header.items()
    }


class _Graph:
    """A decoder that takes new `tokens`, adds them to its caches, and gives the `logits` of the last `keep`."""

    def __init__(self, tensors: dict[str, _Stored], config: Config, data: BinaryIO) -> None:
        self._tensors, self._config, self._data = tensors, config, data
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def build(self) -> onnx.GraphProto:
        config, info = self._config, helper.make_tensor_value_info
        inputs = [
            info("tokens", TensorProto.INT64, [1, "new"]),
            info("last", TensorProto.INT32, [1]),
            info("length", TensorProto.INT32, []),
            info("keep", TensorProto.INT64, ["kept"]),
        ]
        outputs = [info("logits", TensorProto.FLOAT, [1, "kept", config.vocab_size])]
        table = self._quantized(["model.embed_tokens.weight"])
        hidden = self._embedded(*table)
        frequencies = config.rope_theta ** -(np.arange(0, config.head_size, 2) / config.head_size)
        angles = np.outer(np.arange(MAX_TOKENS), frequencies)
        rotary = [self._constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]
        for layer in range(config.num_hidden_layers):
            hidden = self._layer(hidden, layer, rotary)
            for kind in ("key", "value"):
                inputs.append(info(f"past_{kind}_{layer}", TensorProto.FLOAT, config.cache_shape))
                outputs.append(info(f"{kind}_{layer}", TensorProto.FLOAT, config.cache_shape))
        kept = self._normed(self._op("Gather", hidden, "keep", axis=1), "model.norm.weight", 1 / config.logits_scaling)
        head = table if config.tie_word_embeddings else self._quantized(["lm_head.weight"])
        self._nodes.append(helper.make_node("Identity", [self._product(kept, *head)], ["logits"]))
        return helper.make_graph(self._nodes, "decoder", inputs, outputs, self._constants)

    def _embedded(self, weights: TensorProto, scales: TensorProto) -> str:
        levels = self._op("Cast", self._op("Gather", weights.name, "tokens"), to=TensorProto.FLOAT)
        centred = self._op("Sub", levels, self._constant(np.array(2 ** (_BITS - 1), np.float32)))
        steps = self._op("Unsqueeze", self._op("Gather", scales.name, "tokens"), self._constant(np.array([-1])))
        rows = self._op("Reshape", self._op("Mul", centred, steps), self._constant(np.array([0, 0, -1])))
        return self._op("Mul", rows, self._constant(np.array(self._config.embedding_multiplier, np.float32)))

    def _layer(self, hidden: str, layer: int, rotary: list[str]) -> str:
        config, at = self._config, f"model.layers.{layer}"
        normed = self._normed(hidden, f"{at}.input_layernorm.weight")
        packed = self._product(normed, *self._quantized([f"{at}.self_attn.{each}_proj.weight" for each in "qkv"]))
        attention = helper.make_node(
            "GroupQueryAttention",
            [packed, "", "", f"past_key_{layer}", f"past_value_{layer}", "last", "length", *rotary],
            [attended := f"attended_{layer}", f"key_{layer}", f"value_{layer}"],
            domain=_CONTRIB,
            num_heads=config.num_attention_heads,
            kv_num_heads=config.num_key_value_heads,
            scale=config.attention_multiplier,
            do_rotary=1,
        )
        self._nodes.append(attention)
        out = self._quantized([f"{at}.self_attn.o_proj.weight"], config.residual_multiplier)
        hidden = self._op("Add", hidden, self._product(attended, *out))
        normed = self._normed(hidden, f"{at}.post_attention_layernorm.weight")
        both = self._product(normed, *self._quantized([f"{at}.shared_mlp.input_linear.weight"]))
        self._nodes.append(helper.make_node("Split", [both], [gate := f"gate_{layer}", up := f"up_{layer}"], axis=-1))
        gated = self._op("Mul", self._op("Mul", gate, self._op("Sigmoid", gate)), up)
        down = self._quantized([f"{at}.shared_mlp.output_linear.weight"], config.residual_multiplier)
        return self._op("Add", hidden, self._product(gated, *down))

    def _normed(self, hidden: str, name: str, factor: float = 1) -> str:
        weight = self._constant(self._tensors[name].rows(count=self._config.hidden_size) * np.float32(factor))
        return self._op("SimplifiedLayerNormalization", hidden, weight, axis=-1, epsilon=self._config.rms_norm_eps)

    def _product(self, hidden: str, weights: TensorProto, scales: TensorProto) -> str:
        sizes = {"N": weights.dims[0], "K": weights.dims[1] * _BLOCK, "bits": _BITS, "block_size": _BLOCK}
        # At accuracy level 4, the activations are 8-bit too, with a scale for each block.
        return self._op("MatMulNBits", hidden, weights.name, scales.name, domain=_CONTRIB, accuracy_level=4, **sizes)

    def _quantized(self, names: list[str], factor: float = 1) -> tuple[TensorProto, TensorProto]:
        """These matrices, one under another and times `factor`, as levels in the data file and their scales."""
        start, scales = self._align(), []
        for tensor in (self._tensors[name] for name in names):
            for row in range(0, tensor.shape[0], _ROWS):
                blocks = tensor.rows(row).reshape(-1, tensor.shape[1] // _BLOCK, _BLOCK)
                steps = np.maximum(np.abs(blocks).max(axis=-1), 1e-12) / 127
                self._data.write((np.rint(blocks / steps[..., None]) + 128).astype(np.uint8).tobytes())
                scales.append(steps * np.float32(factor))
        joined = np.concatenate(scales)
        weights = self._written(start, TensorProto.UINT8, [*joined.shape, _BLOCK])
        start = self._align()
        self._data.write(joined.astype("<f4").tobytes())
        return weights, self._written(start, TensorProto.FLOAT, list(joined.shape))

    def _align(self) -> int:
        self._data.write(bytes(-self._data.tell() % _ALIGNMENT))
        return self._data.tell()

    def _written(self, start: int, kind: int, shape: list[int]) -> TensorProto:
        tensor = TensorProto(name=f"constant_{len(self._constants)}", data_type=kind, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": _DATA, "offset": start, "length": self._data.tell() - start}.items():
            tensor.external_data.add(key=key, value=str(value))
        self._constants.append(tensor)
        return tensor

    def _constant(self, value: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(value, name := f"constant_{len(self._constants)}"))
        return name

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(kind, inputs, [name := f"node_{len(self._nodes)}"], **attributes))
        return name
