"""What one of PyTorch's ops reads, writes and costs."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from minigrad.errors import GraphError
from minigrad.pytorch import private

aten = torch.ops.aten
WORK_PER_BYTE = 20  # as in our own engine
BATCH_NORMS = aten.native_batch_norm, aten.cudnn_batch_norm, aten.miopen_batch_norm
ATTENTION = re.compile("_scaled_dot_product_(flash|efficient|cudnn)_attention")


class EachOp(private.DispatchMode):
    """Inside a `with` block, `run(op, args, kwargs)` is called in place of each op."""

    supports_higher_order_operators = True  # so that we can say what is wrong with them

    def __init__(self, run: Callable[[Any, tuple, dict], Any]) -> None:
        super().__init__()
        self.run = run

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not hasattr(op, "overloadpacket"):
            raise GraphError(
                f"A tape or a plan cannot see inside `{op.name()}`, which is made for "
                "`torch.compile`. For attention, use `F.scaled_dot_product_attention` here."
            )
        if op.namespace == "prim":  # a question about a fake tensor. An error here kills Python
            return op(*args, **(kwargs or {}))
        return self.run(op, args, kwargs or {})


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors among an op's arguments or results, some of which may be lists."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two tensors hold the same values. Those that have none pass."""
    if a.is_meta or isinstance(b, private.FakeTensor):
        return True
    return a.shape == b.shape and torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)


def random_stream_of(device: torch.device) -> tuple[Any, Any]:
    """The functions that get and set the state of a device's generator."""
    if device.type in ("cpu", "meta"):
        return torch.get_rng_state, torch.set_rng_state
    module = torch.get_device_module(device)
    return partial(module.get_rng_state, device), partial(module.set_rng_state, device=device)


def name_of(op: Any) -> str:
    """A short name: "mm" for `aten.mm.default`."""
    return op.overloadpacket.__name__.lstrip("_")


def written_by(op: Any, args: tuple, kwargs: dict) -> list[torch.Tensor]:
    """The arguments whose bytes this call changes."""
    if op.overloadpacket in BATCH_NORMS:  # they update the running statistics, and do not say so
        is_training = args[5]
        return list(tensors_in(args[3:5])) if is_training else []
    written = (args[i] if i < len(args) else kwargs.get(name) for i, name in _written_slots(op))
    return list(tensors_in(written))


@cache
def _written_slots(op: Any) -> list[tuple[int, str]]:
    if torch.Tag.inplace_view in op.tags and not name_of(op).startswith("resize"):
        return []  # `x.t_()` changes a shape, and no bytes
    arguments = enumerate(private.schema(op).arguments)
    return [(i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write]


def work_of(op: Any, args: tuple, kwargs: dict, result: Any) -> int:
    """FLOPs + 20 x bytes read and written. PyTorch has formulas for the ops whose FLOPs matter."""
    tensors = tensors_in((args, tuple(kwargs.values()), result))
    work = WORK_PER_BYTE * sum(t.numel() * t.element_size() for t in tensors)
    packet = op.overloadpacket
    if ATTENTION.match(packet.__name__):
        work += _attention_flops(args, is_backward=packet.__name__.endswith("backward"))
    elif packet in flop_registry:
        work += flop_registry[packet](*args, **kwargs, out_val=result)
    return int(work)


def _attention_flops(args: tuple, is_backward: bool) -> int:
    """PyTorch has no formula for its CPU kernel, and 2.11's refuses grouped heads.

    Forward multiplies once by the keys and once by the values. Backward does so three times and
    twice, since it makes the scores again.
    """
    query, key, value = args[1:4] if is_backward else args[:3]
    scores = query.shape[:-1].numel() * key.shape[-2]
    by_keys, by_values = (3, 2) if is_backward else (1, 1)
    return 2 * scores * (by_keys * key.shape[-1] + by_values * value.shape[-1])
