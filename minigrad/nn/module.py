"""Modules: objects that own parameters, and find them among their attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from minigrad.backends import FLOATS, dtypes, mode
from minigrad.core import Tensor
from minigrad.core.journal import note_rebinding, note_tensor
from minigrad.core.switches import no_grad, uninterrupted
from minigrad.errors import ShapeError, name_as_missing
from minigrad.ops.sharing import share


class Parameter(Tensor):
    """A leaf that a module lists in `parameters()`."""

    __slots__ = ()

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        data = data.detach().contiguous()
        super().__init__(data._array, data.device)
        note_tensor(share(data, self))
        self.requires_grad_(requires_grad)._label("parameter")


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class Module:
    """Subclass it, set parameters and modules as attributes, and define `forward`.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = nn.Parameter(mg.ones(2))
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> list(nn.Sequential(Scale(), nn.ReLU()).state_dict())
    ['0.factor']
    """

    training = True
    _path = ""  # its name within the outermost module, for the tape
    _buffers: dict[str, bool] = {}  # the name of each buffer, and whether `state_dict` has it

    def __init__(self) -> None:
        """As in PyTorch, it does not call the `__init__` of a subclass's other bases."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's result. Call the module itself, not this."""
        raise NotImplementedError(f"Give {type(self).__name__} a `forward` method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with mode.using(module=self._path or mode.module):
            return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and type(value) is Tensor:
            raise TypeError(
                f"{name} is a parameter, and a plain tensor there would not be trained. Wrap it in "
                f"`nn.Parameter`, or use `{name}.copy_(...)` under `mg.no_grad()`."
            )
        note_rebinding(self, name)
        vars(self)[name] = value
        if isinstance(value, Module):
            for path, module in value.named_modules(_join(self._path, name)):
                vars(module)["_path"] = path
                module._label()
        elif isinstance(value, Parameter) or name in self._buffers:
            self._label()

    def _label(self) -> None:
        for name, x in vars(self).items():
            if isinstance(x, Parameter) or (name in self._buffers and x is not None):
                x._label("parameter", _join(self._path, name))

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Own a tensor that is not trained, such as a running mean."""
        self._buffers = self._buffers | {name: persistent}
        setattr(self, name, tensor)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """`setattr`, under PyTorch's name."""
        setattr(self, name, param)

    def add_module(self, name: str, module: Module) -> None:
        """Own a module under a name."""
        if not isinstance(module, Module):
            raise TypeError(f"Expected a module, such as `nn.ReLU()`, but got {module!r}.")
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise KeyError(
                f"{name!r} cannot name a module. Use text with no dot, and no method's name."
            )
        setattr(self, name, module)

    # Finding things

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules among its own attributes, each with its name."""
        return _once(pair for pair in vars(self).items() if isinstance(pair[1], Module))

    def children(self) -> Iterator[Module]:
        """The modules among its own attributes."""
        return (module for _, module in self.named_children())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """Itself and every module below it, each with its path."""
        return _once(self._walk(prefix))

    def _walk(self, path: str) -> Iterator[tuple[str, Module]]:
        yield path, self
        for name, value in vars(self).items():
            if isinstance(value, Module):
                yield from value._walk(_join(path, name))

    def _tensors(self) -> Iterator[tuple[str, Tensor, bool]]:
        """Each parameter and buffer under each of its names, and whether it is to be saved."""
        for path, module in self._walk(""):
            for name, x in vars(module).items():
                if isinstance(x, Parameter) or (name in module._buffers and x is not None):
                    yield _join(path, name), x, module._buffers.get(name, True)

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Every parameter with its name; one that is shared comes once."""
        return _once((name, x) for name, x, _ in self._tensors() if isinstance(x, Parameter))

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Every buffer with its name."""
        return _once((name, x) for name, x, _ in self._tensors() if not isinstance(x, Parameter))

    def modules(self) -> Iterator[Module]:
        """Itself and every module below it."""
        return (module for _, module in self.named_modules())

    def parameters(self) -> Iterator[Tensor]:
        """Every parameter; one that is shared comes once."""
        return (x for _, x in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        """Every buffer."""
        return (x for _, x in self.named_buffers())

    # Changing things

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and BatchNorm to training."""
        if not isinstance(mode, bool):
            raise ValueError(f"Call `train()` or `train(False)`, not with {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch dropout off, and BatchNorm to its running statistics. The graph is still built."""
        return self.train(False)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module below it, and then on itself."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of this module's parameters."""
        clear_gradients(self.parameters(), set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(self, *targets: Any, **named: Any) -> Self:
        """Move every tensor to a device, or every float to a dtype: all of them, or none."""
        moves = []
        for x in (*self.parameters(), *self.buffers()):
            new = x.detach().to(*targets, **named)
            moves.append((x, new if x.dtype.kind in FLOATS else x.to(new.device), x.grad))
        with uninterrupted():
            for x, new, grad in moves:
                x.data = new
                x.grad = grad if grad is None else grad.to(x.device, x.dtype)
        return self

    def cpu(self) -> Self:
        """Move every tensor to the cpu."""
        return self.to("cpu")

    def cuda(self) -> Self:
        """Move every tensor to the GPU."""
        return self.to("cuda")

    def bfloat16(self) -> Self:
        """Make every float a bfloat16."""
        return self.to(dtypes.bfloat16())

    def half(self) -> Self:
        """Make every float a float16."""
        return self.to(np.float16)

    def float(self) -> Self:
        """Make every float a float32."""
        return self.to(np.float32)

    def double(self) -> Self:
        """Make every float a float64."""
        return self.to(np.float64)

    def state_dict(self) -> dict[str, Tensor]:
        """Parameters and buffers by name. They share the module's bytes: `clone` for a snapshot."""
        return {name: x.detach() for name, x, saved in self._tensors() if saved}

    @no_grad()
    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values in, once all are known to fit. Returns the missing and unexpected keys."""
        own = self.state_dict()
        stored = {id(own[name]._array) for name in own if name in state_dict}
        missing = [name for name, x in own.items() if id(x._array) not in stored]  # or tied to one
        unexpected = [name for name in state_dict if name not in own]
        if strict and (missing or unexpected):
            raise KeyError(
                f"These are not this model's weights. Missing: {_some(missing)}. Unexpected: "
                f"{_some(unexpected)}. Build the model that they came from, or pass strict=False."
            )
        new = {name: x._operand(state_dict[name]) for name, x in own.items() if name in state_dict}
        shapes = {name: getattr(value, "shape", ()) for name, value in new.items()}
        if wrong := [
            f"{n} is {s}, not {own[n].shape}" for n, s in shapes.items() if s != own[n].shape
        ]:
            raise ShapeError(f"Some weights do not fit: {_some(wrong)}. Build the model to match.")
        new = {n: x.to(own[n].device) if isinstance(x, Tensor) else x for n, x in new.items()}
        with uninterrupted():
            for name, value in new.items():
                own[name].copy_(value)
        return missing, unexpected

    def __repr__(self) -> str:
        named = [(name, value) for name, value in vars(self).items() if isinstance(value, Module)]
        lines = "".join(f"\n({name}): {module!r}" for name, module in named).replace("\n", "\n  ")
        own = vars(self).items()
        shapes = ", ".join(f"{name}={x.shape}" for name, x in own if isinstance(x, Parameter))
        return f"{type(self).__name__}({shapes}{lines and lines + chr(10)})"


name_as_missing(
    Module,
    "register_backward_hook register_forward_hook register_forward_pre_hook "
    "register_full_backward_hook",
)


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif parameter.grad is not None:
            parameter.grad.zero_()


def _once(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in pairs:
        first.setdefault(id(value), (name, value))
    return iter(first.values())


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5) or "none"
