"""Planned PyTorch steps, against the same steps run eagerly."""

import copy
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_steps import assert_trains_alike, convnet, mlp, mse, profiled_rise, replay_everything

import minigrad as mg
from minigrad import planners
from minigrad import pytorch as mgt


def gradients(model):
    return [p.grad for p in model.parameters()]


def assert_same_gradients(a, b):
    torch.testing.assert_close(gradients(a), gradients(b), rtol=0, atol=0)


@pytest.mark.parametrize("strategy", ["auto", "sqrt", "log", "grid", "greedy", replay_everything])
def test_dropout_and_batch_norm_end_the_same(strategy):
    plan = assert_trains_alike(convnet(), mse, torch.randn(8, 4, 16, 16), strategy=strategy)
    assert plan.recompute > 0


@pytest.mark.parametrize("accumulating", [False, True])
def test_the_plan_predicts_the_tape_and_the_profiler(accumulating):
    model, x = mlp(16, 128), torch.randn(512, 128)
    planned = mgt.sublinear(mse, "greedy")
    for _ in range(3):
        model.zero_grad(set_to_none=not accumulating)
        with mgt.MemoryTape(model, x) as tape:
            planned(model, x).backward()
        assert tape.rise <= planned.plan.rise < 0.6 * planned.plan.plain_rise
    assert tape.rise == planned.plan.rise
    assert tape.recompute == pytest.approx(planned.plan.recompute, rel=0.02)
    model.zero_grad(set_to_none=not accumulating)
    rise = profiled_rise(lambda: planned(model, x).backward())
    assert rise == pytest.approx(tape.rise, rel=0.05)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_an_ordinary_loop_with_frozen_and_tied_weights(dtype):
    def train(wrap):
        model = mlp(4, dropout=0.1)
        model[0].requires_grad_(False)
        model[9].weight = model[3].weight
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
        scaler = torch.amp.GradScaler("cpu", 256.0, enabled=dtype == torch.float16)
        loss_fn = wrap(lambda x: mse(model, x))
        for i in range(1, 10):
            model.train(i != 5)
            with torch.autocast("cpu", dtype, enabled=bool(dtype), cache_enabled=False):
                loss = loss_fn(torch.randn(16 + i // 8, 32))
            scaler.scale(loss / 3).backward()
            if i % 3 == 0:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
        return model.state_dict()

    planned = train(lambda fn: mgt.sublinear(fn, "sqrt"))
    torch.testing.assert_close(planned, train(lambda fn: fn), rtol=0, atol=0)


def counting(planner, graphs):
    return lambda graph, limits: graphs.append(graph) or planner(graph, limits)


def test_a_new_length_reuses_the_search_unless_it_is_far_longer():
    graphs, recomputed = [], []
    model, twin = mlp(dropout=0.1), mlp(dropout=0.1)
    planned = mgt.sublinear(mse, counting(planners.sqrt, graphs))
    for rows in 40, 23, 64, 41, 120, 7, 4000, 40:
        x = torch.randn(rows, 32)
        for net, fn in (twin, mse), (model, planned):
            net.zero_grad()
            torch.manual_seed(0)
            with mgt.MemoryTape() as tape:
                fn(net, x).backward()
        assert_same_gradients(model, twin)
        recomputed.append(tape.recompute > 1)  # a new plan takes one more forward pass
    assert len(graphs) == 2
    assert recomputed[:7] == [True, False, False, False, False, False, True]


def test_a_longer_batch_still_keeps_to_the_budget():
    graphs, model = [], mlp(16)
    planned = mgt.sublinear(mse, counting(planners.grid, graphs), budget="1 MiB")
    for rows in 500, 300, 750, 600:
        model.zero_grad()
        x = torch.randn(rows, 32)
        with mgt.MemoryTape(model, x) as tape:
            planned(model, x).backward()
        assert tape.rise <= 2**20
    assert 500 * 32 * 4 < max(step.nbytes for step in graphs[-1].steps) == 750 * 32 * 4


def test_python_runs_once_a_call_so_nothing_goes_stale():
    scales = []

    def loss_fn(model, x):
        scales.append(1 + len(scales) // 2)  # the same for a call and its twin
        h = model(x) * scales[-1] * torch.tensor([float(scales[-1])])
        h = h.sin() if h.sum().item() > 0 else h.cos().exp()
        return h[h > torch.rand(())].square().sum()

    assert_trains_alike(mlp(3), loss_fn, torch.randn(8, 32), calls=6, strategy=replay_everything)
    assert len(scales) == 12


def test_a_module_in_the_middle_of_a_graph_called_twice_and_differentiated_twice():
    def run(wrap):
        model, x = mlp(4, dropout=0.2), torch.randn(8, 32, requires_grad=True)
        middle = wrap(model)
        for _ in range(3):
            loss = middle(middle(x * 2).mul_(3)).square().sum()
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
            (loss + slope.square().sum()).backward(retain_graph=True)
            loss.backward()
        return gradients(model), x.grad

    for strategy in "sqrt", replay_everything:
        planned = run(lambda model, strategy=strategy: mgt.sublinear(model, strategy))
        torch.testing.assert_close(planned, run(lambda model: model))


def test_the_caller_may_change_a_result_that_the_plan_keeps():
    x = torch.randn(64, requires_grad=True)
    planned = mgt.sublinear(lambda x: x.exp(), lambda graph: range(len(graph.steps)))
    for _ in range(3):
        x.grad = None
        planned(x).mul_(2).sum().backward()
        assert torch.equal(x.grad, 2 * x.exp())


def test_losses_kept_aside_get_their_gradients_in_few_replays():
    def run(wrap):
        model, extra = mlp(24), []

        def loss_fn(h):
            for layer in model:
                h = layer(h)
                if isinstance(layer, nn.Tanh):
                    extra.append(h.sin().sum())
            return h.square().sum()

        loss_fn = wrap(loss_fn)
        for _ in range(3):
            with mgt.MemoryTape() as tape:
                (loss_fn(torch.randn(4, 32)) + sum(extra)).backward()
            extra.clear()
        return model, tape.recompute

    model, recompute = run(lambda fn: mgt.sublinear(fn, "sqrt"))
    assert_same_gradients(model, run(lambda fn: fn)[0])
    assert 0 < recompute < 1


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


@torch.library.custom_op("minigrad_tests::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * 2) + torch.rand(x.shape)


def own_generator(h):
    return h * torch.rand(h.shape, generator=torch.Generator().manual_seed(5))


@pytest.mark.parametrize(
    "layer",
    [
        Cube.apply,
        own_generator,
        lambda h: h * noisy(h.detach()),
        lambda h: F.rrelu(h, training=True),
        lambda h: F.gumbel_softmax(h, hard=True),
        lambda h: torch.fft.fft(h).conj().mul(1j).exp().abs(),
        lambda h: h.sort().values.cumsum(0).prod(0),
        lambda h: F.instance_norm(h[None], torch.zeros(8), torch.ones(8)),
        lambda h: h * (h.detach().view(torch.int32) & 1),
        lambda h: h * torch.add(h.detach(), 1, out=torch.empty(0)),
        lambda h: (h * 2).unsqueeze_(0).transpose_(1, 2).sin(),
        mgt.sublinear(torch.sin),
    ],
)
def test_unusual_ops(layer):
    def loss_fn(model, x):
        return layer(model(x)).sin().sum()

    assert_trains_alike(mlp(2), loss_fn, torch.randn(8, 32), strategy=replay_everything)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.GRU(8, 8),
        lambda: nn.LSTM(8, 8, 2, dropout=0.1),
        lambda: nn.TransformerEncoderLayer(8, 2, 16),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
    ],
)
def test_unusual_modules(build):
    def loss_fn(model, x):
        return model(x)[0].sin().sum()

    assert_trains_alike(build(), loss_fn, torch.randn(3, 2, 8), strategy=replay_everything)


def assign(a, b, w):
    c = a * 1
    c[1:3] = b[:2].sin()
    return c


def write_through_a_view(a, b, w):
    c = a + b
    view = c.t()[::2]
    early = view + 1  # read before the write
    view.add_(b[:, ::2].t()).tanh_()
    return c.sin() + early.sum(0)


def write_to_the_base(a, b, w):
    c = a - b
    row = c[0]
    c += w
    return row.cos() * c


STEPS = [
    assign,
    write_through_a_view,
    write_to_the_base,
    lambda a, b, w: (a @ w).tanh(),
    lambda a, b, w: (a * b).relu_(),
    lambda a, b, w: F.dropout(a + 0, 0.3, inplace=True),
    lambda a, b, w: F.layer_norm(a.t(), (4,), w[0]),
    lambda a, b, w: a.max(0).values.expand(4, 4),
    lambda a, b, w: (a + 1).index_add_(0, torch.tensor([0, 0, 1, 3]), b),
    lambda a, b, w: torch.cat(a.split(2)[::-1]) + torch.randn(4),
]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), *[st.integers(1, 4)] * 2), min_size=2, max_size=10),
    st.randoms(),
)
def test_random_programs_with_random_plans(program, random):
    def loss_fn(model, x):
        values = [x * model.weight]
        for step, i, j in program:
            values.append(
                step(values[-min(i, len(values))], values[-j % len(values)], model.weight)
            )
        return sum(value.sin().sum() for value in values[-3:])

    def planner(graph):
        stops = [random.randint(1, graph.forward) for _ in range(6)]
        if random.random() < 0.5:
            return planners.from_sweeps(graph, {stop: random.randrange(stop) for stop in stops})
        return planners.from_kept(graph, stops)

    assert_trains_alike(nn.Linear(4, 4, bias=False), loss_fn, torch.randn(4, 4), strategy=planner)


