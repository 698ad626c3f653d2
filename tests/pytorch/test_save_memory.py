"""`save_memory` on models written by hand, against the same models run eagerly."""

import copy
import gc
import io
import random
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch_gpt import GPT, WIDTH, WORDS, assert_same_step, next_token_loss, step, text
from torch_steps import convnet, mlp, mse, profiled_rise

import minigrad as mg
from minigrad import pytorch as mgt

pytestmark = pytest.mark.filterwarnings("error:`save_memory`")  # it must treat all that it is given
EVERYTHING = {"checkpoint": "sqrt", "chunk_mlp": True}
SETTINGS = [{}, EVERYTHING, {"checkpoint": None, "chunk_mlp": True}, {"chunk_loss": False}]


def assert_alike(model, loss_fn, batch, tolerance=1e-5, **options):
    treated = mgt.save_memory(copy.deepcopy(model), **options)
    assert_same_step(step(treated, loss_fn, batch), step(model, loss_fn, batch), tolerance)


def tape_of(model, loss_fn, batch):
    model.zero_grad()
    with mgt.MemoryTape(model, batch) as tape:
        loss_fn(model, batch).backward()
    return tape


@pytest.mark.parametrize("options", SETTINGS)
def test_a_gpt_with_dropout_and_tied_weights(options):
    assert_alike(GPT(depth=5), next_token_loss, text(), **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast(dtype):
    def loss_fn(model, tokens):
        with torch.autocast("cpu", dtype):
            logits = model(tokens)
        assert logits.dtype == dtype
        return 256 * F.cross_entropy(logits.float().flatten(0, 1), tokens.flatten())

    assert_alike(GPT(), loss_fn, text(), tolerance=3 * torch.finfo(dtype).eps, **EVERYTHING)


def test_the_whole_logits_never_exist_by_the_profiler():
    def rise(**options):
        model = mgt.save_memory(GPT(depth=1), **options)
        return profiled_rise(lambda: next_token_loss(model, text(192)).backward())

    logits = 4 * 192 * 31 * WORDS
    assert rise(chunk_loss=False) > 2.9 * logits and rise() < 0.5 * logits


@pytest.mark.slow
def test_what_each_setting_saves_in_the_blocks():
    def rise(**options):
        model = mgt.save_memory(nn.Sequential(*GPT(16, 0).blocks), chunk_loss=False, **options)
        return tape_of(model, mse, x).rise / x.nbytes

    x = torch.randn(32, 32, WIDTH)
    blocks, groups = rise(), rise(checkpoint="sqrt")
    assert rise(checkpoint=None) > blocks + 15 * 20
    assert blocks > groups + 8  # 15 inputs, against 3 + 3
    assert groups > rise(**EVERYTHING) + 12  # of the 16 that an MLP stores


def test_shapes_alone_give_the_same_peak():
    def peak():
        tokens = torch.zeros(40, 32, dtype=torch.long)
        return tape_of(mgt.save_memory(GPT(dropout=0), **EVERYTHING), next_token_loss, tokens).peak

    real = peak()
    with mgt.shapes_only():
        assert peak() == pytest.approx(real, rel=0.01)


# Blocks.


@pytest.mark.parametrize("checkpoint", ["blocks", "sqrt"])
def test_batch_norm_counts_once(checkpoint):
    assert_alike(convnet(), mse, torch.randn(8, 4, 16, 16), tolerance=0, checkpoint=checkpoint)


class Stateful(nn.Module):
    """It reads and changes an attribute, three buffers and Python's random numbers."""

    def __init__(self):
        super().__init__()
        self.layer, self.calls = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)), 0
        self.register_buffer("large", torch.ones(300, 300))
        self.register_buffer("replaced", torch.ones(8))

    def forward(self, x):
        self.calls += 1
        self.large.data.mul_(1.5)
        self.replaced = self.replaced + 1
        scale = self.calls * self.large.mean() * self.replaced * random.random()
        return (self.layer(x) * scale / 10).sin()


@pytest.mark.parametrize("checkpoint", ["blocks", "sqrt"])
def test_a_block_runs_again_as_it_ran_and_changes_nothing(checkpoint):
    def loss_fn(model, x):
        random.seed(0)
        loss = mse(model, x) + mse(model, 2 * x)
        model.eval()
        loss.backward(retain_graph=True)
        assert [block.calls for block in model] == [2] * 4 and not model[0].training
        return loss * random.random()

    model = nn.Sequential(*(Stateful() for _ in range(4)))
    assert_alike(model, loss_fn, torch.randn(4, 8), checkpoint=checkpoint)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2))

    def forward(self, x, memory):
        memory.append(x.mean())
        return self.layer(x).sin() * len(memory), x.cos()


