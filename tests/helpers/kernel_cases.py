"""Each op with inputs large enough that its temporaries stand out."""

import numpy as np

import minigrad as mg
from minigrad.ops import (
    arguments,
    arithmetic,
    attention,
    casts,
    composed,
    creation,
    dropout,
    elementwise,
    host,
    indexing,
    linear,
    linear_loss,
    logic,
    losses,
    norms,
    reductions,
    shapes,
    softmax,
    windows,
    writes,
)

ABSTRACT = (
    elementwise.Pointwise,
    windows.Sliding,
    arithmetic.Broadcasting,
    arguments.RowByRow,
    norms.ByChannel,
)


def builtin_ops():
    found, stack = set(), [mg.Op]
    while stack:
        stack += (subclasses := stack.pop().__subclasses__())
        found.update(op for op in subclasses if op.__module__.startswith("minigrad.ops."))
    return found - set(ABSTRACT)


def cases():
    """(op, inputs) by name."""
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.random(shape, np.float32) + 0.5

    x, y, row, images = floats(1000, 600), floats(1000, 600), floats(600), floats(9, 32, 40, 40)
    channel, ids, f32 = floats(32), rng.integers(600, size=1000), np.dtype("f")
    one, two, three, array = (1, 1), (2, 2), (3, 3), indexing.Index.ARRAY
    pointwise = [op for op in elementwise.Pointwise.__subclasses__() if op in builtin_ops()]
    pointwise.remove(elementwise.Clamp)
    binary = arithmetic.Add, arithmetic.Sub, arithmetic.Mul, arithmetic.Div
    heads, sees = floats(2, 600, 3, 32).swapaxes(1, 2), floats(1, 1, 600, 600) > 1
    short, vocabulary = floats(9, 4, 100, 32), floats(4200, 64)
    listed = [
        *((op(), x) for op in pointwise),
        *((op(), *inputs) for op in binary for inputs in ((x, y), (x, row), (x, 2.0), (x.T, y.T))),
        *((arithmetic.Pow(exponent), x) for exponent in (0.5, 2, 3, 4)),
        (elementwise.Clamp(0.7, 1.2), x),
        (elementwise.Relu(), x.T),
        (casts.Cast(np.dtype("d")), x.T),
        (arithmetic.Extreme("maximum"), x, y),
        (logic.Where(), x, y, x > y),
        (logic.Logic("less"), x, y),
        (arithmetic.Power(), x, y),
        (composed.Check("{}"), x, x < 0),
        (losses.BinaryCrossEntropy(), x / 2, y / 2),
        (
            windows.ConvTranspose2d(two, two, (0, 0), one, 1, (80, 80)),
            images,
            floats(32, 8, 2, 2),
            None,
        ),
        (dropout.Dropout(0.1), x, 12345),
        (linear.Matmul(), x, y.T),
        (linear.Matmul(), images.swapaxes(1, 2), floats(40, 50)),
        (linear.Linear(), x.reshape(10, 100, 600), y[:600], row),
        (norms.LayerNorm(1e-5), x, row, row),
        (norms.RmsNorm(1e-5), x, row, 0),
        (norms.Moments(), images),
        (norms.BatchNorm(1e-5, True), images, channel, channel, channel, channel),
        (norms.BatchNorm(1e-5, True), x, row, row, row, row),
        (reductions.Sum((1,)), x),
        (reductions.Select("max", 1), x),
        (reductions.Select("argmax", 1), x),
        (reductions.Select("argmax", 0), x),
        (shapes.Reshape((1000, 600)), x.T),
        (shapes.Permute((1, 0)), x),
        (shapes.Expand((1000, 600)), row),
        (shapes.Cat(1), x, y),
        (shapes.Cat(1), x.T, y.T),
        (indexing.Index((slice(0, 300), ...), ()), x),
        (indexing.Index((array, ...), (1000,)), x, ids),
        (indexing.Index((slice(None), array, ...), (600,)), x, ids),
        (indexing.Embedding((array,), (1000,)), x, ids),
        (indexing.Gather((None, array), (600,)), x, ids[:600] + 0 * ids[:, None]),
        (creation.Range((10**6,)),),
        (softmax.Softmax(), x),
        (softmax.Softmax(), x.T),
        (softmax.LogSoftmax(), x),
        (losses.CrossEntropy(-100), x, ids),
        (windows.Conv2d(three, one, one, one, 1), images, floats(32, 32, 3, 3), channel),
        (windows.Conv2d(three, two, one, one, 2), images, floats(64, 16, 3, 3), None),
        (windows.Conv2d(one, one, (0, 0), one, 1), images, floats(64, 32, 1, 1), None),
        (windows.MaxPool2d(three, two, one, one), images),
        (windows.AvgPool2d(two, two, (0, 0), one), images),
        (creation.Full(x.shape, 1.0, f32),),
        (host.Handover(x.copy, x.shape, f32),),
        (host.Upload(x.copy, x.shape, f32),),
        (writes.Update("add"), floats(1000, 600), y),
        (writes.Assign((array, ...), (1000,)), floats(1000, 600), y, ids),
        (attention.Attention(0.2, True, 0.1, f32), heads, heads, heads, None, 12345),
        (attention.Attention(0.2, False, 0, f32), heads, heads[:, :1], heads[:, :1], sees, 0),
        (attention.Attention(0.2, False, 0, f32), short, short, short, floats(1, 4, 100, 100), 0),
        (linear_loss.LinearCrossEntropy(-100), floats(1000, 64), vocabulary, floats(4200), ids),
    ]
    return {f"{op.name}-{i}": (op, inputs) for i, (op, *inputs) in enumerate(listed)}
