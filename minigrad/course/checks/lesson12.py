"""Checks for lesson 12. They play the other ranks themselves, so need no MPI."""

import inspect
from typing import Any

import numpy as np

from minigrad.course.checking import Case, Exercise, Wrong
from minigrad.course.checking.ranks import on_rank_0
from minigrad.course.checking.values import close, expect, numbers, wrong_kind

weighting = Exercise("12.1", "The mean over all the ranks", answer="global_mean")


def _expect_mean(answer: Any, case: Case, counts: list[int]) -> None:
    samples = [case.rng.standard_normal((count, 4)) + i for i, count in enumerate(counts)]
    means = np.array([s.mean(axis=0) if len(s) else np.full(4, np.nan) for s in samples])
    right = np.concatenate(samples).mean(axis=0)
    mistakes = {
        "It is a mean of means. Weight each rank by its count.": means.mean(axis=0),
        "It is divided by this rank's count, not by the total over all the ranks.": (
            right * sum(counts) / max(1, counts[0])
        ),
        "It is a sum of means. Weight each rank by its count.": means.sum(axis=0),
        "The means are summed without being multiplied by their counts.": (
            means.sum(axis=0) / sum(counts)
        ),
        "It is the sum over all the samples, never divided by their number.": right * sum(counts),
        "It is divided by the number of ranks, not of samples.": right * sum(counts) / len(counts),
        "It is divided by the number of ranks as well as by the samples.": right / len(counts),
        "It is this rank's own gradient. Sum over the ranks with `all_reduce`.": means[0],
    }
    got, _ = on_rank_0(answer, list(zip(means, counts)), most=20)
    if 0 in counts and np.isnan(got).any():
        raise Wrong(
            "the gradient holds nan. The empty rank's nan reaches the sum, since 0 × nan is nan: "
            "that rank must send zeros."
        )
    if counts[0] == 0 and not got.any():
        raise Wrong("the empty rank returns zeros. It needs the same mean as the others.")
    expect("the gradient", got, right, mistakes)


@weighting.part("unequal counts", points=1)
def _(global_mean: Any, case: Case) -> None:
    _expect_mean(global_mean, case, [case.integer(1, 4) + 9 * i for i in range(2 + case.index)])


@weighting.part("a rank with no samples", points=1, cases=2)
def _(global_mean: Any, case: Case) -> None:
    counts = [case.integer(1, 4), case.integer(9, 12)]
    _expect_mean(global_mean, case, [*counts, 0] if case.index else [0, *counts])


bucketing = Exercise("12.2", "Buckets", answer="reduce_in_buckets")


@bucketing.part("sums and messages", points=2, cases=4)
def _(reduce_in_buckets: Any, case: Case) -> None:
    limit = 4 * 24
    shapes = [(4, 5), (4,), (9, 9), (3,), (2, 3)]  # a full bucket, and an array larger than one
    shapes += [(case.integer(1, 5), case.integer(1, 5)) for _ in range(3 * case.index)]
    arrays = [case.rng.standard_normal(shape, dtype=np.float32) for shape in shapes]
    sent: list[int] = []

    def all_reduce(message: np.ndarray) -> np.ndarray:
        if not isinstance(message, np.ndarray):
            raise Wrong("a message is one array. Join a bucket's arrays with `np.concatenate`.")
        sent.append(message.nbytes)
        return 3 * message  # as if three ranks had the same gradients

    got = reduce_in_buckets([array.copy() for array in arrays], limit, all_reduce)
    if not isinstance(got, list | tuple):
        raise wrong_kind(got, "a list of arrays")
    if len(got) != len(arrays):
        cause = "One is lost where a new bucket starts, or where it is too large for any."
        if len(got) > len(arrays):
            cause = "Is a bucket emptied once it has been sent?"
        elif sum(sent) == sum(array.nbytes for array in arrays):
            cause = "Cut each bucket's sum up again, into its arrays."
        elif all(close(yours, 3 * array) for yours, array in zip(got, arrays)):
            cause = "The last bucket is never sent."
        raise Wrong(f"{len(arrays)} arrays went in and {len(got)} came back. {cause}")
    everything = 3 * np.concatenate([array.ravel() for array in arrays])
    for i, array in enumerate(arrays):
        mistakes = {
            "It was never summed. Use what `all_reduce` returns.": array,
            "It is still flat. Give each array its own shape back.": 3 * array.ravel(),
        }
        if any(close(got[i], 3 * other) for other in arrays if other is not array):
            mistakes["It is another array's sum. Keep the list's order."] = got[i]
        elif np.shape(got[i]) == array.shape and np.isin(got[i], everything).all():
            mistakes["It is cut from the wrong place. Move the offset on by each `size`."] = got[i]
        expect(f"array {i}", got[i], 3 * array, mistakes)
    if (largest := max(set(sent) - {array.nbytes for array in arrays}, default=0)) > limit:
        cause = "Ask whether an array fits, with all that is in the bucket, before you add it."
        if len(sent) == 1:
            cause = "Everything is sent as one."
        elif arrays[2].nbytes < largest and max(sent) <= 4 * limit:
            cause = "Do you count `nbytes`, not `size`, and of all that is in the bucket?"
        raise Wrong(
            f"a bucket of several arrays has {largest} bytes, over the limit of {limit}. {cause}"
        )
    # The fewest messages for each prefix of the list, over every way to cut it.
    fewest, ends = [0], np.cumsum([0, *(array.nbytes for array in arrays)])
    for end in range(1, len(ends)):
        starts = [s for s in range(end) if ends[end] - ends[s] <= limit or s == end - 1]
        fewest.append(1 + min(fewest[start] for start in starts))
    if len(sent) > fewest[-1]:
        cause = "Does the count of bytes start again with each bucket? Is an empty one sent?"
        if len(sent) >= len(arrays):
            cause = "Each array is sent by itself. Join neighbours while they fit."
        elif limit not in sent:
            cause = "A bucket may hold exactly `bucket_size` bytes."
        raise Wrong(
            f"right sums, but in {len(sent)} messages, where {fewest[-1]} would do. {cause}"
        )