BETWEEN = [lambda y, z: y, lambda y, z: y + z, lambda y, z: y.mul_(2), lambda y, z: z]


@settings(max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 8), st.sampled_from(BETWEEN)), min_size=1, max_size=9))
def test_blocks_in_any_order_with_anything_between_them(program):
    def loss_fn(blocks, x):
        memory, total = [], 0
        for number, between in program:
            y, z = blocks[number](x=x, memory=memory)
            total, x = total + y.sum(), between(y, z)
        return total + x.sum() + sum(memory)

    model = nn.ModuleList(Layer() for _ in range(9))
    assert_alike(model, loss_fn, torch.randn(4, 8), checkpoint="sqrt")


def test_second_derivatives_and_borrowed_weights():
    def loss_fn(model, x):
        weights = {name: 2 * p for name, p in model.named_parameters()}
        loss = torch.func.functional_call(model, weights, x).square().sum()
        return loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()

    model = nn.Sequential(*(mlp(1, dropout=0.1) for _ in range(4)))
    assert_alike(model, loss_fn, torch.randn(4, 32, requires_grad=True), checkpoint="sqrt")


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = mlp(4), mlp(4)

    def forward(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize(
    ("build", "blocks"),
    [(Named, 2), (lambda: nn.Sequential(*(nn.Sequential(mlp(2), mlp(2)) for _ in range(3))), 6)],
)
def test_it_finds_blocks_that_are_attributes_or_in_stages(build, blocks):
    model, x = mgt.save_memory(build()), torch.randn(64, 32)
    tape = tape_of(model, mse, x)
    kept = [life for life in tape.lifetimes if life.holder == "checkpoint"]
    assert len(kept) == blocks - 1  # the first block's input is the batch


def test_a_change_in_place_raises():
    model, x = mgt.save_memory(Named()), torch.randn(4, 32)
    for changed in x, model.first[0].bias:
        loss = mse(model, x)
        changed.detach().add_(1)
        with pytest.raises(mg.GraphError, match="changed in place"):
            loss.backward()
    model.second.insert(0, nn.ReLU(inplace=True))
    with pytest.raises(mg.GraphError, match="inplace=False"):
        model(x)


# Logits.

TARGETS = text().flatten().masked_fill(torch.arange(640) % 3 == 0, -100)
WEIGHTS = torch.linspace(0.1, 2, WORDS)


def rows_loss(logits, **options):
    rows = logits.reshape(-1, logits.size(-1))
    return F.cross_entropy(rows, TARGETS[: len(rows)].clamp(max=rows.shape[1] - 1), **options)


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda z: rows_loss(z, weight=WEIGHTS, label_smoothing=0.1),
        lambda z: rows_loss(z, reduction="sum"),
        lambda z: rows_loss(z, reduction="none") @ torch.linspace(0, 1, 640),
        lambda z: F.cross_entropy(z.flatten(0, 1), torch.rand(640, WORDS), WEIGHTS),
        lambda z: nn.CrossEntropyLoss(ignore_index=7)(z.view(640, -1), TARGETS.abs() % 9),
        lambda z: rows_loss(3 * torch.tanh(z / 3) + WEIGHTS[None] - 1),
        lambda z: rows_loss(z[text() > 99]) + rows_loss(z[..., 1:, :].contiguous()),
        lambda z: rows_loss(z.to(torch.float64)[3]).mul_(2),
        lambda z: rows_loss(z[:0], reduction="sum") + rows_loss(z),
    ],
)
def test_losses_that_need_no_whole_logits(loss_of):
    assert_alike(GPT(depth=2), lambda model, tokens: loss_of(model(tokens)), text())


def ban_a_word(z):
    z[..., 1] = -20
    return rows_loss(z)


def hooked(z):
    z.register_hook(lambda gradient: 2 * gradient)
    return rows_loss(z)


def by_its_gradient(z):
    z.retain_grad()
    rows_loss(z).backward(retain_graph=True)
    return (z * z.grad.clone()).sum()


def read_first(z):
    with torch.inference_mode():
        z.argmax(-1).tolist()
    return rows_loss(z)


