"""Advice for Hugging Face models: `minigrad advise`, with its answer run as it is printed."""

import json
import re
import sys

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from minigrad import pytorch as mgt
from minigrad.course.commands.cli import main
from minigrad.pytorch import adapters

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
pytestmark = pytest.mark.slow

GiB = 2**30
NAMES = "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"


def llama(*sizes, key_heads, **more):
    common = {"model_type": "llama", "max_position_embeddings": 2**17}
    return common | dict(zip(NAMES, sizes), num_key_value_heads=key_heads) | more


TINY = llama(2048, 64, 128, 2, 4, key_heads=2)
LLAMA_8B = llama(128_256, 4096, 14_336, 32, 32, key_heads=8)
SMOL_LM2 = llama(49_152, 576, 1536, 30, 9, key_heads=3, tie_word_embeddings=True)


def build(config, device="meta"):
    config = transformers.AutoConfig.for_model(**config)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config)


def loss_fn(model, batch):
    return model(**batch, use_cache=False).loss


def batches(tokens, *more):
    return lambda n: {key: torch.ones(n, tokens).long() for key in ("input_ids", "labels", *more)}


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def run(arguments, config=TINY, model=tmp_path):
        if config:
            (tmp_path / "config.json").write_text(config if config == "{" else json.dumps(config))
        return main(["advise", str(model), *arguments.split()]), *capsys.readouterr()

    return run


def size_after(words, text):
    number, unit = re.search(rf"{words} ([\d.]+) (.)iB", text).groups()
    return float(number) * 1024 ** (1 + "KMG".index(unit))


@pytest.mark.parametrize("trainer", [False, True])
@pytest.mark.parametrize(
    ("arguments", "says", "tolerance"),
    [
        ("--memory 24MiB --optimizer SGD", "chunk_loss=True", 1e-4),
        ("--memory 30MiB --lora 4 --weights nf4 --optimizer AdamW8bit", "nf4", 0.03),
    ],
)
def test_the_answer_runs_as_printed(command, tmp_path, arguments, says, tolerance, trainer):
    torch.manual_seed(0)
    build(TINY | {"num_key_value_heads": 4}, "cpu").bfloat16().save_pretrained(tmp_path)
    status, out, _ = command(f"{arguments} --gpu 4090 --reserve 0 --tokens 1024 --batch 4", None)
    assert status == 0 and says in out and "k = 1" not in out
    code, instead = out[out.index("import ") :].split("Or, in place of the loop:")
    setup, loop = code.split("import itertools")
    rows = [torch.randint(2048, (n,)) for n in (20, 1024, 200, 1024, 60, 1024, 1024)]
    names = {"dataset": [{"input_ids": row.tolist()} for row in rows]}
    exec(setup, names)

    model, seen, gradients = names["model"], [], []
    weights = {name: x.clone() for name, x in model.named_parameters() if x.requires_grad}
    model.register_forward_pre_hook(
        lambda *a: seen.extend(a[2]["labels"].tolist()), with_kwargs=True
    )

    def note_gradient(*_):
        gradients.append([p.grad.tolist() for p in names["trained"]] if not gradients else None)

    with register_optimizer_step_pre_hook(note_gradient), mgt.MemoryTape(model) as tape:
        exec(
            instead.replace("use_cpu", "max_steps=2, use_cpu")
            if trainer
            else "import itertools" + loop,
            names,
        )
    assert len(gradients) == 2 and len(seen) == 7
    assert 0.7 * size_after("peak is", out) < tape.peak < 1.01 * size_after("peak is", out)

    exec(setup, names)  # a fresh model, and the first window as one large batch with a mask
    names["model"].load_state_dict(weights, strict=False)
    whole = names["collate"]([{"input_ids": [i for i in r if i >= 0]} for r in seen[:4]])
    with torch.autocast("cpu", enabled="autocast" in loop):
        loss = loss_fn(names["model"].train(), whole | {"attention_mask": whole["labels"] >= 0})
    loss.backward()
    if trainer:
        torch.nn.utils.clip_grad_norm_(names["trained"], 1.0)
    right = torch.cat([p.grad.flatten() for p in names["trained"]])
    ours = torch.cat([torch.tensor(gradient).flatten() for gradient in gradients[0]])
    assert (ours - right).norm() < tolerance * right.norm()


@pytest.mark.parametrize("dtype", ["bfloat16", "nf4"])
def test_the_weights_are_the_bytes_of_the_real_libraries(tmp_path, dtype):
    config = llama(256, 256, 512, 2, 4, key_heads=2)
    build(config, "cpu").save_pretrained(tmp_path)
    in_4_bits = adapters.nf4_options("bfloat16") if dtype == "nf4" else None
    lora = {"r": 8, "target_modules": "all-linear"}
    quantization = in_4_bits and transformers.BitsAndBytesConfig(**in_4_bits)
    real = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, dtype=torch.bfloat16, device_map="cpu", quantization_config=quantization
    )
    real = peft.get_peft_model(real, peft.LoraConfig(**lora))
    stored = sum(x.nbytes for x in real.state_dict().values())
    for model in real, adapters.adapted(build(config), "bfloat16", lora, in_4_bits):
        advice = mgt.advise(model, loss_fn, batches(16), gpu="4090", batch=1, precision="bfloat16")
        assert advice.parts["weights"] == pytest.approx(stored, rel=0.01)
    loss_fn(real.train(), batches(16)(1)).backward()  # it is unharmed


