"""What all optimizers share."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

from minigrad.backends import allocation_of, mode
from minigrad.backends.probe import probe
from minigrad.core import Op, Tensor
from minigrad.core.switches import uninterrupted
from minigrad.nn.module import clear_gradients
from minigrad.ops.creation import zeros_like
from minigrad.ops.sharing import check_not_a_copy
from minigrad.ops.writes import write
from minigrad.optim.state import mismatch, same_form


def _shown_as_step(step: Callable[..., Any]) -> Any:
    """A subclass's own `step`, with its ops and its state drawn on a tape as ours are."""

    @functools.wraps(step)
    def shown(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with mode.using(phase="step"), uninterrupted():
            result = step(self, *args, **kwargs)
        for state in self.state.values():
            for x in state.values() if isinstance(state, dict) else [state]:
                if isinstance(x, Tensor) and allocation_of(x._array).kind == "scratch":
                    x._label("optimizer")
        return result

    return shown


def _in_order(params: Iterable[Any]) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError("A set has no fixed order, which a saved state needs. Give a list.")
    return list(params)


class Optimizer:
    """Changes parameters by their gradients. It reads `.grad`, and never clears it unasked.

    Attributes:
        defaults: the settings of a group that does not give its own.
        param_groups: dicts of "params" and the settings for them, such as "lr".
        state: for each parameter, its "step" count and the tensors that the optimizer keeps.
    """

    defaults: dict[str, Any] = {}

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        given = [] if isinstance(params, Tensor) else _in_order(params)
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Tensor, dict[str, Any]] = {}
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)
        if not self._parameters():
            raise ValueError("Give the optimizer a list of leaf tensors: `model.parameters()`.")

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            cls.step = _shown_as_step(vars(cls)["step"])  # type: ignore[method-assign]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Train more parameters: a dict of "params" and any settings that differ for them."""
        params = param_group["params"]
        new = [params] if isinstance(params, Tensor) else _in_order(params)
        group: dict[str, Any] = self.defaults | param_group | {"params": new}
        parameters = self._parameters() + new
        if not all(isinstance(p, Tensor) and p.is_leaf for p in new):
            raise ValueError("Give the optimizer a list of leaf tensors: `model.parameters()`.")
        if len(set(parameters)) < len(parameters):
            raise ValueError("A parameter is listed twice, so would move twice. List each once.")
        for name in ("lr", "momentum", "eps", "weight_decay"):
            if not group.get(name, 0) >= 0:
                raise ValueError(f"{name} must be 0 or more, not {group[name]}.")
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _slots(self, group: dict[str, Any]) -> tuple[str, ...]:
        """The names of the tensors kept for each parameter. They start as zeros."""
        return ()

    def _update(self, group: dict[str, Any], step: int) -> Op:
        """The op that updates `(parameter, gradient, *slots)` in place, for the `step`th time."""
        raise NotImplementedError(f"Give {type(self).__name__} a `step` method.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of this optimizer's parameters. None frees them; zeros do not."""
        clear_gradients(self._parameters(), set_to_none)

    def step(self) -> None:
        """Update each parameter that has a gradient. It changes all of them, or none."""
        with mode.using(phase="step", grad_enabled=False):
            updates = [
                self._prepare(p, group)
                for group in self.param_groups
                for p in group["params"]
                if p.grad is not None
            ]
            for op, tensors, _ in updates:
                device = tensors[0].device
                if device.ledger.limits:
                    arrays = [x._array for x in tensors]
                    cost = probe(op.forward, arrays, device.xp)
                    device.ledger.require(cost.scratch, op.name)
            with uninterrupted():
                for op, (p, *others), state in updates:
                    write(op, p, *others)
                    self.state[p] = state

    def _prepare(self, p: Tensor, group: dict[str, Any]) -> tuple[Op, list[Tensor], dict[str, Any]]:
        """Allocate all that an update needs."""
        check_not_a_copy(p)
        state = dict(self.state.get(p, {}))
        state["step"] = state.get("step", 0) + 1
        for name in self._slots(group):
            slot = state[name].to(p.device, p.dtype) if name in state else zeros_like(p)
            state[name] = slot._label("optimizer", allocation_of(p._array).module)
        slots = [state[name] for name in self._slots(group)]
        return self._update(group, state["step"]), [p, p.grad, *slots], state

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, with each parameter replaced by its number."""
        number = {p: i for i, p in enumerate(self._parameters())}
        groups = [g | {"params": [number[p] for p in g["params"]]} for g in self.param_groups]
        return {
            "state": {number[p]: dict(s) for p, s in self.state.items()},
            "param_groups": groups,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a copy of what `state_dict` returned."""
        try:
            groups, parameters = state_dict["param_groups"], self._parameters()
            settings = [*self.defaults, "params"]
            mine, theirs = (
                [[g[name] for name in settings] for g in each]
                for each in (self.state_dict()["param_groups"], groups)
            )
            fits = same_form(mine, theirs)
            for i, state in state_dict["state"].items():
                tensors = [x for x in state.values() if isinstance(x, Tensor) and x.ndim]
                fits = fits and i >= 0 and all(x.shape == parameters[i].shape for x in tensors)
        except (KeyError, IndexError, TypeError, AttributeError):
            fits = False
        if not fits:
            raise mismatch(self, "it has other settings, other parameters or other shapes")
        self.state = {parameters[i]: copy.deepcopy(s) for i, s in state_dict["state"].items()}
        for group, saved in zip(self.param_groups, groups):
            group.update(saved, params=group["params"])