@pytest.mark.parametrize(
    "loss_of",
    [
        ban_a_word,
        hooked,
        by_its_gradient,
        read_first,
        lambda z: rows_loss(z[..., torch.arange(WORDS).flip(0)]),
        lambda z: rows_loss(z[:, :, :100]),
        lambda z: rows_loss(z.view(20, WORDS, 32)[:, :32]),
        lambda z: rows_loss(z * torch.rand(20, 32, 1)),
        lambda z: rows_loss(z + z),
        lambda z: F.cross_entropy(z.transpose(1, 2), text()),
        lambda z: torch.cat([z, z.data]).logsumexp(-1).mean() * z.detach().numpy().max(),
    ],
)
def test_any_other_use_is_right_and_is_named(loss_of):
    with pytest.warns(UserWarning, match=r"had to make the whole logits, for `\w+`"):
        assert_alike(GPT(depth=2), lambda model, tokens: loss_of(model(tokens)), text())


def test_logits_read_late_are_those_of_the_call():
    def late(model):
        with torch.autocast("cpu"):
            logits = model(text())
        rows_loss(logits).backward()
        return logits[0].tolist()

    with pytest.warns(UserWarning, match="whole logits"):
        assert late(mgt.save_memory(GPT(dropout=0))) == late(GPT(dropout=0))


@pytest.mark.parametrize("read", [torch.argmax, rows_loss])
@pytest.mark.parametrize(
    "update",
    [
        lambda model: torch.optim.SGD(model.parameters()).step(),
        lambda model: torch.optim.AdamW(model.parameters(), fused=True).step(),
        lambda model: model.head.weight.data.sub_(model.head.weight.grad),
    ],
)
def test_logits_read_after_an_update_raise(update, read):
    model = mgt.save_memory(GPT(depth=2))
    logits = model(text())
    rows_loss(logits).backward()
    update(model)
    with pytest.raises(mg.GraphError, match=r"Read the logits .* before `optimizer.step\(\)`"):
        read(logits)


def test_a_head_whose_weight_is_made_by_a_hook():
    def build():
        model = GPT(depth=2)
        with pytest.warns(FutureWarning):
            nn.utils.weight_norm(model.head)
        return model

    got, expected = (step(m, next_token_loss, text()) for m in (mgt.save_memory(build()), build()))
    assert_same_step(got, expected)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: -gradient)


def change_the_base(z):
    rows = z.flatten(0, 1)
    with pytest.warns(UserWarning, match="whole logits"):
        z.mul_(2)
    return rows_loss(rows)


@pytest.mark.parametrize(
    "loss_of",
    [
        change_the_base,
        lambda z: rows_loss(Reverse.apply(z)),
        lambda z: (rows_loss(z), z.retain_grad()),
        lambda z: (rows_loss(z), z.register_hook(print)),
        lambda z: (z.flatten(0, 1), z.register_hook(print)),
    ],
)
def test_what_would_be_wrong_raises(loss_of):
    with pytest.raises(mg.GraphError, match="chunk_loss=False"):
        loss_of(mgt.save_memory(GPT(depth=2))(text())).backward()


# MLPs.


