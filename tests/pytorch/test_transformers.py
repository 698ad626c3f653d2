"""Unlike architectures from the `transformers` package, built small from their configs."""

import contextlib
import copy

import pytest
import torch
from torch_gpt import WORDS, assert_same_step, step, text
from torch_steps import assert_trains_alike, profiled_rise

from minigrad import pytorch as mgt

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": WORDS, "intermediate_size": 64}
DECODER = TEXT | {"num_key_value_heads": 2}
SPECIAL = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 0}
TWO_STACKS = SPECIAL | {
    "vocab_size": WORDS,
    "d_model": 32,
    "encoder_layers": 3,
    "decoder_layers": 3,
}
TWO_STACKS |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
TWO_STACKS |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
ROWS = 64  # of 12 tokens: more than one chunk of logits


def words():
    return {"input_ids": text(ROWS, 12), "labels": text(ROWS, 12)}


def padded_words():
    mask = torch.arange(12) < torch.randint(5, 13, (ROWS, 1))
    return words() | {"attention_mask": mask * 1, "labels": text(ROWS, 12).where(mask, -100)}


def pictures():
    return {"pixel_values": torch.randn(16, 3, 32, 32), "labels": torch.arange(16) % 2}


def sounds():
    return {"input_features": torch.randn(ROWS, 8, 32), "labels": text(ROWS, 12)}


ARCHITECTURES = {
    "GPT2LMHeadModel": (SIZES | SPECIAL | {"vocab_size": WORDS}, padded_words),
    "LlamaForCausalLM": (DECODER, words),
    "Gemma2ForCausalLM": (DECODER | {"head_dim": 8, "final_logit_softcapping": 0.5}, padded_words),
    "BloomForCausalLM": (SIZES | {"vocab_size": WORDS, "hidden_dropout": 0.1}, padded_words),
    "OPTForCausalLM": (SIZES | {"vocab_size": WORDS, "ffn_dim": 64, "layerdrop": 0.2}, words),
    "MixtralForCausalLM": (DECODER | {"num_local_experts": 4, "output_router_logits": True}, words),
    "MambaForCausalLM": ({"vocab_size": WORDS, "hidden_size": 16, "num_hidden_layers": 4}, words),
    "BertForMaskedLM": (TEXT, padded_words),
    "T5ForConditionalGeneration": (
        SPECIAL | {"vocab_size": WORDS, "d_model": 32, "d_ff": 64, "d_kv": 8, "num_layers": 3},
        padded_words,
    ),
    "BartForConditionalGeneration": (TWO_STACKS, padded_words),
    "WhisperForConditionalGeneration": (
        TWO_STACKS | {"num_mel_bins": 8, "max_source_positions": 16},
        sounds,
    ),
    "ViTForImageClassification": (
        SIZES | {"intermediate_size": 64, "image_size": 32, "patch_size": 8},
        pictures,
    ),
    "SwinForImageClassification": (
        {"image_size": 32, "patch_size": 2, "embed_dim": 8, "window_size": 4}
        | {"depths": [4, 2], "num_heads": [2, 2]},
        pictures,
    ),
    "ResNetForImageClassification": (
        {"embedding_size": 8, "hidden_sizes": [64, 128], "depths": [8, 4]},
        pictures,
    ),
}
# In these, `chunk_mlp` says that it finds no MLP, or none that takes just the tokens.
NO_PLAIN_MLP = "Bloom", "OPT", "Mixtral", "Mamba", "Bert", "Bart", "Whisper", "ResNet"
EACH = [
    pytest.param(name, marks=() if name.startswith("Llama") else pytest.mark.slow)
    for name in ARCHITECTURES
]


def build(name, **changes):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    options, make_batch = ARCHITECTURES[name]
    return kind(kind.config_class(**options | changes)).train(), make_batch()


def loss_fn(model, batch):
    return model(**batch).loss


def rise_of(model, fn, batch):
    return profiled_rise(lambda: step(model, fn, batch))


@pytest.mark.filterwarnings("error:`save_memory`")
@pytest.mark.parametrize("name", EACH)
def test_save_memory_trains_alike_in_under_half_the_memory(name, monkeypatch):
    model, batch = build(name)
    eager, twin = step(model, loss_fn, batch), mgt.save_memory(build(name)[0])
    assert_same_step(step(twin, loss_fn, batch), eager)
    with (
        pytest.warns(match="MLP|Moe|Sequential")
        if name.startswith(NO_PLAIN_MLP)
        else contextlib.nullcontext()
    ):
        everything = mgt.save_memory(build(name)[0], "sqrt", chunk_mlp=True)
        assert_same_step(step(everything, loss_fn, batch), eager)

    monkeypatch.setattr("minigrad.pytorch.chunks.ROWS", 96)
    monkeypatch.setattr("minigrad.pytorch.chunks.ELEMENTS", 0)
    assert rise_of(twin, loss_fn, batch) < 0.5 * rise_of(model, loss_fn, batch)


