"""What an op is."""

import copy
import inspect
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

from minigrad.backends import Array, Shape
from minigrad.errors import GraphError

Axes = Sequence[int | None]


class Op:
    """A pure function on arrays, with its derivative. Run one with `mg.apply(op, *inputs)`.

    `forward(xp, *inputs)` returns one array. `backward(xp, grad, *saved)` returns a gradient, or
    None, for each input; the engine undoes broadcasting. `xp` is NumPy, CuPy or meta. Neither may
    change its arguments, or depend on anything but them and the op's attributes: the engine runs
    an op on meta to measure it, and runs it again to recompute its result.

    >>> class Cube(mg.Op):
    ...     saves = ("x",)
    ...     def forward(self, xp, x):
    ...         return x * x * x
    ...     def backward(self, xp, grad, x):
    ...         return 3 * x * x * grad
    >>> x = mg.tensor(2.0, requires_grad=True)
    >>> mg.apply(Cube(), x).backward()
    >>> x.grad.item()
    12.0

    Attributes:
        saves: what `backward` reads, and so what stays in memory: names of `forward`'s
            arguments, "result", or names in `extras`.
        only_for: maps a name in `saves` to the one input whose gradient reads it. If that input
            needs no gradient, it is not saved, and `backward` gets None.
        extras: names for further arrays that `forward` returns after its result, for `backward`
            alone to read.
        in_place: both methods take `out=`, and can write their first result there even though
            it is their first input, or either of two.
        precision: the result's dtype under `autocast`, which gives the op float32 pieces to work
            on. "input" is the widest input's; "half" and "single" are always 16 bits and
            float32. "exact" is for an op that only moves or picks items, which autocast leaves be.
        needs: in `backward`, whether each input needs a gradient.
        shapes: in `backward`, the shape of each input.
    """

    name: ClassVar[str] = "op"
    saves: ClassVar[tuple[str, ...]] = ()
    only_for: ClassVar[dict[str, str]] = {}
    extras: ClassVar[tuple[str, ...]] = ()
    in_place: ClassVar[bool] = False
    precision: ClassVar[Literal["input", "half", "single", "exact"]] = "input"
    needs: tuple[bool, ...] = ()
    shapes: tuple[Shape, ...] = ()
    _places: ClassVar[list[tuple[int, int | None]]] = []

    def forward(self, *args: Any, **kwargs: Any) -> Array:
        """Compute the result from `(xp, *inputs)`."""
        raise NotImplementedError(f"Give {type(self).__name__} a `forward(self, xp, ...)`.")

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the inputs' gradients from `(xp, grad, *saved)`."""
        raise GraphError(f"{self.name} has no derivative. Give it a `backward`, or `detach()`.")

    def independent_axis(self, *shapes: Any) -> Axes | None:
        """An axis along which the op can be run a piece at a time, or None if it has none.

        Given the inputs' shapes, it returns where that axis is in each input, in the result and
        in each extra. None marks an input that every piece reads whole, such as a weight.
        """
        return None

    def __init_subclass__(cls) -> None:
        """Name the op, and find where each value in `saves` stands among inputs and results."""
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        inputs = list(inspect.signature(cls.forward).parameters)[2:]
        results = ["result", *cls.extras]
        place = {name: i for i, name in [*enumerate(inputs), *enumerate(results, -len(results))]}
        if unknown := {*cls.saves, *cls.only_for.values()} - set(place):
            raise TypeError(
                f"{cls.__name__} saves {sorted(unknown)}, but `saves` must be a tuple of names "
                f"from {list(place)}."
            )
        cls._places = [(place[name], place.get(cls.only_for.get(name, ""))) for name in cls.saves]

    def _for_node(self, arrays: Sequence[Array], parents: Sequence[object]) -> Self:
        """A copy that knows `needs` and `shapes`. The op itself can then serve any other node."""
        op = copy.copy(self) if hasattr(self, "__slots__") else object.__new__(type(self))
        if self.__dict__:
            op.__dict__.update(self.__dict__)
        shapes = []
        for array in arrays:
            shapes.append(getattr(array, "shape", ()))
        op.needs, op.shapes = tuple(map(bool, parents)), tuple(shapes)
        return op

    def _select(self, values: Sequence[Any]) -> list[Any]:
        """Out of the inputs followed by the results, the arguments of `backward`."""
        selected = []
        for place, reader in self._places:
            selected.append(values[place] if reader is None or self.needs[reader] else None)
        return selected

    def _signature(self) -> Any:
        """Equal for two ops that cost the same on the same shapes."""
        return type(self), *vars(self).items()