class OddMLP(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.up, self.middle, self.down = nn.Linear(WIDTH, 32), middle, nn.Linear(32, WIDTH)

    def forward(self, x):
        return self.down(self.middle(self.up(x)))


@pytest.mark.parametrize(
    "middle",
    [
        lambda h: h.cumsum(1),
        lambda h: h.softmax(1),
        lambda h: h - h.mean(0),
        lambda h: h - h[:1],
        lambda h: h * torch.arange(h.shape[1])[:, None],
        lambda h: h @ h.mT @ h,
        lambda h: h.view(20, 32, 32),
        lambda h: F.dropout(h, 0.5),
    ],
)
def test_an_mlp_that_may_mix_tokens_is_left_whole_and_named(middle):
    model = GPT(depth=2)
    model.blocks[1].mlp = OddMLP(middle)
    with pytest.warns(UserWarning, match="leaves OddMLP as it is: its `"):
        assert_alike(model, next_token_loss, text(), chunk_mlp=True)


class Stash(nn.Module):
    def forward(self, h):
        self.seen = [h]
        return h


class Collect(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, h):
        self.seen.append(h)
        return h


def test_a_blocks_own_list_grows_only_once():
    model = GPT(depth=2)
    model.blocks[1].mlp = OddMLP(Collect())
    next_token_loss(mgt.save_memory(model), text()).backward()
    assert len(model.blocks[1].mlp.middle.seen) == 1


@pytest.mark.parametrize("keeper", [Stash, Collect])
def test_an_mlp_that_keeps_its_activations_is_left_whole_and_named(keeper):
    def loss_fn(model, tokens):
        return next_token_loss(model, tokens) + model.blocks[1].mlp.middle.seen[0].abs().mean()

    model = GPT(depth=2)
    model.blocks[1].mlp = OddMLP(keeper())
    with pytest.warns(UserWarning, match="leaves OddMLP as it is"):
        assert_alike(model, loss_fn, text(), chunk_mlp=True)


# The model as an object.


def reloaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, reloaded])
def test_a_copy_trains_its_own_weights_in_as_little_memory(duplicate):
    model = mgt.save_memory(GPT(), **EVERYTHING)
    twin = duplicate(model)
    assert type(twin) is GPT
    assert_same_step(step(twin, next_token_loss, text()), step(GPT(), next_token_loss, text()))
    assert all(p.grad is None for p in model.parameters())
    assert len({tape_of(net, next_token_loss, text()).peak for net in (model, twin)}) == 1


def test_calling_it_again_replaces_the_settings():
    model = mgt.save_memory(GPT(), **EVERYTHING)
    for options in {}, {"checkpoint": None, "chunk_loss": False}:
        nets = mgt.save_memory(model, **options), mgt.save_memory(GPT(), **options)
        again, once = (tape_of(net, next_token_loss, text()) for net in nets)
        assert again.kernels == once.kernels
    assert again.recompute == 0


def test_eval_mode_is_eager_and_says_so_if_it_is_trained():
    model = mgt.save_memory(GPT(), **EVERYTHING).eval()
    logits = model(text())
    assert type(logits) is torch.Tensor and torch.equal(logits, GPT().eval()(text()))
    with pytest.warns(UserWarning, match=r"model.train\(\)"):
        logits.sum().backward()


def test_it_keeps_nothing_alive_and_needs_no_collector():
    model, tokens = mgt.save_memory(GPT(), **EVERYTHING), text()
    next_token_loss(model, tokens).backward()  # the first call imports, which leaves cycles
    gc.collect()
    outputs = []
    model.blocks[0].register_forward_hook(lambda module, x, y: outputs.append(weakref.ref(y)))
    gc.disable()
    try:
        next_token_loss(model, tokens)
        loss = next_token_loss(model, tokens)
        loss.backward()
        assert [output() for output in outputs] == [None, None]
        weight = weakref.ref(model.blocks[0].qkv.weight)
        del model, loss
        assert weight() is None
    finally:
        gc.enable()


def test_what_it_cannot_treat_is_named():
    with pytest.raises(ValueError, match="no repeated blocks.*`mgt.sublinear`"):
        mgt.save_memory(mlp())
    with pytest.warns(UserWarning, match="found in Named no MLP"):
        mgt.save_memory(Named(), chunk_mlp=True)
    headless = GPT()
    del headless.head
    with pytest.warns(UserWarning, match="found in GPT no wide `nn.Linear`"):
        mgt.save_memory(headless)
    with pytest.raises(ValueError, match='"blocks", "sqrt" or None, not True'):
        mgt.save_memory(GPT(), checkpoint=True)
    with pytest.raises(ValueError, match="lazy"):
        mgt.save_memory(nn.LazyLinear(3))
    with pytest.raises(TypeError, match="not a function"):
        mgt.save_memory(next_token_loss)


def test_a_block_with_a_generator_of_its_own():
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.generator = nn.Linear(4, 4), torch.Generator().manual_seed(1)

        def forward(self, x):
            return self.layer(x) * torch.randn(x.shape, generator=self.generator)

    assert_alike(nn.Sequential(Noisy(), Noisy()), mse, torch.randn(3, 4), chunk_loss=False)


def test_data_parallel_is_refused_until_the_treatment_is_off():
    model = mgt.save_memory(GPT())
    with pytest.raises(mg.GraphError, match="Use DDP"):
        model.blocks[0]._replicate_for_data_parallel()  # as `nn.DataParallel` does, given two GPUs
    assert mgt.save_memory(model, checkpoint=None).blocks[0]._replicate_for_data_parallel()
