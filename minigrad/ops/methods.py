"""The one table that makes functions into a Tensor's methods: `x.tanh()` is `tanh(x)`."""

from minigrad.core import Tensor
from minigrad.core.backward import backward
from minigrad.errors import name_as_missing
from minigrad.ops import (
    arguments,
    arithmetic,
    casts,
    composed,
    creation,
    elementwise,
    host,
    indexing,
    leaves,
    linear,
    logic,
    reductions,
    shapes,
    softmax,
    writes,
)


class Methods:
    """Editors and mypy take this for a base of Tensor."""

    # The graph
    backward, detach, requires_grad_ = backward, leaves.detach, leaves.requires_grad_
    grad = property(leaves.grad, leaves.set_grad, leaves.set_grad)  # `del x.grad` sets it to None
    data = property(leaves.detach, leaves.set_data)
    _label, _operand = leaves.label, arguments.operand

    # To the host
    numpy, item, tolist, __array__ = host.numpy, host.item, host.tolist, host.as_array
    __bool__, __float__ = host.as_bool, host.as_float
    __int__, __index__ = host.as_int, host.as_index
    __repr__, __format__, __reduce__ = host.described, host.formatted, host.pickled

    # Copies
    to, cpu, cuda = casts.to, casts.cpu, casts.cuda
    clone, contiguous = casts.clone, casts.contiguous
    half, bfloat16, float, double = casts.half, casts.bfloat16, casts.float, casts.double
    long, bool, type_as = casts.long, casts.bool, composed.type_as
    new_zeros, new_ones, new_empty = creation.new_zeros, creation.new_ones, creation.new_empty
    new_full, new_tensor = creation.new_full, creation.new_tensor

    # Arithmetic
    add = __add__ = __radd__ = arithmetic.add
    sub = __sub__ = arithmetic.sub
    mul = __mul__ = __rmul__ = arithmetic.mul
    div = __truediv__ = arithmetic.div
    pow = __pow__ = arithmetic.pow
    matmul = __matmul__ = linear.matmul
    __rsub__, __rtruediv__ = arithmetic.rsub, arithmetic.rdiv
    __rpow__, __rmatmul__ = arithmetic.rpow, linear.rmatmul
    neg = __neg__ = arithmetic.neg
    maximum, minimum = arithmetic.maximum, arithmetic.minimum
    outer, bmm = composed.outer, composed.bmm

    # Functions of one input
    abs = __abs__ = elementwise.abs
    exp, log, sqrt = elementwise.exp, elementwise.log, elementwise.sqrt
    sin, cos, tanh = elementwise.sin, elementwise.cos, elementwise.tanh
    sigmoid, relu, clamp = elementwise.sigmoid, elementwise.relu, elementwise.clamp
    rsqrt, square = composed.rsqrt, composed.square

    # Masks
    eq, ne, __eq__, __ne__ = logic.eq, logic.ne, logic.equals, logic.differs  # type: ignore[assignment]
    lt, le, gt, ge = __lt__, __le__, __gt__, __ge__ = logic.lt, logic.le, logic.gt, logic.ge
    __and__, __or__, __invert__ = logic.bitwise_and, logic.bitwise_or, logic.bitwise_not
    isfinite, isnan, tril, triu = logic.isfinite, logic.isnan, logic.tril, logic.triu
    where, masked_fill = logic.keep_where, logic.masked_fill

    # Along dims
    sum, mean, norm = reductions.sum, reductions.mean, reductions.norm
    var, std, any, all = reductions.var, reductions.std, reductions.any, reductions.all
    max, amax, argmax = reductions.max, reductions.amax, reductions.argmax
    min, amin, argmin = reductions.min, reductions.amin, reductions.argmin
    log_softmax, softmax = softmax.log_softmax, softmax.softmax
    topk, multinomial = composed.topk, composed.multinomial

    # Shapes and items
    size, dim, numel, __len__ = shapes.size, shapes.dim, shapes.numel, shapes.length
    reshape, view, flatten, expand = shapes.reshape, shapes.view, shapes.flatten, shapes.expand
    squeeze, unsqueeze = shapes.squeeze, shapes.unsqueeze
    permute, transpose, T = shapes.permute, shapes.transpose, property(shapes.reversed_dims)
    __getitem__, __iter__, gather = indexing.index, indexing.iterate, indexing.gather
    split, chunk, unbind = indexing.split, indexing.chunk, composed.unbind
    t, view_as, expand_as = composed.t, composed.view_as, composed.expand_as
    repeat, repeat_interleave = composed.repeat, composed.repeat_interleave

    # In place
    add_, sub_, mul_, div_ = writes.add_, writes.sub_, writes.mul_, writes.div_
    copy_, fill_, zero_, __setitem__ = writes.copy_, writes.fill_, writes.zero_, writes.assign
    normal_, uniform_ = writes.normal_, writes.uniform_
    __iadd__, __isub__, __imul__, __itruediv__ = add_, sub_, mul_, div_
    __ipow__, __iand__, __ior__ = map(writes.augmented, (pow, __and__, __or__))


for name, method in vars(Methods).items():
    if callable(method) or isinstance(method, property):
        setattr(Tensor, name, method)

name_as_missing(
    Tensor,
    "argsort ceil clamp_ clip cumprod cumsum diag diagonal erf exp_ flip floor grad_fn index_add_ "
    "index_select int log1p log2 logsumexp masked_fill_ masked_select median mm narrow nonzero "
    "prod register_hook retain_grad roll round scatter scatter_ scatter_add_ sign sort type "
    "unfold unique",
)
