"""`shapes_only`, the cards and the allocator, held to what a card does."""

import copy
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from minigrad import pytorch as mgt
from minigrad.memory.tape import Kernel, Lifetime, Tape
from minigrad.pytorch import allocator, shapes
from minigrad.pytorch.cards import find_card

KiB, MiB, GiB = 2**10, 2**20, 2**30
bf16, f16, f32 = torch.bfloat16, torch.float16, torch.float32


def gpt2():
    import transformers

    def step(model):
        ids = torch.zeros(8, 256, dtype=torch.long)
        output = model(input_ids=ids, labels=ids)
        return output.loss, output

    return transformers.GPT2LMHeadModel(transformers.GPT2Config()), step


def bert():
    import transformers

    def step(model):
        output = model(input_ids=torch.zeros(8, 256, dtype=torch.long))
        return output.last_hidden_state.float().pow(2).mean(), output

    return transformers.BertModel(transformers.BertConfig()), step


def resnet50():
    resnet = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/torch_peaks.py"))["resnet"]
    units, x = resnet([3, 4, 6, 3], True, 32)
    return nn.Sequential(*units), lambda model: (F.cross_entropy(model(x), torch.arange(32)), None)


# Measured on a T4 by highwaterlabs/torch-preflight (tests/calibration/measured_peaks.json).
@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "allocated", "reserved"),
    [
        (gpt2, 5_736_883_712, 6_092_226_560),
        (bert, 3_185_408_000, 3_491_758_080),
        (resnet50, 1_839_903_232, 2_000_683_008),
    ],
)
def test_published_runs_on_a_t4(build, allocated, reserved):
    pytest.importorskip("transformers")
    with mgt.shapes_only(gpu="T4"):
        model, step = build()
        optimizer = torch.optim.AdamW(model.train().parameters())
        with mgt.MemoryTape(model, optimizer) as tape:
            for _ in range(2):
                optimizer.zero_grad()
                with torch.autocast("cpu", bf16):
                    results = step(model)
                results[0].backward()
                optimizer.step()
                del results
    assert tape.peak == pytest.approx(allocated, rel=0.05)
    assert reserved <= allocator.reserved_by(tape) <= 1.1 * reserved


@pytest.mark.parametrize(
    ("gpu", "dtype", "width", "key_heads", "is_masked", "kernel"),
    [
        (None, bf16, 64, 2, False, "flash"),
        ("4090", f16, 20, 8, False, "flash"),
        ("4090", bf16, 64, 8, True, "efficient"),
        ("4090", bf16, 20, 8, True, "math"),
        ("4090", bf16, 64, 2, True, "math"),
        ("4090", f32, 20, 8, False, "efficient"),
        ("4090", f32, 18, 8, False, "math"),
        ("A100", bf16, 512, 8, False, "efficient"),
        ("T4", f16, 64, 8, False, "efficient"),
        ("T4", bf16, 64, 8, False, "math"),
        ("T4", f16, 64, 2, False, "math" if torch.__version__ < "2.14" else "flash"),
    ],
)
def test_the_card_chooses_the_attention(gpu, dtype, width, key_heads, is_masked, kernel):
    with mgt.shapes_only(), mgt.shapes_only(gpu), mgt.MemoryTape() as tape:
        query, key = (
            torch.ones(1, n, 99, width, dtype=dtype, requires_grad=True) for n in (8, key_heads)
        )
        mask = torch.ones(99, 99, dtype=torch.bool) if is_masked else None
        F.scaled_dot_product_attention(query, key, key, mask, enable_gqa=True).sum().backward()
    assert key.grad.shape == key.shape
    fused = {k.op.split("_")[3] for k in tape.kernels if k.op.startswith("scaled_dot")}
    assert fused == {kernel} - {"math"}


def test_the_host_does_not_choose_it(monkeypatch):
    sdpa = pytest.importorskip("transformers.integrations.sdpa_attention")
    monkeypatch.setattr(sdpa, "_is_torch_mps_available", True)
    with mgt.shapes_only():
        assert not sdpa.use_gqa_in_sdpa(*[torch.ones(1, 1, 8, 8)] * 3)


def test_what_else_a_gpu_does():
    with mgt.shapes_only():
        model = nn.Linear(4, 4).to(bf16)
        model(torch.ones(4, dtype=bf16)).sum().backward()
        assert model.weight.grad.dtype == bf16 and 0 <= torch.rand([]) < 1
        with torch.autocast("cpu"):
            x = torch.ones(1, 1, 4, 4, dtype=bf16)
            results = F.interpolate(x, scale_factor=2), F.rms_norm(x, [4]), x.norm(), x**x
        assert {result.dtype for result in results} == {f32}


def test_a_copied_layer_does_not_crash_python():
    with mgt.shapes_only():
        torch.tensor(0.5)
        layer = nn.Linear(2, 2)
        assert copy.deepcopy(layer).weight.fake_mode is layer.weight.fake_mode


