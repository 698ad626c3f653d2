"""Random programs with views, shared weights, dropout, writes and nested checkpoints."""

import numpy as np
import pytest
from engine_helpers import assert_same, no_collector
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F

N = 6


class Machine(nn.Module):
    """Runs a program: each instruction makes an (N, N) value from two earlier ones."""

    def __init__(self):
        self.linear, self.norm, self.layer_norm = (
            nn.Linear(N, N),
            nn.BatchNorm1d(N),
            nn.LayerNorm(N),
        )
        self.conv, self.table = nn.Conv2d(1, 1, 3, padding=1), nn.Embedding(N, N)
        self.register_buffer("drift", mg.zeros(N))

    def forward(self, program, values, checkpoint):
        values = list(values)
        for instruction, i, j in program:
            a, b = values[-1 - i % len(values)], values[-1 - j % len(values)]
            if isinstance(instruction, list):
                values += checkpoint(
                    lambda *given, p=instruction: self(p, given, checkpoint)[-2:], a, b
                )
            else:
                values.append(INSTRUCTIONS[instruction](self, a, b))
        return values


def written(m, a, b):
    scratch = b.detach().clone()
    scratch[::2] = 0.5
    scratch *= 2
    return a * scratch


def in_place(m, a, b):
    y = other_name = a * b
    y += b
    F.relu(y, inplace=True)
    y *= a.tanh()
    return other_name


def through_a_detached_name(m, a, b):
    y = a + b
    values = y.detach()
    y -= a.sin()
    return y * values


def drifting(m, a, b):
    """Reads a buffer and then changes it, so cannot be replayed."""
    y = a + m.drift
    m.drift += b.detach().mean(0)
    return y


INSTRUCTIONS = {
    "add": lambda m, a, b: a + b,
    "sub": lambda m, a, b: a - b,
    "mul": lambda m, a, b: a.tanh() * b,
    "div": lambda m, a, b: a / (b * b + 1),
    "matmul": lambda m, a, b: a.sin() @ b / N,
    "relu": lambda m, a, b: a.relu(),
    "gelu": lambda m, a, b: F.gelu(a, "tanh"),
    "softmax": lambda m, a, b: a.softmax(0) + b.log_softmax(1),
    "transpose": lambda m, a, b: a.T,
    "reshape": lambda m, a, b: a.reshape(2, -1).T.reshape(N, N),
    "slices": lambda m, a, b: mg.cat([a[::2], b[N // 2 :]]),
    "expand": lambda m, a, b: a[0].expand(N, N),
    "index": lambda m, a, b: a[[0, 0, 2, 5, 5, 1]],
    "mean": lambda m, a, b: a - b.mean(1, keepdim=True),
    "scalar": lambda m, a, b: a * mg.stack([b.sum(), mg.ones(())]).sum().tanh(),
    "max": lambda m, a, b: a * b.max(1).values.sigmoid(),
    "where": lambda m, a, b: mg.where(a > b, a, b),
    "detach": lambda m, a, b: a + b.detach(),
    "no_grad": lambda m, a, b: a * mg.no_grad()(mg.cos)(b),
    "noise": lambda m, a, b: a * mg.randn(N, N),
    "dropout": lambda m, a, b: F.dropout(a, 0.3),
    "linear": lambda m, a, b: m.linear(a),
    "tied": lambda m, a, b: a @ m.linear.weight.T + m.table(b.argmax(1)),
    "conv": lambda m, a, b: m.conv(a[None, None])[0, 0],
    "batch_norm": lambda m, a, b: m.norm(a),
    "layer_norm": lambda m, a, b: m.layer_norm(a),
    "written": written,
    "in_place": in_place,
    "through_a_detached_name": through_a_detached_name,
    "drifting": drifting,
}
REPLAYABLE = [name for name in INSTRUCTIONS if name != "drifting"]


def programs(names):
    def sequence(instructions):
        back = st.integers(0, 4)
        return st.lists(st.tuples(instructions, back, back), min_size=2, max_size=9)

    return sequence(st.recursive(st.sampled_from(names), sequence, max_leaves=8))


def call(fn, *args):
    return fn(*args)


def train(program, checkpoint=call, wrap=lambda fn: fn, passes=1):
    """Everything that a step leaves behind, its tape, and its function."""
    mg.manual_seed(0)
    machine, x, data = Machine(), mg.randn(N, N, requires_grad=True), mg.randn(N, N)

    def loss_fn(x):
        values = machine(program, [data, x], checkpoint)
        return (values[-1] * x + values[-2].tanh()).mean()

    fn = wrap(loss_fn)
    with mg.MemoryTape() as tape:
        loss = fn(x)
        for left in reversed(range(passes)):
            loss.backward(retain_graph=left > 0)
    grads = [p.grad for p in (x, *machine.parameters())]
    return [loss, *grads, *machine.buffers(), mg.rand(1)], tape, fn


def assert_all_same(results, expected):
    for a, b in zip(results, expected, strict=True):
        assert_same(a, b)


@settings(max_examples=120)
@given(programs(REPLAYABLE), st.integers(1, 2))
def test_checkpoints_change_nothing_but_memory(program, passes):
    results, tape, _ = train(program, mg.checkpoint, passes=passes)
    assert_all_same(results, train(program, passes=passes)[0])
    assert all(x.dtype != mg.float64 for x in results if x is not None)
    with mg.device("meta", like=mg.get_default_device()):
        predicted = train(program, mg.checkpoint, passes=passes)[1]
    assert (predicted.rise, predicted.recompute) == (tape.rise, tape.recompute)


def at_random(graph):
    """A planner that puts in replays anywhere."""
    rng, schedule = np.random.default_rng(len(graph.steps)), []
    for step in range(len(graph.steps)):
        known = range(min(step, graph.forward))
        allowed = [i for i in known if graph.steps[i].replayable and i not in graph.outputs]
        if allowed and rng.random() < 0.4:
            schedule += rng.choice(allowed, 3).tolist()
        schedule.append(step)
    return schedule


@pytest.mark.parametrize(
    "strategy", [at_random, "sqrt", "log", "grid", "genetic", "optimal", "greedy", "auto"]
)
@settings(max_examples=20)
@given(programs(list(INSTRUCTIONS)), st.booleans())
def test_plans_change_nothing_but_memory_and_predict_it(strategy, program, in_place):
    def wrap(fn):
        return mg.sublinear(fn, strategy, in_place=in_place)

    results, tape, planned = train(program, mg.checkpoint, wrap)
    assert_all_same(results, train(program)[0])
    assert (planned.plan.rise, planned.plan.recompute) == (tape.rise, tape.recompute)


@settings(max_examples=60)
@given(programs(REPLAYABLE))
def test_plans_inside_checkpoints_and_a_second_backward(program):
    def segment(fn, *args):
        return mg.checkpoint(mg.sublinear(fn, at_random), *args)

    assert_all_same(train(program, segment, passes=2)[0], train(program, passes=2)[0])


def test_everything_is_freed_at_once():
    program = [(name, 0, 1) for name in REPLAYABLE]
    nested = [(program, 0, 1), ([(program, 1, 0), ("add", 0, 1)], 0, 1)]
    with no_collector():
        before = mg.memory_allocated()
        for wrap in lambda fn: fn, lambda fn: mg.sublinear(fn, at_random):
            train(nested, mg.checkpoint, wrap)
            assert mg.memory_allocated() == before
