"""The lessons' data: 1,797 handwritten digits of 8 × 8 pixels, which come with scikit-learn.

They are the test set of "Optical Recognition of Handwritten Digits", made by E. Alpaydin (1998)
and kept in the UCI Machine Learning Repository.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.errors import require

__all__ = ["Digits", "load_digits"]

TRAINING = 1280  # which divides into batches of any power of two up to 256


@dataclass(frozen=True, repr=False)
class Digits:
    """Pixels from 0 to 1 and labels from 0 to 9, to train on and held out.

    They stay on the host, as NumPy arrays, so a memory tape counts only the batch in use.
    """

    x: np.ndarray
    y: np.ndarray
    held_out_x: np.ndarray
    held_out_y: np.ndarray

    def batch(self, size: int) -> tuple[mg.Tensor, mg.Tensor]:
        """The first `size` training digits and their labels, on the current device."""
        self._check_batch_size(size)
        return mg.tensor(self.x[:size]), mg.tensor(self.y[:size])

    def batches(
        self, size: int, count: int, seed: int = 0
    ) -> Iterator[tuple[mg.Tensor, mg.Tensor]]:
        """`count` batches of training digits, shuffled afresh for each pass over them.

        The order depends on the seed alone, so eight batches of 8 are one batch of 64, cut up.
        """
        self._check_batch_size(size)
        rng, waiting = np.random.default_rng(seed), np.empty(0, int)
        for _ in range(count):
            if len(waiting) < size:
                waiting = np.concatenate([waiting, rng.permutation(len(self.x))])
            rows, waiting = waiting[:size], waiting[size:]
            yield mg.tensor(self.x[rows]), mg.tensor(self.y[rows])

    def accuracy(self, model: nn.Module) -> float:
        """The share of held-out digits that `model` gets right. Its mode is put back after."""
        modes = [(module, module.training) for module in model.modules()]
        try:
            with mg.no_grad():
                scores = model.eval()(mg.tensor(self.held_out_x)).numpy()
        finally:
            for module, training in modes:
                module.training = training
        return float(np.mean(scores.argmax(axis=1) == self.held_out_y))

    def _check_batch_size(self, size: int) -> None:
        if not isinstance(size, int | np.integer) or not 1 <= size <= len(self.x):
            raise ValueError(f"A batch holds 1 to {len(self.x):,} digits, not {size!r}.")

    def __repr__(self) -> str:
        counts = f"{len(self.x):,} to train on, {len(self.held_out_x):,} held out"
        return f"Digits({counts}, each of shape {self.x.shape[1:]})"


def load_digits(images: bool = False) -> Digits:
    """The digits, always split the same way: as rows of 64 pixels, or as (1, 8, 8) `images`."""
    pixels, labels = require("sklearn.datasets", "course").load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    x, y = (pixels[order] / 16).astype(np.float32), labels[order].astype(np.int64)
    x = x.reshape(-1, 1, 8, 8) if images else x
    return Digits(x[:TRAINING], y[:TRAINING], x[TRAINING:], y[TRAINING:])
