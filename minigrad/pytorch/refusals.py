"""What a plan cannot replay. Each error names the user's line, and the fix."""

import linecache
import traceback
from collections.abc import Container
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from minigrad.errors import GraphError

RAW_BYTES = "numpy", "__array__", "data_ptr", "__dlpack__"
USE_A_CUSTOM_OP = "Wrap the kernel in `torch.library.custom_op`, or call it outside the plan."
USE_SAVE_MEMORY = "Use `mgt.save_memory(model)`, which works under DDP and FSDP."


def users_line() -> str:
    """The innermost running line that is neither PyTorch's nor ours."""
    for frame, number in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "") + "."
        if not module.startswith(("torch.", "minigrad.pytorch.", "contextlib.", "copy.")):
            file = frame.f_code.co_filename
            return f"{file}, line {number}: {linecache.getline(file, number).strip()}"
    return "an unknown line"


def refusal(what: str, fix: str, where: str = "") -> GraphError:
    return GraphError(f"`sublinear` cannot plan {what}.\n  At {where or users_line()}\n{fix}")


def unusual_tensor(tensor: torch.Tensor) -> GraphError:
    what = f"a {type(tensor).__name__} with layout {tensor.layout}"
    return refusal(what, "Use plain, dense tensors here, or do this part outside the plan.")


def checkpoint_inside() -> GraphError:
    fix = "The plan places its own, so take those out, or turn gradient checkpointing off."
    return refusal("a function with checkpoints or saved-tensor hooks", fix)


def backward_inside() -> GraphError:
    fix = "Return the loss, and call `backward()` or `autograd.grad` outside the function."
    return refusal("a function that takes a gradient itself, or uses `torch.func`", fix)


def check_not_parallel(model: torch.nn.Module) -> None:
    """A replay must not talk to other ranks, nor read a weight that is back in its shard."""
    for part in model.modules():
        if isinstance(part, torch.nn.parallel.DistributedDataParallel) or hasattr(part, "unshard"):
            raise refusal(f"a {type(part).__name__}, which talks to other ranks", USE_SAVE_MEMORY)


class NoRawBytes(TorchFunctionMode):
    """Stops other libraries from reaching an activation's bytes: we would not see them write."""

    def __init__(self, activations: Container[torch.UntypedStorage]) -> None:
        super().__init__()
        self.activations = activations

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(fn, "__name__", "")
        if name == "__deepcopy__":
            what = "a deep copy of a tensor, such as Lightning's `self.log` makes"
            raise refusal(what, "Log outside the planned function, or copy with `.clone()`.")
        if name in RAW_BYTES and args[0].untyped_storage() in self.activations:
            fix = f"To read values, use `.tolist()`. To compute: {USE_A_CUSTOM_OP}"
            raise refusal(f"`.{name}()`, through which other code could change a tensor", fix)
        return fn(*args, **(kwargs or {}))
