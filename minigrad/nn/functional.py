"""The layers and losses as functions, with PyTorch's names. Each is defined in `ops/`."""

from minigrad.errors import missing
from minigrad.ops.attention import scaled_dot_product_attention
from minigrad.ops.dropout import dropout
from minigrad.ops.elementwise import gelu, leaky_relu, relu, sigmoid, silu, softplus, tanh
from minigrad.ops.images import adaptive_avg_pool2d, interpolate, pad
from minigrad.ops.indexing import embedding
from minigrad.ops.linear import linear
from minigrad.ops.linear_loss import linear_cross_entropy
from minigrad.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    mse_loss,
    nll_loss,
)
from minigrad.ops.norms import batch_norm, group_norm, layer_norm, rms_norm
from minigrad.ops.softmax import log_softmax, softmax
from minigrad.ops.windows import avg_pool2d, conv2d, conv_transpose2d, max_pool2d

__all__ = [
    "avg_pool2d", "batch_norm", "conv2d", "cross_entropy", "dropout", "embedding", "gelu",
    "layer_norm", "linear", "log_softmax", "max_pool2d", "mse_loss", "relu",
    "scaled_dot_product_attention", "sigmoid", "softmax", "tanh",
    "adaptive_avg_pool2d", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "conv_transpose2d", "group_norm", "interpolate", "leaky_relu", "nll_loss", "pad", "rms_norm",
    "silu", "softplus", "linear_cross_entropy",
]  # fmt: skip
__getattr__ = missing("nn.functional")