@pytest.mark.slow
def test_generating_and_saving_are_as_before(tmp_path):
    (plain, batch), model = build("LlamaForCausalLM"), build("LlamaForCausalLM")[0]
    mgt.save_memory(model, "sqrt", chunk_mlp=True).save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert loaded.config.use_cache
    prompts = batch["input_ids"]
    for training in True, False:
        texts = [net.train(training).generate(prompts, max_new_tokens=3) for net in (plain, model)]
        assert torch.equal(*texts)
    assert any(isinstance(x, transformers.Cache) for x in model(prompts).values())


@pytest.mark.slow
def test_a_cache_that_is_asked_for_is_filled_once():
    def in_two_halves(model, batch):
        first, second = batch["input_ids"].chunk(2, dim=1)
        cache = model(first, use_cache=True).past_key_values
        return model(second, labels=second, past_key_values=cache).loss

    model, batch = build("LlamaForCausalLM")
    eager = step(model, in_two_halves, batch)
    with pytest.warns(UserWarning, match="leaves LlamaDecoderLayer as it is.*use_cache=False"):
        assert_same_step(step(mgt.save_memory(model), in_two_halves, batch), eager)


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_with_its_own_checkpoints_on_too(reentrant):
    model, batch = build("GPT2LMHeadModel")
    eager = step(model, loss_fn, batch)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same_step(step(mgt.save_memory(model, "sqrt", chunk_mlp=True), loss_fn, batch), eager)


def build_to_plan(name):
    """With few words, since a plan cannot split the logits, and no cache to hold activations."""
    model, batch = build(name, use_cache=False, vocab_size=64)
    return model, {key: x.where(x < 64, 3 + x % 61) for key, x in batch.items()}


@pytest.mark.parametrize("name", EACH)
def test_a_plan_trains_alike_in_under_half_the_memory(name):
    model, batch = build_to_plan(name)
    planned, ends, tapes = mgt.sublinear(loss_fn, "grid"), [], []
    for fn in loss_fn, planned:
        twin = copy.deepcopy(model)
        step(twin, fn, batch)  # the first call plans, and the second follows that plan
        twin.zero_grad()
        torch.manual_seed(2)
        with mgt.MemoryTape(twin, *batch.values()) as tape:
            fn(twin, batch).backward()
        ends.append([[p.grad for p in twin.parameters()], twin.state_dict(), torch.get_rng_state()])
        tapes.append(tape)
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    assert tapes[1].rise < 0.5 * tapes[0].rise
    if "Bloom" not in name:  # whose GELU is a custom `Function`, with temporaries that go uncounted
        assert tapes[1].rise <= planned.plan.rise + 64  # a plan misses a few single numbers


def test_with_no_values_a_llama_asks_for_the_attention_that_a_real_one_does(monkeypatch):
    attention, asked = torch.nn.functional.scaled_dot_product_attention, []

    def spy(query, key, value, attn_mask=None, **options):
        asked.append((key.shape, attn_mask is None, options))
        return attention(query, key, value, attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    for mode in contextlib.nullcontext(), mgt.shapes_only():
        with mode:
            loss_fn(*build("LlamaForCausalLM", num_hidden_layers=2, use_cache=False))
    assert len(asked) == 4 and asked[:2] == asked[2:]


@pytest.mark.full
def test_a_mixture_of_experts_from_shapes():
    peaks = []
    for mode in contextlib.nullcontext(), mgt.shapes_only():
        with mode:
            model, batch = build("MixtralForCausalLM")
            with mgt.MemoryTape(model) as tape:
                loss_fn(model, batch).backward()
        peaks.append(tape.peak)
    assert peaks[1] == pytest.approx(peaks[0], rel=0.25)  # a GPU's attention stores more here


@pytest.mark.full
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_default_planner_too(name):
    model, batch = build_to_plan(name)
    assert assert_trains_alike(model, loss_fn, batch).recompute > 0


@pytest.mark.full
def test_seven_billion_parameters_from_shapes():
    with mgt.shapes_only():
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig())
        optimizer = torch.optim.AdamW(model.parameters())
        tokens = torch.zeros(1, 2048, dtype=torch.long)
        with mgt.MemoryTape(model, optimizer) as tape:
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
    assert tape.peak_of("gradient") == 4 * 6_738_415_616
    assert tape.peak == pytest.approx(5 * tape.peak_of("gradient"), rel=0.001)
