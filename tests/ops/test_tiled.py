"""Attention and the loss in tiles: against PyTorch, their explicit forms and tracemalloc."""

import runpy
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from engine_helpers import assert_same
from hypothesis import given, settings
from hypothesis import strategies as st
from with_pytorch import compare

import minigrad as mg
from minigrad import models
from minigrad.backends.meta import MetaBackend
from minigrad.backends.probe import _measure, probe
from minigrad.models.transformer import causal_attention
from minigrad.nn import functional as F
from minigrad.ops.attention import Attention

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "large.py"))
MIB = 2**20
attend = F.scaled_dot_product_attention


@pytest.fixture
def small_tiles(monkeypatch):
    """Attention's tiles are 4 × 4, and the loss's are 1 × 1."""
    monkeypatch.setattr(mg.device().xp, "chunk_bytes", 32)


def normal(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape) for name, shape in shapes.items()}


def result_and_gradients(fn, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    mg.manual_seed(1)
    y = fn(*inputs)
    y.backward(mg.tensor(np.cos(np.arange(y.numel())).reshape(y.shape)).to(y.dtype))
    return [t.double().numpy() for t in (y, *(x.grad for x in inputs))]


def test_any_attention_is_pytorchs(small_tiles):
    @settings(max_examples=60)
    @given(
        st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 3)),
        st.tuples(st.integers(1, 11), st.integers(1, 11)),
        st.sampled_from(["none", "causal", "bool", "float"]),
        st.lists(st.booleans(), min_size=2, max_size=4),
    )
    def check(leading, lengths, mask, is_full):
        (batch, groups, share), (queries, keys) = leading, lengths
        table = (batch, groups * share, queries, keys)
        shape = [n if full else 1 for n, full in zip(table[-len(is_full) :], is_full)]
        q, k, v = (*table[:3], 3), (batch, groups, keys, 3), (batch, groups, keys, 2)
        arrays = normal(q=q, k=k, v=v, mask=shape)
        if mask == "bool":
            arrays["mask"] = arrays["mask"] > 0

        def run(lib, t):
            options = {"attn_mask": t["mask"]} if mask in ("bool", "float") else {}
            options |= {"is_causal": mask == "causal", "enable_gqa": True}
            return [lib.nn.functional.scaled_dot_product_attention(*map(t.get, "qkv"), **options)]

        compare(run, arrays)

    check()


def test_any_loss_is_pytorchs(monkeypatch):
    monkeypatch.setattr(mg.device().xp, "chunk_bytes", 3 * 128)  # tiles of 3 × 3

    @settings(max_examples=40)
    @given(
        st.lists(st.integers(-1, 7), min_size=1, max_size=8).filter(lambda ids: max(ids) >= 0),
        st.integers(8, 10),
        st.sampled_from(["mean", "sum", "none"]),
        st.sampled_from(["x", "w", "b", ""]),
    )
    def check(labels, classes, reduction, frozen):
        def run(lib, t):
            x, w, b = (t[name].detach() if name == frozen else t[name] for name in "xwb")
            options = {"linear_bias": b, "reduction": reduction, "ignore_index": -1}
            return [lib.nn.functional.linear_cross_entropy(x, w, t["labels"], **options)]

        arrays = normal(x=(len(labels), 4), w=(classes, 4), b=classes)
        compare(run, arrays | {"labels": np.array(labels)})

    check()


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("tokens", [2, 11])
def test_dropout_drops_what_explicit_attention_drops(small_tiles, key_heads, tokens):
    inputs = [mg.randn(2, heads, tokens, 3).double() for heads in (4, key_heads, key_heads)]
    explicit, tiled, undropped = (
        result_and_gradients(lambda *x, how=how: causal_attention(*x, *how), inputs)
        for how in [(0.3, False), (0.3, True), (0, True)]
    )
    for got, right, other in zip(tiled, explicit, undropped):
        np.testing.assert_allclose(got, right, atol=1e-12)
        assert not np.allclose(got, other)


def test_a_mask_and_is_causal_both_apply(small_tiles):
    inputs, sees = [mg.randn(2, 9, 3) for _ in range(3)], mg.rand(9, 9) > 0.5
    both = result_and_gradients(lambda *x: attend(*x, sees, is_causal=True), inputs)
    for got, right in zip(both, result_and_gradients(lambda *x: attend(*x, sees.tril()), inputs)):
        np.testing.assert_allclose(got, right, atol=1e-5)


def test_a_row_masked_by_the_lowest_float_is_an_even_mix(small_tiles):
    """Hugging Face masks so. A stored log-sum-exp would round the log away, and miscount."""
    q, k, v = (mg.randn(9, 3, requires_grad=True) for _ in range(3))
    attend(q, k, v, mg.full((9, 9), float(np.finfo("f").min))).sum().backward()
    np.testing.assert_allclose(v.grad.numpy(), 1, rtol=1e-5)


def test_no_keys_give_zeros():
    q = mg.ones(2, 3, requires_grad=True)
    (y := attend(q, mg.ones(0, 3), mg.ones(0, 1))).sum().backward()
    assert y.tolist() == [[0], [0]] and not q.grad.any()


def test_sixteen_bit_inputs_are_summed_in_float32():
    """In float16, the 3,000 weights of 1 would add up to 2,048."""
    q, k = mg.zeros(1, 4).half(), mg.ones(3000, 4).half()
    y, loss = attend(q, k, k), F.linear_cross_entropy(q, k, mg.tensor([7]))
    assert (y.dtype, y.tolist()) == (mg.float16, [[1] * 4])
    assert (loss.dtype, loss.item()) == (mg.float32, pytest.approx(np.log(3000)))
    with mg.autocast():
        assert attend(q.float(), k.float(), k.float()).dtype == mg.float16