def through_numpy(model, x):
    h = model(x)
    h.detach().numpy()[0] = 0
    return h.sum()


def unfilled(model, x):
    h = torch.empty(4, 32)
    return (model(x) * h).sum()


@pytest.mark.parametrize(
    ("loss_fn", "says"),
    [
        (through_numpy, r"h.detach\(\).numpy\(\)\[0\] = 0\n.*custom_op"),
        (unfilled, r"h = torch.empty\(4, 32\)\n.*custom_op"),
        (lambda m, x: checkpoint(m, x, use_reentrant=False).sum(), "checkpoint.*\n.*take those"),
        (lambda m, x: checkpoint(m, m(x), use_reentrant=True).sum(), "take those out"),
        (lambda m, x: m(x).sum().backward(), r"backward\(\).*\n.*outside"),
        (lambda m, x: torch.func.grad(mse, 1)(m, x), "\n.*`autograd.grad` outside"),
        (lambda m, x: m(copy.deepcopy(x)).sum(), "deepcopy.*\nLog outside"),
        (lambda m, x: m(x).to_sparse().sum(), "to_sparse.*\n.*dense"),
        (lambda m, x: m(x).sum().item(), "Return the loss itself"),
    ],
)
def test_what_cannot_be_planned_raises_with_its_line_and_the_fix(loss_fn, says):
    with pytest.raises(mg.GraphError, match=f"(?s)test_torch_plan.py, line .*{says}"):
        mgt.sublinear(loss_fn)(mlp(2), torch.randn(4, 32))
    assert torch.is_autocast_cache_enabled()


