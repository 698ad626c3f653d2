"""A PyTorch step's rise in memory: by PyTorch's allocator, by our tape, and from shapes alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpu_jobs.common import MIB, Settings, header, is_emulated, row
from gpu_jobs.times import torch_device

TOLERANCE = 0.05
STYLES = "plain", "autocast", "planned"
RECORDED = "`max_memory_allocated`", "`mgt.MemoryTape`", "from shapes alone"


def transformer(small: bool, device: str) -> tuple[Any, Any]:
    import torch

    width, layers, batch, tokens = (32, 3, 2, 16) if small else (512, 6, 32, 512)
    blocks = [
        torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True, device=device)
        for _ in range(layers)
    ]
    return torch.nn.Sequential(*blocks), torch.randn(batch, tokens, width, device=device)


def loss_in(style: str, model: Any, device: str) -> Callable:
    import torch

    from minigrad import pytorch as mgt

    def loss(x: Any) -> Any:
        with torch.autocast(device, torch.float16, enabled=style == "autocast"):
            return model(x).float().square().mean()

    return mgt.sublinear(loss, "grid") if style == "planned" else loss


def step(model: Any, loss: Callable, x: Any) -> None:
    """From the same seed each time, and leaving no gradient."""
    import torch

    torch.manual_seed(0)
    loss(x).backward()
    model.zero_grad()


def taped_rise(style: str, model: Any, x: Any) -> tuple[int, Callable[[], None]]:
    """The rise of the second step, since the first plans and makes workspaces, and that step."""
    from minigrad import pytorch as mgt

    run_step = partial(step, model, loss_in(style, model, x.device.type), x)
    run_step()
    with mgt.MemoryTape(model, x) as tape:
        run_step()
    return tape.rise, run_step


def allocators_rise(run_step: Callable[[], None]) -> int:
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run_step()
    return torch.cuda.max_memory_allocated() - before


def largest_workspace(run_step: Callable[[], None]) -> tuple[int, str]:
    """The most that one op borrows from the allocator and gives back, which no tape can see."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    found = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
            torch.cuda.reset_peak_memory_stats()
            result = op(*args, **(kwargs or {}))
            borrowed = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
            found.append((borrowed, op.overloadpacket.__name__))
            return result

    with Watch():
        run_step()
    return max(found)


def same_gradients(model: Any, x: Any) -> bool:
    """Whether replays draw the same dropout masks from this device's generator."""
    import torch

    found = []
    for style in "plain", "planned":
        torch.manual_seed(0)
        loss = loss_in(style, model, x.device.type)(x)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        found.append(torch.cat([gradient.flatten() for gradient in gradients]))
    return bool((found[0] - found[1]).norm() <= 1e-3 * found[0].norm())


def run(settings: Settings) -> bool:
    device = torch_device()
    if device is None:
        print("Not run: PyTorch is not installed, or cannot use the GPU.")
        return True
    from minigrad import pytorch as mgt

    header("Rise, in MiB", "`max_memory_allocated`", "Tape", "From shapes alone", "Workspace")
    model, x = transformer(settings.small, device)
    all_agree, rows = True, {}
    for style in STYLES:
        tape, run_step = taped_rise(style, model, x)
        with mgt.shapes_only():
            predicted, _ = taped_rise(style, *transformer(settings.small, "cpu"))
        allocated, workspace, agrees = "no GPU", "", True
        if not is_emulated():
            truth = allocators_rise(run_step)
            unseen, op = largest_workspace(run_step)
            allocated, workspace = f"{truth / MIB:,.1f}", f"{unseen / MIB:,.1f} in `{op}`"
            least, most = (1 - TOLERANCE) * (truth - unseen), (1 + TOLERANCE) * truth
            agrees = all(least <= ours <= most for ours in (tape, predicted))
            rises = zip(RECORDED, (truth, tape, predicted))
            rows[style] = {column: round(rise / MIB) for column, rise in rises}
        label = f"A transformer, {style}" + ("" if agrees else " **(disagrees)**")
        row(label, allocated, f"{tape / MIB:,.1f}", f"{predicted / MIB:,.1f}", workspace)
        all_agree = all_agree and agrees
    about = "One step's rise in MiB, for six transformer layers of width 512 and 32 × 512 tokens."
    settings.record("torch_memory", about, rows)
    is_right = same_gradients(model, x)
    print(f"\nThe planned gradients {'equal' if is_right else '**differ from**'} the plain ones.")
    return all_agree and is_right