def test_remembered_layouts_give_the_tape_that_pytorch_does(monkeypatch):
    def record():
        with mgt.shapes_only():
            model = nn.Transformer(16, 2, 2, 2, 32, batch_first=True)
            with mgt.MemoryTape(model) as tape, torch.autocast("cpu"):
                model(torch.ones(3, 5, 16), torch.ones(3, 7, 16)[:, 1:]).sum().backward()
        return tape.kernels, tape.lifetimes

    first, second = record(), record()
    monkeypatch.setattr(shapes, "_is_plain", lambda x: False)
    assert first == second == record()


@pytest.mark.parametrize(
    ("gpu", "memory", "name", "gib"),
    [
        ("Tesla T4", None, "T4", 14.56),
        ("rtx4090", None, "RTX 4090", 23.64),
        ("NVIDIA GeForce RTX 3060", None, "RTX 3060", 11.76),
        ("a100", None, "A100", 39.5),
        ("NVIDIA A100-SXM4-80GB", None, "A100", 79.25),
        ("A100", "80 GiB", "A100", 79.25),
        ("NVIDIA H100 80GB HBM3", None, "H100", 79.11),
        (None, "16GB", "T4", 14.56),
        (None, "24 GiB", "A10G", 21.98),
        (None, "20 GiB", "one of that size", 19),
        ("3060", "6 GiB", "one of that size", 5.7),
    ],
)
def test_cards_as_people_write_them(gpu, memory, name, gib):
    card = find_card(gpu, memory)
    assert (card.name, card.gib) == (name, pytest.approx(gib))


@pytest.mark.parametrize("gpu", ["RTX 4090 Laptop GPU", "T400", "A10", ""])
def test_a_card_with_a_similar_name_is_not_guessed(gpu):
    with pytest.raises(ValueError, match="Unknown card"):
        find_card(gpu)


def test_the_card_that_is_present(monkeypatch):
    fake = SimpleNamespace(
        is_available=lambda: False,
        mem_get_info=lambda: (5 * GiB, 8 * GiB),
        memory_reserved=lambda: GiB,
        get_device_capability=lambda: (8, 6),
        get_device_name=lambda: "Mine",
    )
    monkeypatch.setattr(torch, "cuda", fake)
    with pytest.raises(ValueError, match="sees no card"):
        find_card(None)
    fake.is_available = lambda: True
    assert find_card("cuda") == ("Mine", 8, pytest.approx(6.3), 8.6)


def reserved(*buffers, limit=float("inf")):
    """The bytes of the segments, for buffers given as (bytes, born, freed)."""
    lives = [Lifetime("activation", "", "", *buffer, "", False) for buffer in buffers]
    tape = Tape([Kernel("", "forward", 0)] * 9, lives)
    aside = allocator.CUBLAS + int(allocator.MARGIN * tape.rise)
    return allocator.reserved_by(tape, limit + aside) - aside


def test_the_allocators_rules():
    assert reserved(*[(1, 1, 9)] * 4096) == 2 * MiB and reserved(*[(1, 1, 9)] * 4097) == 4 * MiB
    assert reserved((MiB + 1, 1, 9), (15 * MiB, 1, 9)) == 20 * MiB
    assert reserved((11 * MiB, 1, 9), (KiB, 1, 9)) == 14 * MiB
    halves = (100 * MiB, 1, 2), (50 * MiB, 2, 3), (50 * MiB, 2, 4)
    assert reserved(*halves, (100 * MiB, 4, 5)) == 100 * MiB  # they are joined again
    growing = (100 * MiB, 1, 2), (120 * MiB, 3, 4)
    assert reserved(*growing) == 220 * MiB and reserved(*growing, limit=150 * MiB) == 120 * MiB
    assert reserved(*growing, (2 * MiB, 2, 9), limit=150 * MiB) == 220 * MiB  # one block pins it


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.randoms(use_true_random=True), st.sampled_from([0, 100 * MiB, float("inf")]))
def test_no_two_blocks_overlap_and_all_are_given_back(rng: random.Random, limit):
    pool, blocks = allocator.Allocator(limit), []
    for _ in range(200):
        if blocks and rng.random() < 0.45:
            pool.free(*blocks.pop(rng.randrange(len(blocks))))
        else:
            blocks.append(pool.allocate(nbytes := int(2 ** rng.uniform(0, 26))))
            assert blocks[-1][1] >= nbytes
        blocks.sort()
        assert all(start + size <= after for (start, size), (after, _) in zip(blocks, blocks[1:]))
        assert sum(size for _, size in blocks) <= sum(pool.segments.values()) <= pool.most
    for block in blocks:
        pool.free(*block)
    assert {start: end - start for start, end in pool.end_of.items()} == pool.segments
