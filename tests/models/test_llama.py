"""Llama against a PyTorch version of its own, and SmolLM2 against `transformers`' logits."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch_models
from engine_helpers import assert_same

import minigrad as mg
from minigrad import models

pytest.importorskip("ml_dtypes")
torch = pytest.importorskip("torch")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {"context": 9, "layers": 2, "width": 16, "heads": 4, "kv_heads": 2, "mlp_width": 24}
CONFIG = {
    "model_type": "llama", "vocab_size": 11, "max_position_embeddings": 9, "num_hidden_layers": 2,
    "hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24,
    "rms_norm_eps": 1e-5, "rope_theta": 100_000, "tie_word_embeddings": True,
}  # fmt: skip


@pytest.mark.parametrize(("attention", "tied"), [("tiled", True), ("explicit", False)])
def test_the_loss_and_every_gradient_are_pytorchs(attention, tied):
    model = models.llama(11, attention=attention, tie_embeddings=tied, **SMALL).double()
    for p in model.parameters():  # large enough that positions and norms matter
        p.data.copy_(mg.randn(p.shape) / 2)
    theirs = {k: torch.tensor(v.numpy(), requires_grad=True) for k, v in model.state_dict().items()}
    text = np.random.default_rng(0).integers(11, size=(3, 10))
    logits = torch_models.llama(theirs, torch.tensor(text[:, :-1]), 2, 4)
    right = torch_models.F.cross_entropy(logits.transpose(1, 2), torch.tensor(text[:, 1:]))
    loss = model.loss(mg.tensor(text[:, :-1]), mg.tensor(text[:, 1:]))
    right.backward(), loss.backward()
    assert loss.item() == pytest.approx(right.item(), rel=1e-10)
    for name, p in model.named_parameters():
        np.testing.assert_allclose(p.grad.numpy(), theirs[name].grad, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("dtype", [mg.float32, mg.bfloat16])
def test_a_plan_changes_no_bit(dtype):
    model, ids = models.llama(11, **SMALL).to(dtype), mg.randint(11, (4, 9))

    def gradients(loss):
        model.zero_grad()
        loss(ids, ids).backward()
        return [p.grad.tolist() for p in model.parameters()]

    planned = mg.sublinear(model.loss, "greedy")
    for ours, right in zip(gradients(planned), gradients(model.loss)):
        assert_same(ours, right)
    assert planned.plan.recompute > 0


@pytest.mark.parametrize("sizes", [{"kv_heads": 3}, {"kv_heads": 0}, {"width": 12}])
def test_heads_that_do_not_divide(sizes):
    with pytest.raises(ValueError, match="multiple of `kv_heads`"):
        models.llama(11, **SMALL | sizes)


@pytest.fixture
def folder(tmp_path):
    pytest.importorskip("safetensors")
    mg.manual_seed(0)
    mg.save(models.llama(11, **SMALL).to(mg.bfloat16).state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return tmp_path


def test_a_folder_loads_in_either_dtype_and_needs_no_wider_copy(folder):
    with mg.MemoryTape() as tape:
        narrow = models.pretrained(folder, dtype=mg.bfloat16)
    assert tape.rise == sum(2 * p.numel() for p in narrow.parameters())
    wide = models.pretrained(folder, attention="explicit")
    assert {p.dtype for p in wide.parameters()} == {mg.float32}
    ids = mg.tensor([[1, 2, 3]])
    assert narrow(ids).dtype == mg.bfloat16
    np.testing.assert_allclose(narrow(ids).tolist(), wide(ids).tolist(), atol=0.01)
    assert narrow.generate(ids, 10).shape == (1, 13)
    with pytest.raises(ValueError, match="floating"):
        models.pretrained(folder, dtype=mg.int64)


def test_an_older_file_loads_and_a_second_head_is_named(folder):
    state = mg.load(path := folder / "model.safetensors")
    mg.save(state | {"model.layers.0.self_attn.rotary_emb.inv_freq": mg.ones(2)}, path)
    assert models.pretrained(folder).lm_head is None
    mg.save(state | {"lm_head.weight": state["model.embed_tokens.weight"] * 2}, path)
    with pytest.raises(ValueError, match="lm_head.weight"):
        models.pretrained(folder)


def test_the_padding_token_is_not_trained_as_in_transformers(folder):
    (folder / "config.json").write_text(json.dumps(CONFIG | {"pad_token_id": 2}))
    model = models.pretrained(folder).model
    model(mg.tensor([[1, 2]])).square().mean(1)[0, 0].backward()
    assert model.embed_tokens.weight.grad.any(1).tolist()[:3] == [False, True, False]


def test_the_newer_form_of_config(folder):
    config = {k: v for k, v in CONFIG.items() if k != "rope_theta"}
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 100}
    (folder / "config.json").write_text(json.dumps(config))
    assert models.pretrained(folder).model.speeds == [1, 0.1]


@pytest.mark.parametrize(
    "change",
    [
        {"rope_scaling": {"rope_type": "llama3"}},
        {"rope_parameters": {"rope_type": "yarn"}},
        {"attention_bias": True},
        {"hidden_act": "gelu"},
        {"head_dim": 8},
        {"attention_dropout": 0.1},
        {"sliding_window": 2},
    ],
)
def test_a_variant_is_refused_rather_than_run_wrongly(folder, change):
    (folder / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(ValueError, match="does not have"):
        models.pretrained(folder)


@pytest.mark.cpu_only
def test_smollm2_gives_the_logits_that_transformers_gave():
    """record_smollm2.py wrote them down."""
    for package in ("huggingface_hub", "safetensors", "tokenizers"):
        pytest.importorskip(package)
    record = json.loads(Path(__file__).with_name("smollm2.json").read_text())
    assert models.tokenizer(SMOLLM2).encode(record["text"]).ids == record["ids"]
    with mg.no_grad():
        logits = models.pretrained(SMOLLM2)(mg.tensor([record["ids"]])).numpy()[0]
    np.testing.assert_allclose(logits[:, ::2000], record["every 2,000th logit"], rtol=0, atol=1e-3)
