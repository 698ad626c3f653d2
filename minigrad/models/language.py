"""What a language model does with the vector that its layers make for each token."""

from minigrad import nn
from minigrad.core import Tensor
from minigrad.core.switches import no_grad
from minigrad.models.transformer import check_ids
from minigrad.nn import functional as F
from minigrad.ops.creation import rand
from minigrad.ops.shapes import cat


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
