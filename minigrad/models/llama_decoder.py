"""A decoder in the style of Meta's Llama, with the `state_dict` keys of Hugging Face's.

It differs from GPT-2 in four ways: RMS norm and no biases, a gated MLP, positions that rotate the
queries and keys, and key heads that are shared by groups of query heads.
"""

import numpy as np

from minigrad import nn
from minigrad.core import Tensor
from minigrad.models import transformer
from minigrad.nn import functional as F
from minigrad.ops.creation import tensor
from minigrad.ops.shapes import cat

Rotation = tuple[Tensor, Tensor]  # the cosines and the sines, each (tokens, head width / 2)


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    """Rotary positions (RoPE): pair each head's two halves, and turn each pair by an angle.

    The angle grows with the token's place, so a query times a key depends only on their distance.
    """
    (cos, sin), (a, b) = (table.to(x.dtype) for table in rotation), x.chunk(2, -1)
    return cat([a * cos - b * sin, b * cos + a * sin], -1)


class Attention(nn.Module):
    is_tiled = True

    def __init__(self, width: int, heads: int, kv_heads: int) -> None:
        self.heads, self.kv_heads = heads, kv_heads
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, width // heads * kv_heads, bias=False)
        self.v_proj = nn.Linear(width, width // heads * kv_heads, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, rotation: Rotation) -> Tensor:
        q = rotate(transformer.split_heads(self.q_proj(x), self.heads), rotation)
        k = rotate(transformer.split_heads(self.k_proj(x), self.kv_heads), rotation)
        v = transformer.split_heads(self.v_proj(x), self.kv_heads)
        return self.o_proj(
            transformer.join_heads(transformer.causal_attention(q, k, v, 0.0, self.is_tiled))
        )


class MLP(nn.Module):
    def __init__(self, width: int, mlp_width: int) -> None:
        self.gate_proj = nn.Linear(width, mlp_width, bias=False)
        self.up_proj = nn.Linear(width, mlp_width, bias=False)
        self.down_proj = nn.Linear(mlp_width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, kv_heads: int, mlp_width: int, eps: float) -> None:
        self.self_attn, self.mlp = Attention(width, heads, kv_heads), MLP(width, mlp_width)
        self.input_layernorm = nn.RMSNorm(width, eps)
        self.post_attention_layernorm = nn.RMSNorm(width, eps)

    def forward(self, x: Tensor, rotation: Rotation) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotation)
        return x + self.mlp(self.post_attention_layernorm(x))


class Transformer(nn.Module):
    """From ids to one vector for each token."""

    def __init__(
        self, table: nn.Embedding, blocks: list[Block], norm: nn.Module, speeds: list[float]
    ) -> None:
        self.embed_tokens, self.layers, self.norm = table, nn.ModuleList(blocks), norm
        self.speeds = speeds  # radians a token; no buffer, which `.to(bfloat16)` would round

    def forward(self, ids: Tensor) -> Tensor:
        x, angles = self.embed_tokens(ids), np.outer(np.arange(ids.shape[1]), self.speeds)
        rotation = [tensor(f(angles), dtype=x.dtype, device=x.device) for f in (np.cos, np.sin)]
        for block in self.layers:
            x = block(x, rotation)
        return self.norm(x)


class Llama(transformer.LanguageModel):
    """What `llama` returns. With no `lm_head`, one table both embeds and scores the tokens."""

    def __init__(self, model: Transformer, lm_head: nn.Linear | None, context: int) -> None:
        self.model, self.lm_head, self.context = model, lm_head, context
        transformer.initialise(self)

    def _features(self, ids: Tensor) -> Tensor:
        return self.model(ids)

    def _output_weight(self) -> Tensor:
        return (self.model.embed_tokens if self.lm_head is None else self.lm_head).weight


def llama(
    vocab_size: int = 49152,
    *,
    context: int = 8192,
    layers: int = 30,
    width: int = 576,
    heads: int = 9,
    kv_heads: int | None = None,
    mlp_width: int | None = None,
    rope_theta: float = 100_000.0,
    eps: float = 1e-5,
    tie_embeddings: bool = True,
    attention: str = "tiled",
) -> Llama:
    """A Llama of any size; by default SmolLM2-135M's. It has `loss` and `generate`, as `gpt` has.

    Args:
        vocab_size: how many tokens there are.
        context: the longest sequence.
        layers: how many blocks.
        width: of each token's vector.
        heads: of the queries.
        kv_heads: of the keys and values. By default, a third of `heads` if that is whole, or all.
        mlp_width: by default, 8/3 of `width`.
        rope_theta: the larger, the more slowly the slowest pair of a head turns.
        eps: of the RMS norms.
        tie_embeddings: whether the table of tokens is the last layer's weight too.
        attention: "tiled", or "explicit" to see the tokens × tokens tables on a tape.

    >>> with mg.device("meta"):
    ...     sum(p.numel() for p in models.llama().parameters())
    134515008
    """
    transformer.check_heads(width, heads)
    if kv_heads is None:
        kv_heads = heads if heads % 3 else heads // 3
    head_width = width // heads
    if kv_heads < 1 or heads % kv_heads or head_width % 2:
        raise ValueError(
            f"There are {heads} heads of width {head_width}, and {kv_heads} kv_heads. Make `heads` "
            "a multiple of `kv_heads`, and `width / heads` even, since positions rotate pairs."
        )
    mlp_width = 8 * width // 3 if mlp_width is None else mlp_width
    blocks = [Block(width, heads, kv_heads, mlp_width, eps) for _ in range(layers)]
    speeds = [rope_theta ** (-i / head_width) for i in range(0, head_width, 2)]
    body = Transformer(nn.Embedding(vocab_size, width), blocks, nn.RMSNorm(width, eps), speeds)
    model = Llama(body, None if tie_embeddings else nn.Linear(width, vocab_size, False), context)
    transformer.choose_attention(model, attention)
    return model
