"""Cutting a dataset into batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minigrad.core import Tensor
from minigrad.errors import ShapeError, missing
from minigrad.ops.creation import tensor
from minigrad.ops.random import get_rng_state, manual_seed, next_seed, set_rng_state
from minigrad.ops.shapes import stack

__all__ = ["DataLoader", "Dataset", "TensorDataset"]
__getattr__ = missing("utils.data")


class Dataset:
    """A base for your own data: give it `__len__` and `__getitem__`."""

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"Give {type(self).__name__} a `__getitem__` method.")


class TensorDataset(Dataset):
    """Tensors or NumPy arrays with a row for each sample. Arrays stay on the host until batched."""

    def __init__(self, *tensors: Any) -> None:
        if len({len(x) for x in tensors}) != 1:
            raise ShapeError(f"Give one row for each sample; got {[len(x) for x in tensors]} rows.")
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(x[index] for x in self.tensors)


class DataLoader:
    """Batches from anything with a length and items. The last may be short, unless `drop_last`.

    With `shuffle`, each pass has a new order. It comes from `seed`, or else from `manual_seed`.
    With a `seed`, so does any noise that the dataset draws. Batches can then be skipped, as when a
    run resumes, and the random stream of the rest of the program stays where it is.

    >>> data = mg.utils.data.TensorDataset(mg.zeros(5, 3), mg.arange(5))
    >>> [y.tolist() for x, y in mg.utils.data.DataLoader(data, batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size must be a whole number, 1 or more, not {batch_size!r}.")
        self.dataset, self.batch_size = dataset, batch_size
        self.shuffle, self.drop_last = shuffle, drop_last
        self._rng = None if seed is None else np.random.default_rng(seed)

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            (self._rng or np.random.default_rng(next_seed())).shuffle(order)
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            make = self._seeded_batch if self._rng else self._batch
            yield make(order[start : start + self.batch_size])

    def _seeded_batch(self: Any, rows: np.ndarray) -> Any:
        outer = get_rng_state()
        try:
            manual_seed(self._rng.spawn(1)[0].integers(2**63))
            return self._batch(rows)
        finally:
            set_rng_state(outer)

    def _batch(self, rows: np.ndarray) -> Any:
        if type(self.dataset).__getitem__ is TensorDataset.__getitem__:  # which takes many rows
            return tuple(map(_as_input, self.dataset[rows]))
        samples = [self.dataset[row] for row in rows.tolist()]
        if isinstance(samples[0], dict):
            return {key: _join([sample[key] for sample in samples]) for key in samples[0]}
        if isinstance(samples[0], tuple | list):
            return tuple(_join(list(column)) for column in zip(*samples))
        return _join(samples)


def _join(samples: list[Any]) -> Tensor:
    return _as_input(stack(samples) if isinstance(samples[0], Tensor) else samples)


def _as_input(batch: Any) -> Tensor:
    return batch._label("input") if isinstance(batch, Tensor) else tensor(batch)