def test_a_refusal_under_shapes_only_is_an_exception():
    with mgt.shapes_only(), pytest.raises(mg.GraphError, match="take those out"):
        block = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8))
        mgt.sublinear(lambda x: checkpoint(block, x, use_reentrant=False).sum())(torch.ones(4, 8))


def test_a_weight_whose_storage_is_freed_raises():
    model = mlp(2)
    loss = mgt.sublinear(mse, replay_everything)(model, torch.randn(4, 32))
    model[0].weight.untyped_storage().resize_(0)  # as FSDP does
    with pytest.raises(mg.GraphError, match="(?s)storage is freed.*save_memory"):
        loss.backward()


def test_a_weight_changed_before_backward_raises():
    model = mlp(2)
    loss = mgt.sublinear(mse, replay_everything)(model, torch.randn(4, 32))
    with torch.no_grad():
        model[0].bias.add_(1)  # no derivative reads it, but a replay does
    with pytest.raises(mg.GraphError, match="changed in place"):
        loss.backward()


def test_a_budget_is_kept_or_else_the_model_is_left_as_it_was():
    model, x = convnet(), torch.randn(8, 4, 16, 16)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with pytest.raises(mg.OutOfMemoryError, match="budget of 1.00 KiB. The least"):
        mgt.sublinear(mse, "grid", budget="1 KiB")(model, x)
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
    assert all(gradient is None for gradient in gradients(model))

    planned = mgt.sublinear(mse, budget="400 KiB")
    with mgt.MemoryTape(model, x) as tape:
        planned(model, x).backward()
    assert tape.rise <= 400 * 1024 < planned.plan.plain_rise


def test_it_keeps_nothing_alive_and_needs_no_collector():
    model, planned = mlp(), mgt.sublinear(mse, "sqrt")
    for backward in True, True, False:
        x = torch.randn(64, 32)
        batch, loss = weakref.ref(x), planned(model, x)
        del x
        if backward:
            loss.backward()
        else:
            del loss
        assert batch() is None


def test_hooks_fire_once_and_no_grad_just_calls():
    model, seen = mlp(2), []
    model[0].weight.register_hook(lambda gradient: seen.append(gradient.sum().item()))
    planned = mgt.sublinear(model)
    with torch.no_grad():
        assert not planned(torch.ones(32)).requires_grad
    assert not hasattr(planned, "plan")
    planned(torch.ones(32)).sum().backward()
    assert len(seen) == 1
