"""`save_memory`, the memory tape and the planners, for real PyTorch models. Import it as `mgt`:

    from minigrad import pytorch as mgt

It needs PyTorch, which the rest of minigrad never imports.
"""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "minigrad.pytorch needs PyTorch. Install it with: python -m pip install torch", name="torch"
    )

from minigrad.pytorch.advice import Advice, advise
from minigrad.pytorch.planning import sublinear
from minigrad.pytorch.saving import save_memory
from minigrad.pytorch.shapes import shapes_only
from minigrad.pytorch.tape import MemoryTape

__all__ = ["Advice", "MemoryTape", "advise", "save_memory", "shapes_only", "sublinear"]
