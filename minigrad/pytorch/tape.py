"""Recording a memory tape of PyTorch code: see every op, and hear when each storage is freed."""

import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn
from torch.nn.modules import module as hooks
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from minigrad.memory.explain import Explanation
from minigrad.memory.tape import Kernel, Lifetime, Tape
from minigrad.pytorch import ops, private

replaying: list[str] = []  # while a plan replays an op, this holds the path of the op's module
KIND_MADE_IN = {"backward": "backward", "step": "scratch"}  # other phases make activations


@dataclass
class _Buffer:
    """A storage's entry on the tape. What it is for often becomes clear only after it is made."""

    device: torch.device
    nbytes: int
    kind: str
    op: str = ""
    module: str = ""
    born: int = 0
    freed: int | None = None
    holder: str = ""
    recomputed: bool = False


class ModulePath:
    """Follows the calls of modules. `current` is a path such as "layers.3.mlp", or ""."""

    def __init__(self, on_new_model: Callable[[nn.Module], None]) -> None:
        self.on_new_model = on_new_model
        self.names: dict[int, str] = {}  # by id, so that no module is kept alive
        self.stack: list[str] = []

    @property
    def current(self) -> str:
        return self.stack[-1] if self.stack else ""

    def add(self, model: nn.Module) -> None:
        """Learn the names of a model's parts."""
        for name, module in model.named_modules(prefix=self.current):
            self.names.setdefault(id(module), name)
        self.on_new_model(model)

    @contextmanager
    def following(self) -> Iterator[None]:
        with (
            hooks.register_module_forward_pre_hook(self._enter),
            hooks.register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def _enter(self, module: nn.Module, args: Any) -> None:
        if id(module) not in self.names:
            self.add(module)
        self.stack.append(self.names[id(module)])

    def _leave(self, module: nn.Module, args: Any, result: Any) -> None:
        del self.stack[-1:]


class MemoryTape(Tape):
    """Measures the memory of a `with` block of PyTorch code. It is then a `minigrad.Tape`.

    It counts the storages that the block uses or makes on one `device`: the fullest GPU, if it uses
    any. It cannot see the workspace that a kernel allocates and frees inside itself.

    Args:
        owners: modules, optimizers and tensors to count even if the block does not use them.
            Give the model and its optimizer.

    >>> import torch
    >>> model = torch.nn.Linear(1024, 256, bias=False)
    >>> with MemoryTape(model) as tape:
    ...     model(torch.ones(1024)).sum().backward()
    >>> mg.format_size(tape.peak_of("parameter")), mg.format_size(tape.peak_of("gradient"))
    ('1.00 MiB', '1.00 MiB')
    """

    def __init__(self, *owners: nn.Module | torch.optim.Optimizer | torch.Tensor) -> None:
        for owner in owners:
            if not isinstance(owner, nn.Module | torch.optim.Optimizer | torch.Tensor):
                raise TypeError(
                    f"This tape takes PyTorch's modules, optimizers and tensors, but got a "
                    f"{type(owner).__module__}.{type(owner).__name__}. For minigrad's own "
                    "engine, use `mg.MemoryTape()`."
                )
        self._owners = owners
        self._kernels: list[Kernel] = []
        self._buffers: list[_Buffer] = []
        self._alive: dict[int, tuple[_Buffer, weakref.ref]] = {}  # by the storage's id
        self._modules = ModulePath(self._add_model)
        self._hooked: set[int] = set()  # the ids of the buffers whose gradients we listen for
        self._latest: list[weakref.ref] = []  # the results of the latest op
        self._stepping = False

    def __enter__(self) -> Self:
        if self._kernels:
            raise RuntimeError("A tape records once. Make a new `mgt.MemoryTape(...)`.")
        self._kernels.append(Kernel("", "start", 0))
        with ExitStack() as self._undo:
            for owner in self._owners:
                if isinstance(owner, nn.Module):
                    self._modules.add(owner)
                elif isinstance(owner, torch.Tensor):
                    self._find(owner)
                else:
                    self._add_optimizer(owner)
            self._undo.enter_context(self._modules.following())
            self._undo.enter_context(register_optimizer_step_pre_hook(self._before_step))
            self._undo.enter_context(register_optimizer_step_post_hook(self._after_step))
            self._undo.enter_context(ops.EachOp(self._run))
            self._undo = self._undo.pop_all()
        self._owners = ()
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()
        self._note_what_was_stored()
        self._alive.clear()

    @property
    def kernels(self) -> list[Kernel]:
        """A `Kernel` for each tick."""
        return self._kernels

    @property
    def lifetimes(self) -> list[Lifetime]:
        """A `Lifetime` for each storage, in order of birth."""
        return self._lifetimes_on(self.device)

    @property
    def device(self) -> torch.device:
        """The device whose memory the tape shows."""
        if not self._kernels:
            raise RuntimeError("This tape is blank. Record with `with mgt.MemoryTape() as tape:`.")
        devices = sorted({buffer.device for buffer in self._buffers}, key=str)  # "cpu", then "meta"
        gpus = [device for device in devices if device.type not in ("cpu", "meta")]
        if len(gpus) > 1:
            return max(gpus, key=lambda gpu: Tape(self._kernels, self._lifetimes_on(gpu)).peak)
        return (gpus or devices or [torch.device("cpu")])[0]

    def explain(self) -> Explanation:
        """What is alive at the peak, and who holds it, as text."""
        where = "" if self.device.index is None else f"On {self.device}, the fullest GPU. "
        return Explanation(where + super().explain())

    def _lifetimes_on(self, device: torch.device) -> list[Lifetime]:
        end = len(self._kernels)
        return [
            Lifetime(
                b.kind, b.op, b.module, b.nbytes, b.born, b.freed or end, b.holder, b.recomputed
            )
            for b in sorted(self._buffers, key=lambda b: b.born)
            if b.device == device
        ]

    # One op.

    def _run(self, op: Any, args: tuple, kwargs: dict) -> Any:
        if not op.is_view:
            self._note_what_was_stored()
        phase = self._phase()
        if op is not ops.aten.lift_fresh.default:  # whose argument is new: `torch.tensor([1, 2])`
            for tensor in _dense((args, tuple(kwargs.values()))):
                self._note_read(self._find(tensor), phase)

        result = op(*args, **kwargs)

        results = _dense([result])
        new = [tensor for tensor in results if self._is_new(tensor)]
        if new or ops.written_by(op, args, kwargs):  # a view takes no tick
            name = ops.name_of(op)
            for tensor in new:
                buffer = self._add(tensor, KIND_MADE_IN.get(phase, "activation"))
                buffer.op, buffer.born = name, len(self._kernels)
                buffer.module = replaying[-1] if replaying else self._modules.current
                buffer.recomputed = phase == "recompute"
            self._kernels.append(Kernel(name, phase, ops.work_of(op, args, kwargs, result)))
            self._latest = [weakref.ref(tensor) for tensor in results]
        return result

    def _phase(self) -> str:
        if replaying:
            return "recompute"
        if private.in_backward():  # a checkpoint turns gradients on again, to run its forward
            return "recompute" if torch.is_grad_enabled() or self._modules.stack else "backward"
        in_closure = torch.is_grad_enabled() or self._modules.stack
        return "step" if self._stepping and not in_closure else "forward"

    # Who holds an activation.

    def _note_what_was_stored(self) -> None:
        """Autograd makes an op's node after we have seen the op, so look one op later."""
        latest, self._latest = self._latest, []
        for node in {getattr(reference(), "grad_fn", None) for reference in latest} - {None}:
            for tensor in _dense(private.stored_by(node)):
                if entry := self._alive.get(id(tensor.untyped_storage())):
                    entry[0].holder = entry[0].holder or _op_of(node)

    def _note_read(self, buffer: _Buffer, phase: str) -> None:
        if buffer.kind == "activation" and not buffer.holder:
            if phase == "recompute" and not buffer.recomputed:
                buffer.holder = "checkpoint"
            elif phase == "backward" and private.running_node():
                buffer.holder = _op_of(private.running_node())

    # Storages.

    def _is_new(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage()
        entry = self._alive.get(id(storage))
        return entry is None or entry[0].nbytes != storage.nbytes()

    def _add(self, tensor: torch.Tensor, kind: str) -> _Buffer:
        storage = tensor.untyped_storage()
        key = id(storage)
        self._free(key)  # it may be a known storage with a new size
        buffer = _Buffer(tensor.device, storage.nbytes(), kind)
        self._alive[key] = buffer, weakref.ref(storage, lambda _: self._free(key))
        self._buffers.append(buffer)
        return buffer

    def _free(self, key: int) -> None:
        if entry := self._alive.pop(key, None):
            entry[0].freed = len(self._kernels)

    def _find(self, tensor: torch.Tensor) -> _Buffer:
        """A tensor's buffer. If we did not see it made, it is older than the tape."""
        entry = self._alive.get(id(tensor.untyped_storage()))
        buffer = entry[0] if entry else self._add(tensor, "input")
        if isinstance(tensor, nn.Parameter):
            buffer.kind = "parameter"
        if tensor.is_leaf and tensor.requires_grad and id(buffer) not in self._hooked:
            self._hooked.add(id(buffer))
            if buffer.kind in ("parameter", "input"):
                hook = tensor.register_post_accumulate_grad_hook(self._note_gradient)
                self._undo.enter_context(hook)
                self._note_gradient(tensor)
        return buffer

    def _label(self, values: Iterable[Any], kind: str, name: str) -> None:
        for tensor in _dense(values):
            buffer = self._find(tensor)
            buffer.kind, buffer.module = kind, name

    def _note_gradient(self, leaf: torch.Tensor) -> None:
        self._label([leaf.grad], "gradient", self._find(leaf).module)

    def _add_model(self, model: nn.Module) -> None:
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if not nn.parameter.is_lazy(tensor):
                self._label([tensor], "parameter", name)
                if tensor.is_leaf:
                    self._note_gradient(tensor)

    def _add_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                state = optimizer.state.get(parameter, {})
                self._label(state.values(), "optimizer", self._find(parameter).module)

    def _before_step(self, optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        self._stepping = True

    def _after_step(self, optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        self._stepping = False
        self._add_optimizer(optimizer)


def _dense(values: Iterable[Any]) -> list[torch.Tensor]:
    """The tensors among `values` that have a storage. A sparse gradient is two such tensors."""
    found = []
    for tensor in ops.tensors_in(values):
        if tensor.layout == torch.strided:
            found.append(tensor)
        elif tensor.is_sparse:
            with private.without_modes():
                found += private.sparse_parts(tensor.detach())
    return found


def _op_of(node: Any) -> str:
    """The op that a node belongs to: "log_softmax" for `LogSoftmaxBackward0`."""
    if node.name() == "_NoopSaveInputsBackward":  # how PyTorch 2.11 stores a checkpoint's inputs
        return "checkpoint"
    name = re.sub(r"(Function)?Backward\d*$", "", node.name())
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\dD)(?=[A-Z])", "_", name).lower()
