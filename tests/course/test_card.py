"""The lessons' clock, on a pretended GPU whose work ends only when we wait for it."""

from types import SimpleNamespace

from minigrad.course import card


def test_the_clock_waits_for_the_gpu_and_leaves_out_the_first_run(monkeypatch):
    now, queued, durations = [0], [], iter([1, 9, 4, 7])

    def synchronize():
        now[0] += queued.pop()

    gpu = SimpleNamespace(device=lambda name: "cuda", cuda=SimpleNamespace(synchronize=synchronize))
    monkeypatch.setattr(card, "mg", gpu)
    monkeypatch.setattr(card, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    assert card.seconds(lambda: queued.append(next(durations)), repeats=3) == 4
