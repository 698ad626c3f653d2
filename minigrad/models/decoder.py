"""A GPT-2-style decoder (Radford et al., 2019), with the `state_dict` keys of Hugging Face's."""

import math

from minigrad import nn
from minigrad.core import Tensor
from minigrad.models import transformer
from minigrad.nn import functional as F


class Attention(nn.Module):
    """Each token looks at itself and at those before it."""

    is_tiled = False

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.heads, self.p = heads, dropout

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            transformer.split_heads(part, self.heads)
            for part in self.c_attn(x).split(x.shape[-1], -1)
        )
        p = self.p if self.training else 0.0
        mixed = transformer.causal_attention(q, k, v, p, self.is_tiled)
        return self.c_proj(transformer.join_heads(mixed))


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        self.c_fc, self.c_proj = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads, dropout)
        self.ln_2, self.mlp = nn.LayerNorm(width), MLP(width)
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class Transformer(nn.Module):
    """From ids to one vector for each token."""

    def __init__(
        self, vocab_size: int, context: int, layers: int, width: int, heads: int, dropout: float
    ) -> None:
        self.wte, self.wpe = nn.Embedding(vocab_size, width), nn.Embedding(context, width)
        self.drop = nn.Dropout(dropout)
        self.h = nn.ModuleList([Block(width, heads, dropout) for _ in range(layers)])
        self.ln_f = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.drop(self.wte(ids) + self.wpe.weight[: ids.shape[1]])
        for block in self.h:
            x = block(x)
        return self.ln_f(x)


class GPT(transformer.LanguageModel):
    """What `gpt` returns. One table both embeds the tokens and scores them."""

    def __init__(
        self, vocab_size: int, context: int, layers: int, width: int, heads: int, dropout: float
    ) -> None:
        transformer.check_heads(width, heads)
        self.context = context
        self.transformer = Transformer(vocab_size, context, layers, width, heads, dropout)
        transformer.initialise(self)
        for name, weight in self.named_parameters():
            if name.endswith("c_proj.weight"):  # so that the sum of all the branches starts small
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * layers))

    def _features(self, ids: Tensor) -> Tensor:
        return self.transformer(ids)

    def _output_weight(self) -> Tensor:
        return self.transformer.wte.weight


def gpt(
    vocab_size: int = 50257,
    *,
    context: int = 1024,
    layers: int = 12,
    width: int = 768,
    heads: int = 12,
    dropout: float = 0.1,
    attention: str = "explicit",
) -> GPT:
    """A decoder of any size; by default GPT-2's smallest. `context` is the longest sequence.

    `attention` is "explicit", which stores its tokens × tokens tables as the original did, or
    "tiled", which does not. The weights and the results are the same.

    >>> model = models.gpt(10, context=8, layers=1, width=16, heads=2)
    >>> model(mg.tensor([[1, 2, 3]])).shape
    (1, 3, 10)
    >>> model.generate(mg.tensor([[1, 2, 3]]), max_new_tokens=20).shape
    (1, 23)
    """
    model = GPT(vocab_size, context, layers, width, heads, dropout)
    transformer.choose_attention(model, attention)
    return model
