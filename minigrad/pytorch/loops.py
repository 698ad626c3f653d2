"""The code in a piece of advice, for the reader's `model`, `loss_fn`, `optimizer` and `loader`."""

import textwrap
from typing import Any, NamedTuple

import torch

from minigrad.pytorch import private
from minigrad.pytorch.copies import tensors_by_path

LOOP = """\
def count(batch):  # the terms that loss_fn takes the mean of
    {count}

batches = iter(loader)  # micro-batches of {micro_batch}
while window := list(itertools.islice(batches, {k})):
    total = sum(map(count, window))
    for batch in window:
{forward}
        {scaled}(loss * (count(batch) / total)).backward()
{step}
    optimizer.zero_grad()
    window.clear()"""
UNKNOWN_COUNT = 'raise NotImplementedError("return the number that loss_fn divides by")'
TRAINER = """\
arguments = transformers.TrainingArguments(
    per_device_train_batch_size={}, gradient_accumulation_steps={}, bf16={}, fp16={},
    use_cpu=not torch.cuda.is_available(),
)
trainer = transformers.Trainer(
    model, arguments, loader.collate_fn, loader.dataset, optimizers=(optimizer, None)
)
trainer.train()"""


class Way(NamedTuple):
    """A micro-batch, with the settings of `save_memory`, or a limit for `sublinear`, or neither."""

    micro_batch: int
    saving: tuple[Any, bool, bool] | None = None
    max_recompute: float | None = None

    def call(self) -> str:
        if self.saving:
            settings = "checkpoint={!r}, chunk_loss={}, chunk_mlp={}".format(*self.saving)
            return f"mgt.save_memory(model, {settings})"
        return f"mgt.sublinear(loss_fn, max_recompute={self.max_recompute})"

    def __str__(self) -> str:
        method = self.call() if self.saving or self.max_recompute else "no recomputation"
        return f"micro-batch {self.micro_batch}, with {method}"


def loop_for(model: Any, way: Way, k: int, precision: str, count: str) -> str:
    """A loop that weights each micro-batch by its count, and steps after a short window too."""
    count = "return 1" if k == 1 and count == UNKNOWN_COUNT else count
    lines = [*_opening("itertools", model, way), "model.train()"]
    forward, step = "loss = loss_fn(model, batch)", "optimizer.step()"
    if way.max_recompute is not None:
        lines, forward = [*lines, f"planned = {way.call()}"], "loss = planned(model, batch)"
    if precision != "float32":
        lines += ["device = next(model.parameters()).device.type"]
        forward = f"with torch.autocast(device, torch.{precision}):\n    {forward}"
    if precision == "float16":
        lines += ["scaler = torch.amp.GradScaler(device)"]
        step = "scaler.step(optimizer)\nscaler.update()"
    forward, step = textwrap.indent(forward, 8 * " "), textwrap.indent(step, 4 * " ")
    parts = {"forward": forward, "step": step, "scaled": "scaler.scale" * (precision == "float16")}
    return "\n".join([*lines, "", LOOP.format(count=count, k=k, **way._asdict(), **parts)])


def trainer_for(model: Any, way: Way, k: int, precision: str) -> str:
    code = TRAINER.format(way.micro_batch, k, precision == "bfloat16", precision == "float16")
    return "\n".join([*_opening("transformers", model, way), code])


def _opening(module: str, model: Any, way: Way) -> list[str]:
    lines = [f"import {module}", "import torch", "from minigrad import pytorch as mgt", ""]
    if hasattr(model, "save_pretrained"):  # `from_pretrained` gives the file's dtype by default
        lines += [f'assert model.dtype == {model.dtype}, "load it with the dtype that was sized"']
    return [*lines, way.call()] if way.saving else lines


def count_for(model: Any, batch: Any, loss: torch.Tensor) -> str:
    """Python for the terms in a batch's loss: the labels that are not padding, or the samples."""
    tensors, node = dict(tensors_by_path(batch)), _mean_behind(loss)
    kind, target, ignored = node.name() if node else "", None, -100
    if kind.startswith("Div") or kind.startswith("Nll") and private.class_weights(node) is not None:
        return UNKNOWN_COUNT
    paths = [path for path, x in tensors.items() if x.dtype == torch.long]
    found = [path for path in paths if "label" in path]
    is_shifted = generates(model) and not model.config.is_encoder_decoder
    if kind.startswith("Nll"):
        target, ignored = private.labels_of(node)
        found = found or paths
    if not found or kind.startswith("Mean"):
        return f"return len({next(iter(tensors), 'batch')})"
    if target is not None:  # or else a checkpoint hides it
        storage = target.untyped_storage()
        read = [path for path in paths if tensors[path].untyped_storage() is storage]
        found = read or found
        is_shifted = (is_shifted and not read) or target.numel() < tensors[found[-1]].numel()
    return f"return int(({found[-1]}{'[..., 1:]' * is_shifted} != {ignored}).sum())"


def _mean_behind(loss: torch.Tensor) -> Any:
    """The node that takes a loss's mean: a cross-entropy, a `mean`, or a sum ÷ a tensor."""
    node: Any = loss.grad_fn
    while node and (sources := [source for source, _ in node.next_functions if source]):
        if private.gradient_slots(node)[0].shape:  # it is not one number
            return None
        by_tensor = any(isinstance(x, private.FakeTensor) for x in private.stored_by(node))
        divides_a_sum = node.name().startswith("Div") and sources[0].name().startswith("Sum")
        if node.name().startswith(("NllLoss", "Mean")) or divides_a_sum and by_tensor:
            return node
        node = sources[0]
    return None


def generates(model: Any) -> bool:
    """Whether it is a Hugging Face model that writes text."""
    return hasattr(model, "can_generate") and model.can_generate()
