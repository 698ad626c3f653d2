"""`shapes_only`, held to what a card does."""

import torch
from torch.nn import functional as F

from minigrad import pytorch as mgt


def test_grouped_heads_in_16_bits_store_no_table():
    with mgt.shapes_only(), mgt.MemoryTape() as tape:
        query, key = (torch.ones(1, n, 4096, 64).bfloat16().requires_grad_() for n in (8, 2))
        F.scaled_dot_product_attention(query, key, key, enable_gqa=True).sum().backward()
    assert key.grad.shape == key.shape and tape.peak < 4096 * 4096 * 2
