"""`save_memory` in the trainers that people use, on padded batches of varying length."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.nn import functional as F
from torch_gpt import GPT, WORDS, assert_same_step, next_token_loss, step, text

from minigrad import GraphError
from minigrad import pytorch as mgt

accelerate, bitsandbytes, lightning, peft, transformers = map(
    pytest.importorskip, ["accelerate", "bitsandbytes", "lightning", "peft", "transformers"]
)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:`save_memory`")]
EVERYTHING = {"checkpoint": "sqrt", "chunk_mlp": True}
ROWS = [{"input_ids": row[: 20 + 7 * n % (20 + n // 8)]} for n, row in enumerate(text(96, 64))]


def collate(rows):
    tokens = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    mask = tokens != 0
    return {"input_ids": tokens, "attention_mask": mask * 1, "labels": tokens.where(mask, -100)}


def loader():
    return torch.utils.data.DataLoader(ROWS, 24, collate_fn=collate)


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(vocab_size=WORDS, num_attention_heads=4, **sizes)
    return transformers.LlamaForCausalLM(config).train()


def with_lora(model, **options):
    torch.manual_seed(0)
    options |= {"target_modules": "all-linear", "lora_dropout": 0.1, "init_lora_weights": False}
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options)).train()


def own_loss(model, batch):
    return model(**batch).loss


def assert_trains_alike(train, build, tolerance=1e-4):
    """Compare how far each weight moves. The treated model must also run its blocks again."""
    moves, calls = [], []
    for model in build(), mgt.save_memory(build(), **EVERYTHING):
        start = torch.cat([p.detach().flatten() for p in model.parameters()])
        norm = next(m for name, m in model.named_modules() if name.endswith("input_layernorm"))
        calls.append([])
        norm.register_forward_hook(lambda *call: calls[-1].append(None))
        torch.manual_seed(0)
        train(model)
        moves.append(torch.cat([p.detach().flatten() for p in model.parameters()]) - start)
    assert (moves[1] - moves[0]).norm() < tolerance * moves[0].norm()
    assert len(calls[1]) >= 2 * len(calls[0])


def with_trainer(model, folder, **options):
    options |= {"optim": "sgd", "learning_rate": 0.5, "gradient_accumulation_steps": 2}
    options |= {"per_device_train_batch_size": 24, "num_train_epochs": 1, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, disable_tqdm=True, **options)
    transformers.Trainer(model, arguments, collate, ROWS).train()


@pytest.mark.parametrize("options", [{}, {"modules_to_save": ["lm_head"]}])
def test_trainer_with_peft(tmp_path, options):
    assert_trains_alike(lambda m: with_trainer(m, tmp_path), lambda: with_lora(llama(), **options))


@pytest.mark.parametrize(("precision", "tolerance"), [("no", 1e-4), ("bf16", 0.02)])
def test_accelerate(precision, tolerance):
    def train(model):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerator = accelerate.Accelerator(
            cpu=True, mixed_precision=precision, gradient_accumulation_steps=2
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        model, optimizer, batches = accelerator.prepare(model, optimizer, loader())
        for batch in batches:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
        accelerator.unwrap_model(model, keep_fp32_wrapper=False)
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)

    assert_trains_alike(train, llama, tolerance)


def test_lightning():
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = llama()

        def training_step(self, batch):
            loss = self.model(**batch).loss
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.5)

    def train(module):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=2, **quiet)
        trainer.fit(module, loader())

    assert_trains_alike(train, Module)


def test_qlora(tmp_path):
    def build():
        config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path, quantization_config=config, device_map="cpu"
        )
        assert isinstance(model.model.layers[0].mlp.up_proj, bitsandbytes.nn.Linear4bit)
        return with_lora(model)

    llama().save_pretrained(tmp_path)
    batch = collate(ROWS[:24])
    treated = mgt.save_memory(build(), **EVERYTHING)
    assert_same_step(step(treated, own_loss, batch), step(build(), own_loss, batch))


def test_compiled_it_is_right_and_says_that_blocks_are_not_compiled():
    eager, model = step(GPT(), next_token_loss, text()), mgt.save_memory(GPT(), **EVERYTHING)
    with pytest.warns(UserWarning, match="outside `torch.compile`") as caught:
        compiled = torch.compile(next_token_loss, backend="aot_eager")
        assert_same_step(step(model, compiled, text()), eager)
    assert not any("whole logits" in str(warning.message) for warning in caught)

    model = GPT()
    for block in model.blocks:
        block.mlp.compile(backend="aot_eager")
    assert_same_step(step(mgt.save_memory(model, "sqrt"), next_token_loss, text()), eager)


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    for module in *model.model.layers, model:
        fully_shard(module)
    return model


def outside_loss(model, batch):
    logits = model(batch["input_ids"], batch["attention_mask"]).logits
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), batch["labels"][:, 1:].flatten())


def on_one_rank(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    ddp = torch.nn.parallel.DistributedDataParallel
    ways = [
        (ddp, own_loss),
        (lambda model: ddp(model, find_unused_parameters=True), own_loss),  # as `Trainer` does
        (lambda model: ddp(model, find_unused_parameters=True), outside_loss),
        (lambda model: ddp(model, static_graph=True), outside_loss),
        (sharded, own_loss),
    ]

    def weights_after(model, loss_fn, batches):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for window in batches:
            for batch in window:
                (loss_fn(model, batch) / len(window)).backward()
            optimizer.step()
            optimizer.zero_grad()
        return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]

    batches = list(loader())
    expected = weights_after(llama(), own_loss, [batches[:2], batches[2:]])
    warnings.filterwarnings("error", "`save_memory`")
    for wrap, loss_fn in ways:
        model = wrap(mgt.save_memory(llama(), **EVERYTHING))
        got = weights_after(model, loss_fn, [[batch] for batch in batches[rank::2]])
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-6)
    for wrap in ddp, sharded:
        with pytest.raises(GraphError, match="(?s)talks to other ranks.*save_memory"):
            mgt.sublinear(own_loss)(wrap(llama()), batches[0])
    distributed.destroy_process_group()


def test_ddp_and_fsdp2_on_two_ranks_match_one_eager_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(on_one_rank, (tmp_path,), nprocs=2)


def test_minigrad_tape_on_a_script_that_uses_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    llama().save_pretrained("model")
    Path("train.py").write_text(
        "from test_trainers import transformers, with_trainer\n"
        "with_trainer(transformers.AutoModelForCausalLM.from_pretrained('model'), 'run')"
    )
    command = [sys.executable, "-m", "minigrad.course", "tape", "train.py"]
    out = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "after its second update" in out and "To shrink the logits" in out
