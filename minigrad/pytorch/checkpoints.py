"""Running a module again in backward, just as it ran the first time."""

import random
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.weak import WeakIdKeyDictionary

from minigrad.errors import GraphError
from minigrad.pytorch import ops, private

SMALL = 2**16  # elements in a buffer that is quicker to keep than to compare
OTHER_STREAMS: Any = (random.getstate, random.setstate), (np.random.get_state, np.random.set_state)
INPUT = object()  # marks the place of a block's input among its arguments


def warn(message: str) -> None:
    warnings.warn(f"`save_memory` {message}", stacklevel=2)


def _refuse_replicas() -> None:
    raise GraphError("`nn.DataParallel` cannot copy what `save_memory` did. Use DDP, or one GPU.")


class Treated:
    """Takes the place of one module's `forward`, so that its class and `state_dict` stay."""

    run: Any  # a subclass's method, which takes the `args` and `kwargs` of a call in training

    def __init__(self, module: nn.Module) -> None:
        self.owner: Any = weakref.ref(module)  # with no cycle, `del model` frees it at once
        self.replaced = vars(module).get("forward")  # another library may have been here first
        module.forward = self
        vars(module)[private.REPLICATE] = _refuse_replicas

    def remove(self) -> None:
        del self.owner().forward, vars(self.owner())[private.REPLICATE]
        if self.replaced:
            self.owner().forward = self.replaced

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The module's own `forward`."""
        return self.replaced or MethodType(type(self.owner()).forward, self.owner())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.owner().training and torch.is_grad_enabled():
            if torch.compiler.is_compiling():
                return torch.compiler.disable(self.run_uncompiled)(args, kwargs)
            return self.run(args, kwargs)
        result = self.__wrapped__(*args, **kwargs)
        x = first_tensor(result)
        if x is not None and x.grad_fn and not torch.compiler.is_compiling():
            x.register_hook(lambda _: warn("does nothing in eval mode. Call `model.train()`."))
        return result

    def run_uncompiled(self, args: tuple, kwargs: dict) -> Any:
        warn("runs a module outside `torch.compile`. Compile its parts instead.")
        return self.run(args, kwargs)

    def decline(self, why: str, args: tuple, kwargs: dict) -> Any:
        warn(f"leaves {type(self.owner()).__name__} as it is: {why}.")
        return self.__wrapped__(*args, **kwargs)

    # A copy or a pickle of the module must run its own weights.

    def __getstate__(self) -> dict:
        return vars(self) | {"owner": self.owner()}

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state, owner=weakref.ref(state["owner"]))