ring = Exercise("12.3", "The ring", answer="ring_all_reduce", unneeded=["rank"])


def _step_together(answer: Any, arrays: np.ndarray) -> tuple[list[Any], float]:
    """Run a rank for each row. Returns their results, and how many numbers the busiest sent."""
    size = len(arrays)
    ranks = [answer(x.copy(), rank, size) for rank, x in enumerate(arrays)]
    if not all(map(inspect.isgenerator, ranks)):
        raise Wrong("it never sends anything. Exchange arrays with `received = yield message`.")
    inbox: list[Any] = [None] * size
    sent, results = np.zeros(size), list[Any]()
    for _ in range(4 * size * size):
        outbox = []
        for rank, message in zip(ranks, inbox):
            try:
                outbox.append(np.array(rank.send(message), float))
            except StopIteration as stop:
                results.append(stop.value)
        if results:
            break
        sent += [message.size for message in outbox]
        inbox = outbox[-1:] + outbox[:-1]
    if len(results) < size:
        raise Wrong("some ranks never stop waiting. Each must yield the same number of times.")
    return results, sent.max()


def _name_the_miscount(answer: Any, shape: tuple[int, ...]) -> None:
    """Give one rank ones and the others zeros. The result says how often that one is counted."""
    size = shape[0]
    marked = np.eye(size)[:, :, None] * np.ones(shape[1])
    # For each source, rank and entry:
    counts = numbers([_step_together(answer, arrays)[0] for arrays in marked])
    if (counts == 1).all():
        raise Wrong(
            "each sum has every rank's share, but pieces are mixed up: one is added to, or stored "
            "at, the wrong place. What arrives is the piece that rank - 1 sent."
        )
    source, rank, entry = np.argwhere(counts != 1)[0]
    terms = counts.sum(axis=0)
    own, before = np.arange(size), np.arange(size) - 1
    if (terms < 1.5).all():
        cause = (
            "No sum is left. Either what arrives is never added, or the hops that copy start from "
            "a piece that is not the completed one, and overwrite the sums."
        )
    elif (terms == size).all() and (counts[before, own] == size - 1).all():
        cause = "Each rank sends its own array every time. Pass on what you last received."
    elif (terms == size + 1).all():
        cause = "There is one hop too many, or a rank adds its own numbers twice."
    elif (terms == size - 1).all():
        cause = "One rank's share is missing: there is a hop too few, or a rank leaves its own out."
    elif terms.max() > size:
        cause = (
            "Sums are added to again when they already hold a rank's share. A piece is complete "
            "after P - 1 hops, and from then on is copied, not added. A whole array must be passed "
            "on as it came, not as a running total."
        )
    elif (counts == 1).all(axis=0).any():
        cause = (
            "Some pieces are complete, but they do not reach every rank. That takes P - 1 more "
            "hops, starting with the piece that each rank has completed."
        )
    else:
        cause = (
            "Look at the indices. What arrives is the piece that rank - 1 sent, which is not the "
            "one that you sent. Add it there, and send that piece next."
        )
    raise Wrong(
        f"with {size} ranks, entry {entry} of rank {rank}'s sum counts rank {source}'s number "
        f"{counts[source, rank, entry]:g} times. {cause}"
    )


def _run_ring(answer: Any, case: Case) -> tuple[float, int]:
    """Check every rank's sum. Returns how many arrays' worth the busiest sent, and P."""
    size = [4, 2, 1, case.integer(5, 7)][case.index]
    arrays = case.rng.standard_normal((size, 3 * size))
    (results, sent), right = _step_together(answer, arrays), arrays.sum(axis=0)
    for rank, result in enumerate(results):
        if np.shape(result) == right.shape and not close(result, right):
            if close(result, right / size):
                raise Wrong("that is the mean over the ranks. Return the sum.")
            _name_the_miscount(answer, arrays.shape)
        pieces = {"It is still in pieces. Join them with `np.concatenate`.": np.split(right, size)}
        expect(f"rank {rank}'s sum, with {size} ranks,", result, right, pieces)
    return sent / arrays.shape[1], size


@ring.part("the sum", points=1, cases=4)
def _(ring_all_reduce: Any, case: Case) -> None:
    _run_ring(ring_all_reduce, case)


@ring.part("the traffic", points=2, cases=4)
def _(ring_all_reduce: Any, case: Case) -> None:
    sent, size = _run_ring(ring_all_reduce, case)
    if sent > 2 * (size - 1) / size + 1e-9:
        raise Wrong(
            f"with {size} ranks, one sends {sent:.3g} times the array, and "
            f"{2 * (size - 1) / size:.3g} is allowed. Send one piece at each hop, not the whole."
        )
