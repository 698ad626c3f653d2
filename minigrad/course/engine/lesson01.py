"""What lesson 1 adds to the reader's engine: values, ops and backward."""

import itertools

import numpy as np

import minigrad as mg

if mg.device("auto") == "cuda":
    import cupy as xp
else:
    import numpy as xp


clock = itertools.count()


class Value:
    """An array that remembers how it was computed."""

    def __init__(self, data, op="leaf", inputs=(), derivative=None):
        self.data = xp.asarray(data)
        self.shape, self.grad = self.data.shape, None
        self.op, self.inputs, self.derivative = op, inputs, derivative
        self.time = next(clock)

    def __add__(self, other):
        return add(self, other if isinstance(other, Value) else Value(other))

    def __mul__(self, other):
        return multiply(self, other if isinstance(other, Value) else Value(other))

    __radd__, __rmul__ = __add__, __mul__  # for a number on the left, as in 2 * x


def add(a, b):
    """a + b. Its slope is 1 for both inputs."""
    return Value(a.data + b.data, "add", (a, b), lambda g: (g, g))


def multiply(a, b):
    """a * b. Its slope for each input is the other input."""
    return Value(a.data * b.data, "multiply", (a, b), lambda g: (g * b.data, g * a.data))


def youngest_first(result):
    """`result` and every value that it came from, in reverse topological order."""
    found, stack = set(), [result]
    while stack:
        value = stack.pop()
        if value not in found:
            found.add(value)
            stack += value.inputs
    return sorted(found, key=lambda value: -value.time)


def visit(value, grads):
    """Pass a value's complete gradient to its inputs or, for a leaf, add it to `.grad`."""
    grad = grads.pop(value)
    if not value.inputs:
        value.grad = grad if value.grad is None else value.grad + grad
        return
    for source, share in zip(value.inputs, value.derivative(grad)):
        while share.ndim > len(source.shape):  # broadcasting put an axis in front
            share = share.sum(axis=0)
        grads[source] = grads.get(source, 0) + share


def backward(result):
    """Add the gradient of `result` to the `.grad` of every leaf that it came from."""
    grads = {result: xp.ones_like(result.data)}
    for value in youngest_first(result):
        visit(value, grads)


def matmul(a, b):
    """The matrix product. Its derivative reads both inputs."""
    return Value(a.data @ b.data, "matmul", (a, b), lambda g: (g @ b.data.T, a.data.T @ g))


def relu(a):
    """max(a, 0). Its derivative reads its output."""
    out = xp.maximum(a.data, 0)
    return Value(out, "relu", (a,), lambda g: (g * (out > 0),))


def cross_entropy(scores, labels):
    """The mean loss of rows of scores, given the right label for each row."""
    p = xp.exp(scores.data - scores.data.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)  # each row of p now adds up to 1
    right = xp.eye(p.shape[1])[xp.asarray(labels)]  # 1 at the right answer, 0 elsewhere
    loss = -xp.log((p * right).sum(axis=1)).mean()
    return Value(loss, "cross_entropy", (scores,), lambda g: (g * (p - right) / len(p),))


def new_weights():
    """Small random weights, the same on every call."""
    rng = np.random.default_rng(0)
    return [Value(rng.uniform(-1, 1, shape) / 8) for shape in [(64, 64), 64, (64, 10), 10]]


def network(weights, pixels):
    """Ten scores for each row of pixels."""
    w1, b1, w2, b2 = weights
    hidden = relu(matmul(Value(pixels), w1) + b1)
    return matmul(hidden, w2) + b2


def accuracy(weights, pixels, labels):
    """The share of the rows whose highest score is the right one."""
    return float((network(weights, pixels).data.argmax(axis=1) == xp.asarray(labels)).mean())