@pytest.mark.parametrize("key", ["attention_mask", "position_ids"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_mask_is_sized_both_kept_and_dropped(precision, key):
    model, options = build(TINY | {"vocab_size": 8}), {"gpu": "A100", "precision": precision}
    without, with_it = (
        mgt.advise(model, loss_fn, batches(4096, *keys), batch=1, **options).tape.peak
        for keys in ([], [key])
    )
    if precision == "float32" and torch.__version__ < "2.14":  # no mask, and no fused kernel
        assert with_it >= without > 3 * 4 * 4 * 4096**2
    else:
        assert with_it > without + 2 * 4096**2


def test_a_batch_shorter_than_a_sliding_window_loses_its_mask():
    model = build(TINY | {"model_type": "mistral", "vocab_size": 8, "sliding_window": 4096})
    short, long = (mgt.advise(model, loss_fn, batches(n), gpu="T4", batch=1) for n in (4095, 4096))
    assert long.tape.peak >= short.tape.peak
    with pytest.raises(AssertionError, match="dtype that was sized"):
        exec(long.loop, {"model": model.bfloat16()})


def test_the_longest_sequence_fits_and_a_longer_one_does_not(command):
    card = "--gpu 4090 --memory 24MiB --reserve 0 --weights bfloat16"
    status, out, err = command(card)
    tokens = int(re.search(r"up to ([\d,]+) tokens", out)[1].replace(",", ""))
    assert (
        status == 0 and "Trying micro-batch 1" in err and size_after("peak is", out) <= 24 * 2**20
    )
    assert command(f"{card} --tokens {tokens * 5 // 4}")[0] == 1
    gpt2 = {"model_type": "gpt2", "n_layer": 1, "n_embd": 64, "n_head": 2}
    out = command("--memory 16GiB --batch 2", gpt2)[1]
    assert "up to 1,024 tokens" in out and "micro-batch 2, with no recomputation" in out


def test_if_nothing_fits_it_names_lora_and_then_qlora(command):
    wide = llama(1000, 8192, 65_536, 2, 64, key_heads=8)  # 6.6 GiB in 16 bits
    status, out, err = command("--gpu 4060 --memory 6GiB --tokens 128", wide)
    assert status == 1 and "With LoRA on bfloat16 weights, it still needs" in out
    assert "With QLoRA (nf4 weights), it fits" in out and err.count("Trying") == 2


def test_a_configs_own_quantization_is_counted_or_refused(command):
    own = transformers.BitsAndBytesConfig(**adapters.nf4_options("bfloat16")).to_dict()
    job = "--gpu 4090 --tokens 8 --lora 2"
    stored = command(job, TINY | {"quantization_config": own})[1]
    asked = command(f"{job} --weights nf4")[1]
    assert size_after("peak is", stored) == size_after("peak is", asked)
    gptq = TINY | {"quantization_config": {"quant_method": "gptq", "bits": 4}}
    assert "quantized, by gptq" in command(job, gptq)[2]
    with pytest.raises(ValueError, match="only bitsandbytes' 4-bit"):
        mgt.advise(build(gptq), loss_fn, batches(8), gpu="T4", batch=1)


def test_the_command_names_bad_input(command, tmp_path):
    (tmp_path / "empty").mkdir()
    remote = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    for (status, out, err), says in (
        (command("--memory big"), "Cannot read the size"),
        (command("--gpu abacus"), "Unknown card"),
        (command("--gpu T4 --tokens 500000"), "at most 131072 tokens"),
        (command("--gpu T4 --weights nf4"), "Add --lora"),
        (command("--gpu T4 --weights float16"), "cannot train 16-bit weights"),
        (command("--gpu T4 --lora 2 --lora-modules nothing"), "nothing"),
        (command("--gpu T4", model="nobody/no-such-model"), "Check the name"),
        (command("--gpu T4", model=tmp_path / "empty"), "has no config.json"),
        (command("--gpu T4", "{"), "Check its config.json"),
        (command("--gpu T4", remote), "needs its own code"),
        (command("--gpu T4", {"model_type": "t5"}), "predict the next token"),
    ):
        assert (status, out) == (1, "") and says in err


def test_the_command_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, err = command("--gpu T4")
    assert status == 1 and "pip install" in err and "pytorch" in err


@pytest.mark.full
def test_smol_lm2_with_a_mask_of_ones():
    make_batch = batches(4096, "attention_mask")
    advice = mgt.advise(build(SMOL_LM2), loss_fn, make_batch, gpu="A100", batch=1)
    assert advice.tape.peak == pytest.approx(26.1 * GiB, rel=0.03)


@pytest.mark.full
@pytest.mark.parametrize(("weights", "least"), [("bfloat16", 28_000), ("nf4", 60_000)])
def test_the_longest_sequence_of_an_8b_model(command, weights, least):
    status, out, _ = command(f"--gpu 4090 --batch 16 --lora 16 --weights {weights}", LLAMA_8B)
    assert status == 0 and int(re.search(r"up to ([\d,]+)", out)[1].replace(",", "")) >= least
