"""Published weights give the logits that PyTorch computes from the very same files."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch_models

import minigrad as mg
from minigrad import models

torch = pytest.importorskip("torch")
hub = pytest.importorskip("huggingface_hub")
files = pytest.importorskip("safetensors.torch")


def published(name):
    return files.load_file(hub.hf_hub_download(name, "model.safetensors"))


@pytest.mark.cpu_only
def test_resnet18():
    name = "timm/resnet18.a1_in1k"
    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), "f")
    expected = torch_models.resnet(published(name), torch.tensor(images))
    with mg.no_grad():
        logits = models.pretrained(name)(mg.tensor(images))
    np.testing.assert_allclose(logits.numpy(), expected, rtol=0, atol=1e-3)


@pytest.mark.cpu_only
def test_distilgpt2():
    name = "distilbert/distilgpt2"
    model, tokenizer = models.pretrained(name), models.tokenizer(name)
    ids = [tokenizer.encode("Monday, Tuesday, Wednesday, Thursday,").ids]
    expected = torch_models.gpt(published(name), torch.tensor(ids), 6, 12, published=True)
    np.testing.assert_allclose(model(mg.tensor(ids)).numpy(), expected, rtol=0, atol=1e-3)
    continued = model.generate(mg.tensor(ids), 1, temperature=0)
    assert tokenizer.decode(continued[0].tolist()).endswith("Thursday, Friday")


@pytest.fixture
def folder(tmp_path):
    """A tiny GPT-2 as Hugging Face lays one out: transposed, unprefixed and with its masks."""
    mg.manual_seed(0)
    state = models.gpt(11, context=8, layers=1, width=4, heads=2).state_dict()
    state = {k.removeprefix("transformer."): v.T if ".c_" in k else v for k, v in state.items()}
    mg.save(state | {"h.0.attn.bias": mg.ones(1, 1, 8, 8)}, tmp_path / "model.safetensors")
    sizes = {"vocab_size": 11, "n_positions": 8, "n_layer": 1, "n_embd": 4, "n_head": 2}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    return tmp_path


def test_a_folder_loads_ready_to_train(folder, device):
    mg.manual_seed(0)
    original, ids = models.gpt(11, context=8, layers=1, width=4, heads=2), mg.tensor([[1, 2, 3]])
    model = models.pretrained(str(folder))
    assert model(ids).tolist() == original.eval()(ids).tolist()
    model.train()(ids).sum().backward()
    assert all(p.grad.device == device for p in model.parameters())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n_layer": 2}, KeyError, "h.1.ln_1.weight"),
        ({"vocab_size": 12}, mg.ShapeError, "wte.weight"),
        ({"model_type": "mamba"}, ValueError, "does not have"),
        ({"activation_function": "relu"}, ValueError, "standard GPT-2"),
        ({"n_inner": 5}, ValueError, "n_inner"),
        ({"tie_word_embeddings": False}, ValueError, "tie_word_embeddings"),
        ({"quantization_config": {"bits": 4}}, ValueError, "quantization_config"),
        ({"n_head": "two"}, ValueError, "damaged"),
    ],
)
def test_a_config_that_does_not_fit(folder, change, error, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(error, match=message):
        models.pretrained(folder)


def test_each_dropout_has_its_own_rate(folder):
    config = folder / "config.json"
    rates = {"embd_pdrop": 0.2, "attn_pdrop": 0.3, "resid_pdrop": 0.4, "n_inner": 16}
    config.write_text(json.dumps(json.loads(config.read_text()) | rates))
    body = models.pretrained(folder).transformer
    assert (body.drop.p, body.h[0].attn.p, body.h[0].drop.p) == (0.2, 0.3, 0.4)


def test_no_tensor_of_the_file_is_ignored(folder):
    state = mg.load(path := folder / "model.safetensors")
    mg.save(state | {"lm_head.weight": state["wte.weight"]}, path)
    assert mg.equal(models.pretrained(folder).transformer.wte.weight, state["wte.weight"])
    for name, error in ("lm_head.weight", ValueError), ("score.weight", KeyError):
        mg.save(state | {name: state["wte.weight"] + 1}, path)
        with pytest.raises(error, match=name) as caught:
            models.pretrained(folder)
        assert "strict" not in str(caught.value)


def test_missing_and_damaged_files(folder):
    with pytest.raises(FileNotFoundError, match="tokenizer.json"):
        models.tokenizer(folder)
    (folder / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match="not a tokenizer"):
        models.tokenizer(folder)
    (folder / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="model.safetensors"):
        models.pretrained(folder)


@pytest.mark.cpu_only
def test_no_network(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    code = "from minigrad import models; models.pretrained('distilbert/distilgpt2')"
    run = subprocess.run([sys.executable, "-c", code], env=offline, capture_output=True, text=True)
    last = run.stderr.splitlines()[-1]
    assert last.startswith("OSError") and "network" in last and "folder" in last