@pytest.mark.parametrize("half", [False, True])
def test_checkpoints_and_plans_change_no_bit(half):
    model = models.gpt(50, context=32, layers=3, width=16, heads=2, attention="tiled")
    ids = mg.randint(50, (4, 33))
    loss = mg.autocast(enabled=half)(lambda: model.loss(ids[:, :-1], ids[:, 1:]))

    def step(fn):
        mg.manual_seed(0)
        model.zero_grad()
        with mg.MemoryTape() as tape:
            fn().backward()
        return tape, [p.grad.numpy() for p in model.parameters()]

    _, right = step(loss)
    for fn in (lambda: mg.checkpoint(loss), planned := mg.sublinear(loss, "greedy")):
        tape, gradients = step(fn)
        assert tape.recompute > 0
        for ours, expected in zip(gradients, right):
            assert_same(ours, expected)
    assert tape.rise == planned.plan.rise


@pytest.mark.parametrize("build", [models.gpt, models.bert_base])
def test_a_tiled_model_is_the_explicit_one(build):
    ids = mg.randint(1, 11, (2, 9))
    inputs = [ids] if build is models.gpt else [ids, (mg.arange(9) < mg.tensor([[9], [5]])).long()]

    def gradients(attention):
        mg.manual_seed(0)
        model = build(vocab_size=11, layers=2, width=8, heads=2, attention=attention).double()
        with mg.MemoryTape() as tape:
            (model(*inputs) ** 2).sum().backward()
        assert ("softmax" in {kernel.op for kernel in tape.kernels}) == (attention == "explicit")
        return np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])

    np.testing.assert_allclose(gradients("tiled"), gradients("explicit"), atol=1e-10)
    with pytest.raises(ValueError, match='"explicit" or "tiled"'):
        gradients("flash")


def test_a_models_loss_is_that_of_its_logits():
    model = models.gpt(11, layers=1, width=8, heads=2, dropout=0)
    ids, targets = mg.randint(11, (2, 5)), mg.tensor([[1, 2, 3, -100, -100], [4, 5, 6, 7, 8]])
    right = F.cross_entropy(model(ids).transpose(1, 2), targets, reduction="none")
    assert mg.allclose(model.loss(ids, targets, "none"), right)
    assert model.loss(ids, targets).item() == pytest.approx(right.sum().item() / 8)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "make",
    [
        lambda tiled: BENCHMARK["attention"](768, tiled),
        lambda tiled: BENCHMARK["loss"](2048, tiled, width=32, classes=8000),
    ],
    ids=["attention", "loss"],
)
def test_tracemalloc_confirms_the_saving(make):
    step = make(True)
    tracemalloc.start()
    try:
        step()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    tiled, explicit = (BENCHMARK["record"](make, tiled).rise for tiled in (True, False))
    assert peak == pytest.approx(tiled, rel=0.03) and peak < explicit / 6


@pytest.mark.cpu_only
@pytest.mark.parametrize("like", ["cpu", "cuda"])
def test_the_rises_at_full_size(like):
    for name, most in ("attention", 200 * MIB), ("loss", 260 * MIB):
        assert BENCHMARK["record"](partial(BENCHMARK[name], 8192), True, like).rise <= most


@pytest.mark.full
def test_attention_grows_linearly_and_planned_gpt2_fits():
    assert BENCHMARK["slope"](True) == pytest.approx(1, abs=0.05)
    assert BENCHMARK["record"](lambda t: BENCHMARK["gpt2"](t, True), True).peak <= 1500 * MIB


@pytest.mark.cpu_only
@pytest.mark.parametrize("is_causal", [False, True])
def test_metas_shortcut_costs_what_every_tile_would(is_causal):
    class Thorough(MetaBackend):
        def runs(self, count, size, alike):
            return super().runs(count, size, alike=False)

    xp, op = MetaBackend(chunk_bytes=32), Attention(1.0, is_causal, 0, mg.float32)
    x = np.zeros((5, 23, 3), "f")
    quick = probe(op.forward, [x, x, x, None, 0], xp)
    exact = _measure(op.forward, [x, x, x, None, 0], Thorough(32))
    assert (quick.scratch, quick.work) == (exact.scratch, exact.work)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: attend(x, x[..., :2], x), mg.ShapeError, "keys, width"),
        (lambda x: attend(x, x, x[:, :, :2]), mg.ShapeError, "keys, width"),
        (lambda x: attend(x[0, 0, 0], x, x), mg.ShapeError, "keys, width"),
        (lambda x: attend(x, x[:, :3], x[:, :3]), mg.ShapeError, "enable_gqa"),
        (lambda x: attend(x, x[:, :4], x[:, :4], enable_gqa=True), mg.ShapeError, "multiple"),
        (lambda x: attend(x, x, x, mg.ones(2, 5) > 0), mg.ShapeError, "padding mask"),
        (lambda x: attend(x, x, x, dropout_p=2), ValueError, "probability"),
        (lambda x: attend(x, x.numpy(), x), TypeError, "mg.tensor"),
        (lambda x: loss_of(x, mg.zeros(2, 6, 5)), mg.ShapeError, "integer labels"),
        (lambda x: loss_of(x, mg.zeros(60).long()), mg.ShapeError, "integer labels"),
        (lambda x: loss_of(x[..., :3], mg.zeros(2, 6, 5).long()), mg.ShapeError, r"\(..., 4\)"),
        (lambda x: loss_of(x, mg.full((2, 6, 5), 7)), IndexError, "label 7 is out of range"),
    ],
)
def test_bad_input_is_told_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(mg.ones(2, 6, 5, 4))


def loss_of(x, labels):
    return F.linear_cross_entropy(x, mg.ones(7, 4), labels)