class Moment:
    """All that a module's call depends on besides its arguments, as the call begins."""

    def __init__(self, module: nn.Module, *inputs: torch.Tensor) -> None:
        device = inputs[0].device
        self.name = type(module).__name__
        self.attributes = {part: _attributes_of(part) for part in module.modules()}
        self.buffers = {buffer: buffer.detach().clone() for buffer in module.buffers()}
        watched = *module.parameters(), *inputs
        self.versions = [(weakref.ref(x), private.version(x)) for x in watched]
        kinds = filter(torch.amp.is_autocast_available, {"cpu", device.type})
        self.autocast = [
            (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in kinds
        ]
        streams = [*OTHER_STREAMS, *map(ops.random_stream_of, {torch.device("cpu"), device})]
        for attributes in self.attributes.values():
            own = [x for x in attributes.values() if isinstance(x, torch.Generator)]
            streams += [(generator.get_state, generator.set_state) for generator in own]
        self.streams = [(get, put, get()) for get, put in streams]

    def let_go(self) -> None:
        """After a call, drop an earlier step's graph, and the copy of a large, unchanged buffer."""
        for attributes in self.attributes.values():
            for name, x in attributes.items():
                if isinstance(x, torch.Tensor) and x.grad_fn:
                    attributes[name] = x.detach().requires_grad_()
        for buffer, old in list(self.buffers.items()):
            if old.numel() > SMALL and ops.are_equal(buffer, old):
                del self.buffers[buffer]

    def check(self) -> None:
        """Raise if a tensor that it watches has changed."""
        for reference, version in self.versions:
            if (x := reference()) is not None and private.version(x) != version:
                raise self.too_late()

    def copy_of(self, buffer: torch.Tensor) -> torch.Tensor:
        return self.buffers[buffer].clone() if buffer in self.buffers else buffer

    def too_late(self) -> GraphError:
        return GraphError(
            f"A weight or an input of {self.name} has been changed in place, and `save_memory` "
            "needs the old values. Read the logits and call `backward()` before "
            "`optimizer.step()`. In a block, write `x = x + y` and `inplace=False` for its input."
        )

    @contextmanager
    def again(self) -> Iterator[None]:
        """Go back to that moment for a `with` block, and then forget what the block changed."""
        self.check()
        with ExitStack() as undo:
            for part, attributes in self.attributes.items():
                undo.callback(object.__setattr__, part, "__dict__", vars(part))
                buffers = {name: self.copy_of(x) for name, x in attributes["_buffers"].items()}
                lists = {name: x.copy() for name, x in own(attributes) if type(x) in (list, dict)}
                object.__setattr__(part, "__dict__", attributes | lists | {"_buffers": buffers})
            for get, put, state in self.streams:
                undo.callback(put, get())
                put(state)
            for settings in self.autocast:
                undo.enter_context(torch.autocast(*settings, cache_enabled=False))
            yield


class Checkpointed(Treated):
    """A block that stores only its input. Of `group` in a row, only the first stores even that."""

    made: WeakIdKeyDictionary = WeakIdKeyDictionary()  # the call that each output came from

    def __init__(self, module: nn.Module, group: int) -> None:
        super().__init__(module)
        self.group = group

    def run(self, args: tuple, kwargs: dict) -> Any:
        x = first_tensor((args, kwargs))
        if x is None:
            return self.decline("none of its arguments is a tensor", args, kwargs)
        if has_cache((args, kwargs)):
            why = "it fills a cache of keys and values. Pass `use_cache=False`"
            return self.decline(why, args, kwargs)
        previous, version = self.made.pop(x, (None, 0))
        if previous and (previous.place == self.group or version != private.version(x)):
            previous = None
        call = Call(self, x, (args, kwargs), previous)
        runs = [lambda: self.__wrapped__(*args, **kwargs)]  # the first, which then lets go of `x`

        def run() -> Any:
            return runs.pop()() if runs else call.run_for_backward()

        result = checkpoint(run, use_reentrant=False, preserve_rng_state=False)
        call.moment.check()
        call.moment.let_go()
        if self.group > 1 and (output := first_tensor(result)) is not None:
            self.made[output] = call, private.version(output)
        return result


class Call:
    """One call of a block. With a `previous` call, it gets its input by running that again."""

    def __init__(self, block: Checkpointed, x: torch.Tensor, arguments: Any, previous: Any) -> None:
        self.forward, self.previous = block.__wrapped__, previous
        self.place: int = previous.place + 1 if previous else 1
        self.input: Any = None if previous else x
        leaves, self.structure = private.tree_flatten(arguments)
        self.leaves = [INPUT if leaf is x else leaf for leaf in leaves]
        self.moment = Moment(block.owner(), *ops.tensors_in(leaves))

    def run(self) -> Any:
        if self.input is None:
            store_nothing = torch.autograd.graph.saved_tensors_hooks(lambda x: None, lambda x: x)
            with store_nothing:
                x = first_tensor(self.previous.run())
            self.input = x.detach().requires_grad_(x.requires_grad)
        leaves = [self.input if leaf is INPUT else leaf for leaf in self.leaves]
        args, kwargs = self.structure.unflatten(leaves)
        with self.moment.again():
            return self.forward(*args, **kwargs)

    def run_for_backward(self) -> None:
        try:
            self.run()
        finally:  # PyTorch stops the run by an exception, once it has all that backward needs
            if self.previous:
                self.input = None


def first_tensor(values: Any) -> Any:
    return next(ops.tensors_in(private.tree_leaves(values)), None)


def has_cache(arguments: Any) -> bool:
    """Whether one is an object that a block adds to, as it does to a `transformers.Cache`."""
    leaves = private.tree_leaves(arguments)
    return any(hasattr(x, "update") and not isinstance(x, Mapping | nn.Module) for x in leaves)


def own(attributes: dict[str, Any]) -> list[tuple[str, Any]]:
    """A module's attributes, less those that PyTorch gives to every module."""
    return [(name, x) for name, x in attributes.items() if name not in nn.Module.__annotations__]


def _attributes_of(module: nn.Module) -> dict[str, Any]:
    attributes = vars(module) | {"_buffers": vars(module)["_buffers"].copy()}
    if not any(hasattr(weight, "placements") for weight in module.parameters(recurse=False)):
        attributes["_parameters"] = attributes["_parameters"].copy()  # FSDP must swap its shards
    return attributes
