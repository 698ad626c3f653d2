"""Planners' graphs made by hand, and a slow, literal reading of the rules to judge them by."""

import random

from minigrad.planners.schedule import Graph, Step


def chain(sizes, works=None, saves="input", gradients=None, scratch=None):
    """Step i reads value i - 1. Its derivative reads the step's input or its output.

    As in a real chain, a derivative allocates a gradient the size of its step's value.
    """
    n = len(sizes)
    works, gradients, scratch = works or [1] * n, gradients or [0] * n, scratch or [0] * n
    saves = [saves] * n if isinstance(saves, str) else saves
    inputs = [(i - 1,) if i else () for i in range(n)]
    forward = [Step("f", inputs[i], sizes[i], scratch[i], works[i]) for i in range(n)]
    backward = [
        Step(
            "df",
            inputs[i] if saves[i] == "input" else (i,),
            scratch=scratch[i] + sizes[i],
            replayable=False,
            gradients=gradients[i],
            origin=i,
        )
        for i in reversed(range(n))
    ]
    return Graph((*forward, *backward), n)


def random_graph(seed, most=30):
    """Skips, dead ends, outputs, steps that cannot be replayed and steps that work in place."""
    rng = random.Random(seed)
    n = rng.randint(1, most)
    outputs = tuple(sorted({n - 1, rng.randrange(n)}))
    forward, backward = [], []
    for i in range(n):
        near, far = max(i - rng.choice([1, 1, 1, 2]), 0), rng.randrange(max(i, 1))
        reads = tuple({near, far} if rng.random() < 0.3 else {near}) if i else ()
        nbytes = rng.choice([0, 4, 64, 64, 64, 256])
        same = tuple(v for v in reads if forward[v].nbytes == nbytes and rng.random() < 0.7)
        replayable = rng.random() < 0.9
        scratch, work = rng.choice([0, 0, 32]), rng.randint(0, 50)
        forward.append(Step("f", reads, nbytes, scratch, work, replayable, same))
        saved = tuple(v for v in (*reads, i) if rng.random() < 0.6)
        if rng.random() < 0.9:
            taken = tuple(v for v in saved if rng.random() < 0.3)
            backward.append(Step("df", saved, 0, 256, work, False, taken, rng.randint(0, 300), i))
    return Graph((*forward, *reversed(backward)), n, outputs)


def is_read_later(graph, schedule, position, value):
    for number in schedule[position + 1 :]:
        if number == value:
            return False
        if value in graph.steps[number].reads:
            return True
    return value in graph.outputs


def simulate(graph, schedule):
    """Bytes at each position, and the values freed after it."""
    alive, memory, freed = set(), [], []
    for position, number in enumerate(schedule):
        step = graph.steps[number]
        assert alive >= set(step.reads)
        if number < graph.forward:
            alive.add(number)
        dying = {v for v in alive if not is_read_later(graph, schedule, position, v)}
        upcoming = next(s for s in schedule[position:] if s not in schedule[:position])
        reused = next((graph.steps[v].nbytes for v in step.overwrites if v in dying), 0)
        held = sum(graph.steps[v].nbytes for v in alive)
        memory.append(held + step.scratch + graph.steps[upcoming].gradients - reused)
        freed.append(dying)
        alive -= dying
    return memory, freed
