"""What the conversion and the decoder agree on."""

import msgspec

GRAPH = "model.onnx"
FORMAT = 1
"""Of a converted model. It is part of the folder's name, so another format is converted afresh."""
MAX_TOKENS = 2048
"""Of a prompt and its reply together."""


class Config(msgspec.Struct, frozen=True):
    """The part of a model's config.json that says how to run it."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    attention_multiplier: float
    embedding_multiplier: float
    residual_multiplier: float
    logits_scaling: float
    rms_norm_eps: float
    rope_theta: float
    tie_word_embeddings: bool

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def cache_shape(self) -> list[int]:
        """That of one layer's keys, or of its values."""
        return [1, self.num_key_value_heads, MAX_TOKENS, self.head_size]
