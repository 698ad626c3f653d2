"""BERT (Devlin et al., 2018) as a classifier, with the `state_dict` keys of Hugging Face's."""

import math

from minigrad import nn
from minigrad.core import Tensor
from minigrad.models.transformer import (
    check_heads,
    check_ids,
    choose_attention,
    initialise,
    join_heads,
    split_heads,
)
from minigrad.nn import functional as F

EPS = 1e-12


class Embeddings(nn.Module):
    """The sum of a vector for the word, one for its place and one for its sentence."""

    def __init__(self, vocab_size: int, context: int, width: int, dropout: float) -> None:
        self.word_embeddings = nn.Embedding(vocab_size, width)
        self.position_embeddings = nn.Embedding(context, width)
        self.token_type_embeddings = nn.Embedding(2, width)
        self.LayerNorm, self.dropout = nn.LayerNorm(width, EPS), nn.Dropout(dropout)

    def forward(self, ids: Tensor, token_type_ids: Tensor | None) -> Tensor:
        types = self.token_type_embeddings
        places = self.position_embeddings.weight[: ids.shape[1]]
        places = places + (types.weight[0] if token_type_ids is None else types(token_type_ids))
        return self.dropout(self.LayerNorm(self.word_embeddings(ids) + places))


class SelfAttention(nn.Module):
    """Written out, so that the tokens × tokens tables show on the tape, unless it `is_tiled`."""

    is_tiled = False

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.heads, self.dropout = heads, nn.Dropout(dropout)

    def forward(self, x: Tensor, padding: Tensor | None) -> Tensor:
        if self.is_tiled:
            q, k, v = (split_heads(f(x), self.heads) for f in (self.query, self.key, self.value))
            mask = None if padding is None else ~padding
            p = self.dropout.p if self.dropout.training else 0.0
            return join_heads(F.scaled_dot_product_attention(q, k, v, mask, p))
        # Scaling the queries, not the scores, touches a far smaller tensor.
        q = split_heads(self.query(x) / math.sqrt(x.shape[-1] // self.heads), self.heads)
        weights = q @ split_heads(self.key(x), self.heads).transpose(2, 3)
        if padding is not None:
            weights = weights.masked_fill(padding, -1e4)  # exp gives 0, and float16 can hold it
        weights = weights.softmax(-1)
        weights = self.dropout(weights)
        return join_heads(weights @ split_heads(self.value(x), self.heads))


class AddAndNorm(nn.Module):
    """How both halves of a layer end: project, add the half's input, and normalise."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        self.dense, self.dropout = nn.Linear(inputs, width), nn.Dropout(dropout)
        self.LayerNorm = nn.LayerNorm(width, EPS)

    def forward(self, y: Tensor, x: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(y)) + x)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.self = SelfAttention(width, heads, dropout)
        self.output = AddAndNorm(width, width, dropout)

    def forward(self, x: Tensor, padding: Tensor | None) -> Tensor:
        return self.output(self.self(x, padding), x)


class Dense(nn.Module):
    """A linear layer and its activation."""

    def __init__(self, inputs: int, outputs: int, activation: nn.Module) -> None:
        self.dense, self.activation = nn.Linear(inputs, outputs), activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.dense(x))


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.attention = Attention(width, heads, dropout)
        self.intermediate = Dense(width, 4 * width, nn.GELU("tanh"))
        self.output = AddAndNorm(4 * width, width, dropout)

    def forward(self, x: Tensor, padding: Tensor | None = None) -> Tensor:
        x = self.attention(x, padding)
        return self.output(self.intermediate(x), x)


class Encoder(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, dropout: float) -> None:
        self.layer = nn.ModuleList([Layer(width, heads, dropout) for _ in range(layers)])

    def forward(self, x: Tensor, padding: Tensor | None) -> Tensor:
        for layer in self.layer:
            x = layer(x, padding)
        return x


class Bert(nn.Module):
    """From ids to one vector for each sequence, which is read from its first token."""

    def __init__(
        self, vocab_size: int, context: int, layers: int, width: int, heads: int, dropout: float
    ) -> None:
        check_heads(width, heads)
        self.context = context
        self.embeddings = Embeddings(vocab_size, context, width, dropout)
        self.encoder = Encoder(layers, width, heads, dropout)
        self.pooler = Dense(width, width, nn.Tanh())

    def forward(self, ids: Tensor, mask: Tensor | None, token_type_ids: Tensor | None) -> Tensor:
        check_ids(ids, self.context)
        padding = None if mask is None else mask[:, None, None, :] == 0
        return self.pooler(self.encoder(self.embeddings(ids, token_type_ids), padding)[:, 0])


class BertClassifier(nn.Module):
    def __init__(self, bert: Bert, width: int, num_labels: int, dropout: float) -> None:
        self.bert, self.dropout = bert, nn.Dropout(dropout)
        self.classifier = nn.Linear(width, num_labels)
        initialise(self)

    def forward(
        self,
        ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        return self.classifier(self.dropout(self.bert(ids, attention_mask, token_type_ids)))


def bert_base(
    num_labels: int = 2,
    *,
    vocab_size: int = 30522,
    context: int = 512,
    layers: int = 12,
    width: int = 768,
    heads: int = 12,
    dropout: float = 0.1,
    attention: str = "explicit",
) -> nn.Module:
    """BERT-base: (batch, tokens) ids in, (batch, num_labels) logits out.

    The model also takes an `attention_mask` that is 0 at padding, and `token_type_ids`. Its GELU
    is the tanh form, as in the original code. Lower the sizes for a small network.
    `attention` is "explicit" or "tiled", as for `gpt`.

    >>> with mg.device("meta"):
    ...     sum(p.numel() for p in models.bert_base().parameters())
    109483778
    """
    bert = Bert(vocab_size, context, layers, width, heads, dropout)
    choose_attention(bert, attention)
    return BertClassifier(bert, width, num_labels, dropout)
