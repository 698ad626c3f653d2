"""Optimizers and learning-rate schedulers, with PyTorch's names."""

from minigrad.errors import missing
from minigrad.optim import lr_scheduler
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.rules import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
__getattr__ = missing("optim")
