"""What the transformers have in common, and what a language model does with their vectors."""

import math

from minigrad import nn
from minigrad.core import Tensor
from minigrad.core.switches import no_grad
from minigrad.errors import ShapeError
from minigrad.nn import functional as F
from minigrad.ops.creation import rand, zeros
from minigrad.ops.logic import diagonals
from minigrad.ops.shapes import cat


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(batch, tokens, width) as (batch, heads, tokens, width / heads). It is a view."""
    batch, tokens, width = x.shape
    return x.reshape(batch, tokens, heads, width // heads).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    """The reverse of `split_heads`."""
    return x.transpose(1, 2).flatten(2)


def causal_attention(q: Tensor, k: Tensor, v: Tensor, p: float, is_tiled: bool) -> Tensor:
    """Each token looks at itself and at those before it. Both ways drop the same weights.

    `k` and `v` may have fewer heads than `q`. The explicit way goes op by op, so its tokens ×
    tokens tables show on the tape, and a plan can drop them.
    """
    is_grouped = k.shape[1] != q.shape[1]
    if is_tiled:
        return F.scaled_dot_product_attention(q, k, v, None, p, True, enable_gqa=is_grouped)
    if is_grouped:
        shape = (*k.shape[:2], q.shape[1] // k.shape[1], *k.shape[2:])
        k, v = (x[:, :, None].expand(*shape).flatten(1, 2) for x in (k, v))
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    # Unlike `masked_fill`, a sum stores nothing for backward.
    is_past = diagonals(scores) <= 0
    future = zeros((), dtype=scores.dtype, device=scores.device).where(is_past, -math.inf)
    del is_past
    scores = scores + future
    scores = scores.softmax(-1)
    return F.dropout(scores, p) @ v


def choose_attention(model: nn.Module, attention: str) -> None:
    """Make each of a model's attention layers "explicit" or "tiled"."""
    if attention not in ("explicit", "tiled"):
        raise ValueError(f'attention must be "explicit" or "tiled", not {attention!r}.')
    for module in model.modules():
        if hasattr(module, "is_tiled"):
            module.is_tiled = attention == "tiled"


def check_heads(width: int, heads: int) -> None:
    if heads < 1 or width % heads:
        raise ValueError(
            f"A width of {width} cannot be shared among {heads} heads. Make `width` a multiple "
            "of `heads`."
        )


def check_ids(ids: Tensor, context: int) -> None:
    if ids.ndim != 2 or ids.shape[1] == 0:
        raise ShapeError(
            f"The model takes ids of shape (batch, tokens), with a token or more, not {ids.shape}. "
            "For one sequence, use `ids[None]`."
        )
    if ids.shape[1] > context:
        raise ShapeError(
            f"The sequence has {ids.shape[1]} tokens, but the model takes at most {context}. Cut "
            f"it, as in `ids[:, :{context}]`, or build the model with a larger `context`."
        )


def initialise(model: nn.Module) -> None:
    """Both papers start from weights of standard deviation 0.02, and biases of zero."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)


class LanguageModel(nn.Module):
    """A model of the next token. `context` is the longest sequence that it takes."""

    context: int

    def _features(self, ids: Tensor) -> Tensor:
        """For (batch, tokens) ids, (batch, tokens, width) vectors."""
        raise NotImplementedError

    def _output_weight(self) -> Tensor:
        """The (vocab_size, width) table that turns a vector into logits."""
        raise NotImplementedError

    def forward(self, ids: Tensor) -> Tensor:
        """For (batch, tokens) ids, the (batch, tokens, vocab_size) logits of each next token."""
        check_ids(ids, self.context)
        return F.linear(self._features(ids), self._output_weight())

    def loss(self, ids: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        """The cross entropy of `self(ids)` and `targets`, without ever holding the whole logits.

        `targets` has the shape of `ids`, and holds the token that follows each, or -100 to leave
        that place out. For rows of text, call `model.loss(text[:, :-1], text[:, 1:])`.
        """
        check_ids(ids, self.context)
        features, weight = self._features(ids), self._output_weight()
        return F.linear_cross_entropy(features, weight, targets, reduction=reduction)

    @no_grad()
    def generate(self, ids: Tensor, max_new_tokens: int, temperature: float = 1.0) -> Tensor:
        """Extend each row of `ids`, a token at a time, with dropout off.

        A `temperature` of 0 takes the likeliest token; 1 samples from the model as it is. The
        model sees the last `context` tokens.
        """
        if temperature < 0:
            raise ValueError(f"The temperature must be 0 or more, not {temperature}.")
        check_ids(ids[..., -self.context :], self.context)
        was_training = self.training
        try:
            self.eval()
            for _ in range(max_new_tokens):
                last = self._features(ids[:, -self.context :])[:, -1]
                logits = F.linear(last, self._output_weight()).float()  # for the noise
                if temperature:  # the largest after this noise is a sample of the softmax
                    noise = -(-rand(*logits.shape, device=logits.device).log()).log()
                    logits = logits / temperature + noise
                ids = cat([ids, logits.argmax(-1, keepdim=True)], dim=1)
        finally:
            self.train(was_training)
        return ids
