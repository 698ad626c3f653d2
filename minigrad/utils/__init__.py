"""`mg.utils.data` and `mg.utils.checkpoint`, where PyTorch has them."""

from minigrad.errors import missing
from minigrad.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
__getattr__ = missing("utils")
