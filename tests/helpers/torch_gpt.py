"""A GPT as people write it by hand, and a check that a model trains as its eager twin does."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

WORDS, WIDTH = 2048, 16


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 8 * WIDTH),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(8 * WIDTH, WIDTH),
            nn.Dropout(dropout),
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x))[:, None].chunk(3, dim=-1)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0])
        return x + self.mlp(self.norms[1](x))


class GPT(nn.Module):
    def __init__(self, depth=3, dropout=0.1):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList(Block(dropout) for _ in range(depth))
        self.embed.weight = self.head.weight

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def text(rows=20, length=32):
    """By default, two chunks of logits."""
    return torch.randint(3, WORDS, (rows, length), generator=torch.Generator().manual_seed(1))


def next_token_loss(model, tokens):
    return F.cross_entropy(model(tokens)[:, :-1].reshape(-1, WORDS), tokens[:, 1:].flatten())


def step(model, loss_fn, batch):
    """All that a step leaves behind."""
    model.zero_grad()
    torch.manual_seed(2)
    loss = loss_fn(model, batch)
    loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return loss.detach(), gradients, copy.deepcopy(model.state_dict()), torch.get_rng_state()


def assert_same_step(got, expected, tolerance=1e-5):
    """Each gradient is held to its own size, unless it is only the rounding of a zero."""
    torch.testing.assert_close(got[0], expected[0], rtol=tolerance, atol=0)
    assert got[1].keys() == expected[1].keys()
    largest = max(gradient.norm() for gradient in expected[1].values())
    for name, gradient in expected[1].items():
        scale = max(gradient.norm(), 1e-2 * largest)
        assert (got[1][name] - gradient).norm() <= tolerance * scale, name
    torch.testing.assert_close(got[2:], expected[2:], rtol=0, atol=0)
