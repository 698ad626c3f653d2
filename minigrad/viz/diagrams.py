"""Pictures of the course's ideas. They explain; the rest of `viz` draws measurements.

Each function returns a figure, as in `viz.diagrams.name()`. They are grouped by topic, in the order
of the lessons.
"""

from typing import Any

from matplotlib.patches import Arc

from minigrad.viz.drawing import Canvas, diagram
from minigrad.viz.style import (
    BLUE,
    EMPTY,
    FAINT,
    GREEN,
    GREY,
    ORANGE,
    PALETTE,
    PHASES,
    PURPLE,
    RED,
    SKY,
    Figure,
    tint,
)

# Backward, the loop, stored values, accumulation and checkpoints


@diagram(7, 1.35)
def host_and_gpu(canvas: Canvas) -> None:
    """Where NumPy's and CuPy's arrays live, and the calls that copy between the two."""
    for x, name, arrays in [(0.1, "the host's memory", "NumPy"), (4.7, "the GPU's memory", "CuPy")]:
        canvas.box(x, 0.1, 2.2, 1.15, paint=FAINT, rounding=0.1)
        canvas.text(x + 1.1, 0.35, name, weight="bold")
        canvas.box(x + 0.3, 0.62, 1.6, 0.42, f"{arrays} arrays")
    canvas.arrow((2.4, 0.5), (4.6, 0.5), "xp.asarray(a)")
    canvas.arrow((4.6, 1.0), (2.4, 1.0), "a.get()  or  float(a)")


@diagram(7.6, 1.95)
def gradient_flow(canvas: Canvas) -> None:
    """Values going forward through two ops, and gradients coming back along the same edges."""
    values, gradients = ["w = 1", "a = 3", "loss = 9"], ["18", "6", "1"]
    ops, slopes = ["a = 3w", "loss = a²"], ["× 3", "× 2a, which is 6"]
    canvas.text(0.05, 0.45, "forward:\nvalues", ha="left", color=BLUE, weight="bold")
    canvas.text(0.05, 1.5, "backward:\ngradients", ha="left", color=PURPLE, weight="bold")
    for i, (value, gradient) in enumerate(zip(values, gradients)):
        x = 1.1 + 2.65 * i
        canvas.box(x, 0.22, 1.1, 0.46, value)
        canvas.box(x, 1.27, 1.1, 0.46, gradient, "backward")
    for i, (op, slope) in enumerate(zip(ops, slopes)):
        left, right = 2.25 + 2.65 * i, 3.7 + 2.65 * i
        canvas.arrow((left, 0.45), (right, 0.45), op, colour=BLUE)
        canvas.arrow((right, 1.5), (left, 1.5), slope, colour=PURPLE, shift=(0, 0.15))
    canvas.arrow((4.5, 0.72), (5.6, 1.44), "reads a", dashed=True, shift=(0.42, -0.08))


@diagram(7.4, 2.15)
def training_loop(canvas: Canvas) -> None:
    """The four parts of a training step, and what each does to the weights and to `.grad`."""
    parts = [
        ("forward", "forward"),
        ("backward", "backward"),
        ("update", "step"),
        ("clear", "swap"),
    ]
    for i, (name, phase) in enumerate(parts):
        x = 0.15 + 1.9 * i
        canvas.box(x, 0.85, 1.35, 0.45, f"{i + 1}. {name}", PHASES[phase], weight="bold")
        if i:
            canvas.arrow((x - 0.5, 1.075), (x - 0.05, 1.075))
    canvas.box(0.15, 0.05, 5.15, 0.32, "the weights", "parameter")
    canvas.box(2.05, 1.78, 5.15, 0.32, ".grad", "gradient")
    canvas.arrow((0.82, 0.4), (0.82, 0.82), "reads", shift=(0.27, 0))
    canvas.arrow((4.62, 0.82), (4.62, 0.4), "changes", shift=(0.36, 0))
    canvas.arrow((2.72, 1.33), (2.72, 1.75), "adds to", shift=(0.34, 0))
    canvas.arrow((4.62, 1.75), (4.62, 1.33), "reads", shift=(0.27, 0))
    canvas.arrow((6.52, 1.33), (6.52, 1.75), "empties", shift=(0.36, 0))


@diagram(7.8, 2.05)
def stored_activations(canvas: Canvas) -> None:
    """Two layers, and which arrays their derivatives read. Two of those read the same one."""
    arrays = [("input", "input"), *[("product", EMPTY), ("output", "activation")] * 2]
    centres = [0.5 + 1.7 * i for i in range(len(arrays))]
    for x, (name, paint) in zip(centres, arrays):
        canvas.box(x - 0.42, 0.15, 0.84, 0.45, name, paint)
    for i, op in enumerate(["matmul", "relu"] * 2):
        middle = centres[i] + 0.85
        canvas.arrow((middle - 0.4, 0.4), (middle + 0.4, 0.4), op)
        canvas.box(
            middle - 0.55, 1.12, 1.1, 0.45, f"derivative\nof {op}", PHASES["backward"], size=9
        )
        side = -1 if op == "matmul" else 1  # matmul reads its input, and relu its output
        canvas.arrow((middle + 0.25 * side, 1.1), (middle + 0.72 * side, 0.63), colour=PURPLE)
    canvas.text(centres[2], 0.97, "both read", color=PURPLE, size=9)
    canvas.legend({"stored until backward": "activation", "read by no derivative": EMPTY})


@diagram(7.8, 2.45)
def accumulation_window(canvas: Canvas) -> None:
    """Four micro-batches adding to `.grad`, and then one update."""
    canvas.bracket(0.75, 6.15, 0.35, "one window of k = 4 micro-batches: the weights do not change")
    canvas.text(0.05, 2.2, ".grad", ha="left", color=GREEN, weight="bold")
    for i in range(4):
        x = 0.75 + 1.38 * i
        canvas.box(x, 0.45, 1.26, 0.3, f"micro-batch {i + 1}", "input", size=9)
        canvas.box(x, 0.8, 0.57, 0.3, "forward", PHASES["forward"], size=8)
        canvas.box(x + 0.57, 0.8, 0.69, 0.3, "backward", PHASES["backward"], size=8)
        canvas.arrow((x + 0.91, 1.13), (x + 0.91, 2.09 - 0.22 * i), colour=GREEN)
        for j in range(i + 1):
            paint = "gradient" if j == i else tint(GREEN, 0.3)
            canvas.box(x, 2.12 - 0.22 * j, 1.26, 0.2, f"from {j + 1}", paint, size=8)
    canvas.box(6.6, 0.8, 1.1, 0.5, "update,\nthen clear", PHASES["step"], size=9)
    canvas.arrow((6.2, 1.85), (6.85, 1.35), colour=GREEN)
    canvas.box(6.6, 2.12, 1.1, 0.2, "None", EMPTY, size=8)


@diagram(7.8, 2.55)
def checkpoint_moments(canvas: Canvas) -> None:
    """The outputs of 16 layers in 4 segments, at three moments of one training step."""
    moments = {"forward has\njust ended": 3, "backward is\nin segment 3": 2}
    moments["backward is\nin segment 2"] = 1
    for segment in range(4):
        left = 1.25 + 1.63 * segment
        canvas.bracket(left, left + 1.48, 0.35, f"segment {segment + 1}")
    for row, (moment, current) in enumerate(moments.items()):
        y = 0.47 + 0.58 * row
        canvas.text(0.05, y + 0.19, moment, ha="left", size=9)
        for layer in range(16):
            segment, place = divmod(layer, 4)
            paint = "checkpoint" if segment < current and place == 3 else EMPTY
            if segment == current:
                paint = "recomputed" if row else "activation"
            look: Any = {"color": GREY} if paint == EMPTY else {"weight": "bold"}
            x = 1.25 + 1.63 * segment + 0.38 * place
            canvas.box(x, y, 0.34, 0.38, str(layer + 1), paint, size=9, **look)
    kinds = {"checkpoint": "checkpoint", "stored as usual": "activation"}
    canvas.legend(kinds | {"recomputed": "recomputed", "not in memory": EMPTY})


@diagram(7.4, 1.75)
def batch_statistics(canvas: Canvas) -> None:
    """The samples over which BatchNorm takes a mean, in one batch and in micro-batches."""
    for y, name, size in [(0.1, "one batch\nof 8", 8), (0.98, "4 micro-batches\nof 2", 2)]:
        canvas.text(0.05, y + 0.17, name, ha="left", size=9)
        for i in range(8):
            canvas.box(1.35 + 0.75 * i, y, 0.68, 0.34, f"digit {i + 1}", "input", size=9)
        for first in range(0, 8, size):
            left, words = 1.35 + 0.75 * first, f"mean of {size} digits"
            canvas.bracket(left, left + 0.75 * size - 0.07, y + 0.39, words, below=True)


# The two labs: what a right loop does, and what a checkpoint's two calls read


@diagram(7.4, 2.65)
def uneven_windows(canvas: Canvas) -> None:
    """The end of an epoch: micro-batches with unequal numbers of labels, and a short window."""
    x = 0.25
    for labelled in ([4, 1, 3, 2], [2, 4, 1, 4], [3, 1]):
        start = x
        for count in labelled:
            for row in range(4):
                paint = "activation" if row < count else EMPTY
                canvas.box(x, 1.35 - 0.22 * row, 0.36, 0.18, paint=paint)
            x += 0.44
        name = "a window" if len(labelled) == 4 else "a short\nlast window"
        canvas.bracket(start, x - 0.08, 0.6, name)
        canvas.text((start + x - 0.08) / 2, 1.75, f"{sum(labelled)} labels", size=9)
        canvas.box(x + 0.02, 0.69, 0.66, 0.84, "update", PHASES["step"])
        x += 0.85
    canvas.text(3.7, 2.08, "Each column is one micro-batch. Time runs to the right.", color=GREY)
    canvas.legend({"a sample with a label": "activation", "a sample with none": EMPTY})


@diagram(5.6, 2.1)
def clipping(canvas: Canvas) -> None:
    """A gradient that is too long is shortened to the limit, and keeps its direction."""
    x, y, limit = 0.9, 1.85, 1.3
    canvas.axes.add_patch(Arc((x, y), 2 * limit, 2 * limit, theta1=-100, theta2=5, color=GREY))
    canvas.text(x + limit + 0.1, y, "the limit on the norm", ha="left", color=GREY)
    canvas.arrow((x, y), (x + 2.4, y - 1.0), colour=RED, dashed=True)
    canvas.text(x + 2.5, y - 1.05, "too long: before clipping", ha="left", color=RED)
    canvas.arrow((x, y), (x + 1.2, y - 0.5), colour=BLUE)
    canvas.text(x + 1.0, y - 0.16, "after", ha="right", color=BLUE)
    canvas.arrow((x, y), (x + 0.2, y - 0.9), colour=GREEN)
    canvas.text(x, y - 0.6, "short:\nunchanged", ha="right", color=GREEN)


@diagram(7.4, 2.75)
def two_calls(canvas: Canvas) -> None:
    """A checkpoint calls its segment twice, and each call can read more than its input."""
    calls = [
        (0.2, "first call, in the forward pass", "forward", "output"),
        (3.95, "second call, in the backward pass", "recompute", "gradients"),
    ]
    for x, title, phase, result in calls:
        canvas.text(x + 1.62, 0.25, title, weight="bold")
        canvas.box(x, 0.55, 0.55, 0.45, "x", "checkpoint")
        canvas.arrow((x + 0.55, 0.775), (x + 0.95, 0.775))
        canvas.box(x + 0.95, 0.55, 1.1, 0.45, "segment(x)", PHASES[phase])
        canvas.arrow((x + 2.05, 0.775), (x + 2.45, 0.775))
        paint = "activation" if phase == "forward" else "gradient"
        canvas.box(x + 2.45, 0.55, 0.8, 0.45, result, paint)
        canvas.arrow((x + 1.5, 1.7), (x + 1.5, 1.0), heads="<|-|>", colour=RED)
        canvas.text(x + 1.6, 1.35, "reads, and may change", ha="left", color=RED, size=9)
    canvas.box(0.2, 1.7, 7.0, 0.85, paint=FAINT)
    canvas.text(3.7, 1.95, "the rest of the program, which keeps running between the two calls")
    outside = "the random number generator   ·   a module's own tensors   ·   Python variables"
    canvas.text(3.7, 2.3, outside, color=GREY)


# A chain that is reversed with few checkpoints


@diagram(6.6, 1.75)
def opposite_orders(canvas: Canvas) -> None:
    """The forward pass makes the layers' inputs first to last. Backward needs them last first."""
    for layer, name in enumerate(["x", "h₁", "h₂", "h₃", "h₄"]):
        x = 0.5 + 1.25 * layer
        canvas.box(x, 0.65, 0.6, 0.42, name, "activation" if layer else "input")
        if layer:
            canvas.arrow((x - 0.65, 0.86), (x, 0.86), "sin")
    canvas.arrow((0.5, 0.42), (6.1, 0.42), "advance can only make them in this order")
    words = "derive needs them in this order"
    canvas.arrow((6.1, 1.3), (0.5, 1.3), words, colour=PALETTE["backward"], shift=(0, 0.16))


@diagram(7.2, 2.75)
def halving(canvas: Canvas) -> None:
    """What is in memory at four moments, when a chain of 16 layers is reversed by halving."""
    moments = {15: (0, 8, 12, 14), 11: (0, 8, 10), 7: (0, 4, 6), 3: (0, 2)}
    for layer in range(16):
        canvas.text(2.32 + 0.3 * layer, 0.3, str(layer + 1), size=8, color=GREY)
    canvas.text(2.05, 0.3, "the input of layer", ha="right", color=GREY)
    for row, (needed, kept) in enumerate(moments.items()):
        y = 0.5 + 0.45 * row
        canvas.text(2.05, y + 0.13, f"backward is at layer {needed + 1}", ha="right")
        canvas.chain(2.2, y, dict.fromkeys(kept, "checkpoint") | {needed: "recomputed"}, needed + 1)
    canvas.legend({"checkpoint": "checkpoint", "needed now": "recomputed", "not in memory": EMPTY})


@diagram(7.6, 3.1)
def first_checkpoint(canvas: Canvas) -> None:
    """One checkpoint splits the reversal of a chain into two smaller problems of the same kind."""
    x, m, n = 2.2, 5, 13
    stages = [
        ("1. Run m layers, and\nput the result in a slot.", n, (0, m), 0, m, "m"),
        (
            "2. Reverse the other n − m\nlayers, with s − 1 slots.",
            n,
            (0, m),
            m,
            n,
            "t(n − m, s − 1)",
        ),
        ("3. Free that slot. Reverse the\nfirst m layers, with s slots.", m, (0,), 0, m, "t(m, s)"),
    ]
    canvas.text(6.9, 0.2, "layers run", weight="bold")
    for row, (words, length, kept, start, stop, cost) in enumerate(stages):
        y = 0.5 + 0.78 * row
        canvas.text(0.1, y + 0.2, words, ha="left", size=9)
        canvas.chain(x, y, dict.fromkeys(kept, "checkpoint"), length)
        left, right = (x + 0.3 * start, y + 0.4), (x + 0.3 * stop - 0.06, y + 0.4)
        if row:
            canvas.arrow(right, left, colour=PALETTE["backward"])
        else:
            canvas.arrow(left, right)
        canvas.text(6.9, y + 0.2, cost)
    canvas.legend({"a checkpoint, in a slot": "checkpoint", "not in memory": EMPTY})


@diagram(7.4, 1.95)
def slots(canvas: Canvas) -> None:
    """How five slots and one running derivative add up to a plan's budget."""
    canvas.box(0.25, 0.65, 0.7, 0.6, "input", "input", size=9)
    for slot in range(1, 5):
        canvas.box(0.25 + 0.76 * slot, 0.65, 0.7, 0.6, "check-\npoint", "checkpoint", size=9)
    working = [
        ("layer's\ninput", "activation"),
        ("its cos", "scratch"),
        ("gradient\nin", "backward"),
        ("gradient\nout", "backward"),
    ]
    for i, (name, paint) in enumerate(working):
        canvas.box(4.17 + 0.76 * i, 0.65, 0.7, 0.6, name, paint, size=9)
    canvas.bracket(0.25, 3.99, 0.55, "s = 5 slots")
    canvas.bracket(4.17, 7.15, 0.55, "4 buffers for the running derivative")
    canvas.bracket(1.01, 7.15, 1.35, "the rise: (s − 1) + 4 buffers", below=True)
    canvas.text(0.6, 1.46, "there\nalready", va="top", size=9, color=GREY)


@diagram(7.4, 2.1)
def truncation(canvas: Canvas) -> None:
    """A recurrent network over eight items, whose state is detached before the last three."""
    for item in range(8):
        x = 0.25 + 0.8 * item
        canvas.box(x, 0.75, 0.46, 0.4, "h", "activation")
        canvas.arrow((x + 0.46, 0.95), (x + 0.8, 0.95))
        canvas.box(x - 0.05, 1.5, 0.56, 0.32, f"item {item + 1}", "input", size=8.5)
        canvas.arrow((x + 0.23, 1.5), (x + 0.23, 1.15))
    canvas.box(6.65, 0.75, 0.55, 0.4, "loss", "activation")
    canvas.arrow((4.08, 0.45), (4.08, 1.4), heads="-", colour=RED, dashed=True)
    canvas.text(4.08, 0.3, "detach", color=RED)
    canvas.arrow((6.9, 0.56), (4.2, 0.56), "the backward pass", colour=PALETTE["backward"])


# Graphs that are not chains, and the moves that a planner makes in them


def skip_connection(cut: bool = False) -> Figure:
    """Six numbered ops with one skip connection. With `cut`, also what a cut has to keep."""
    canvas = Canvas(7.2, 2.15 if cut else 1.55)
    for number, name in enumerate(["linear", "tanh", "sin", "sin", "add", "sum"]):
        x = 0.25 + 1.18 * number
        paint = "checkpoint" if cut and number in (1, 2) else "activation"
        canvas.box(x, 0.85, 0.8, 0.45, f"{number}: {name}", paint)
        if number:
            canvas.arrow((x - 0.38, 1.075), (x, 1.075))
    canvas.arrow((1.83, 0.85), (5.37, 0.85), bend=-0.25, colour=BLUE)
    canvas.text(5.0, 0.38, "skip connection", color=BLUE)
    if cut:
        canvas.arrow((3.56, 0.15), (3.56, 1.5), heads="-", colour=RED, dashed=True)
        canvas.text(3.56, 1.62, "a cut", color=RED)
        canvas.legend({"read after the cut, so kept as a checkpoint": "checkpoint"})
    return canvas.figure


@diagram(6.8, 2.15)
def mutations(canvas: Canvas) -> None:
    """Three small changes to a set of cuts: move one, remove one, or add one."""
    rows = {
        "the cuts so far": ((5, 10, 15), None),
        "move a cut": ((5, 12, 15), 12),
        "merge two segments": ((5, 15), 10),
        "split a segment": ((2, 5, 10, 15), 2),
    }
    for row, (name, (cuts, changed)) in enumerate(rows.items()):
        y = 0.2 + 0.47 * row
        canvas.text(1.65, y + 0.14, name, ha="right")
        for start, stop in zip((0, *cuts), (*cuts, 20)):
            canvas.box(1.84 + 0.24 * start, y, 0.24 * (stop - start) - 0.08, 0.28)
        if changed is not None:
            canvas.text(1.8 + 0.24 * changed, y - 0.07, "▼", color=RED, size=8)


@diagram(7.2, 2.35)
def idle_value(canvas: Canvas) -> None:
    """A value that only waits at the peak can be freed early, and made again before its use."""
    made, read, peak, again, used = 1.2, 2.3, 3.9, 5.7, 6.8
    canvas.text(1.0, 0.85, "kept", ha="right")
    canvas.box(made, 0.7, used - made, 0.3, "idle: nothing reads it" + " " * 46)
    canvas.text(1.0, 1.45, "dropped", ha="right")
    canvas.box(made, 1.3, read - made, 0.3)
    canvas.box(read + 0.04, 1.3, again - read - 0.08, 0.3, paint=EMPTY)
    canvas.box(again, 1.3, used - again, 0.3, paint="recomputed")
    canvas.arrow((peak + 0.4, 0.45), (peak + 0.4, 1.75), heads="-", colour=RED, dashed=True)
    canvas.text(peak + 0.4, 0.3, "the peak", color=RED)
    for x, words in (
        (made, "made"),
        (read, "read by\nthe next op"),
        (used - 0.1, "read by a\nderivative"),
    ):
        canvas.text(x, 0.5, words, va="bottom", size=9, color=GREY)
        canvas.arrow((x, 0.53), (x, 0.7))
    canvas.legend({"in memory": "activation", "freed": EMPTY, "replayed": "recomputed"})


@diagram(7.0, 2.9)
def unet(canvas: Canvas) -> None:
    """A U-Net: three levels down and three up, with a long skip connection across each level."""
    for level, side in enumerate((64, 32, 16)):
        left, right, y = 0.3 + 0.8 * level, 5.85 - 0.8 * level, 0.3 + 0.68 * level
        for x in (left, right):
            canvas.box(x, y, 0.85, 0.4, f"{side} × {side}")
        words = "" if level else "skip connections"
        canvas.arrow((left + 0.85, y + 0.2), (right, y + 0.2), words, colour=BLUE)
        reach = 0.8 if level < 2 else 1.17
        canvas.arrow((left + 0.42, y + 0.4), (left + reach, y + 0.85))
        canvas.arrow((right + 0.85 - reach, y + 0.85), (right + 0.43, y + 0.4))
    canvas.box(3.07, 2.34, 0.86, 0.4, "8 × 8", PALETTE["activation"])
    canvas.text(0.95, 1.85, "shrink", color=GREY)
    canvas.text(6.05, 1.85, "enlarge", color=GREY)


# Buffers that are shared, overwritten, scattered or moved off the device


@diagram(7.6, 2.45)
def shared_buffer(canvas: Canvas) -> None:
    """The derivatives of tanh and of the next linear layer read two buffers, or the same one."""
    for left, title, shared in ((0.15, "from the input", False), (4.0, "from the output", True)):
        canvas.text(left + 1.7, 0.22, f"tanh's derivative {title}", weight="bold")
        x, y = left, left + 1.45
        canvas.box(x, 0.55, 0.55, 0.42, "x", EMPTY if shared else "activation")
        canvas.box(y, 0.55, 0.55, 0.42, "y")
        canvas.arrow((x + 0.55, 0.76), (y, 0.76), "tanh")
        canvas.arrow((y + 0.55, 0.76), (y + 1.45, 0.76), "linear")
        canvas.text(y + 1.65, 0.76, "…")
        readers = ((left + 0.35, "tanh", y if shared else x), (left + 1.8, "linear", y))
        for at, name, source in readers:
            canvas.box(at, 1.45, 1.15, 0.5, f"derivative\nof {name}", PHASES["backward"], size=9)
            canvas.arrow((source + 0.275, 0.97), (at + 0.575, 1.45), colour=PALETTE["backward"])
    canvas.legend({"stored until backward": "activation", "freed": EMPTY})


@diagram(7.2, 1.9)
def in_place(canvas: Canvas) -> None:
    """An op that fills a second buffer, beside one that writes over its input. Both half done."""
    canvas.text(1.85, 0.22, "the usual way: two buffers", weight="bold")
    canvas.text(5.45, 0.22, "in place: one buffer", weight="bold")
    for i in range(6):
        done, x = i < 3, 0.35 + 0.5 * i
        canvas.box(x, 0.5, 0.47, 0.36, f"x{'₁₂₃₄₅₆'[i]}", "input")
        result = f"y{'₁₂₃₄₅₆'[i]}"
        canvas.box(x, 1.3, 0.47, 0.36, result if done else "", "activation" if done else EMPTY)
        words, paint = (result, "activation") if done else (f"x{'₁₂₃₄₅₆'[i]}", "input")
        canvas.box(x + 3.6, 0.9, 0.47, 0.36, words, paint)
    canvas.arrow((1.585, 0.86), (1.585, 1.3), "tanh", shift=(0.25, 0))
    canvas.arrow((5.07, 0.9), (5.3, 0.9), bend=-1.6)
    canvas.text(5.55, 0.68, "tanh", size=9)


@diagram(7.2, 2.0)
def fragmentation(canvas: Canvas) -> None:
    """Enough bytes are free for a new buffer, but no single hole is large enough."""
    x = 0.3
    for size, used in ((2, True), (2, False), (3, True), (1, False), (1, True), (2, False)):
        words, paint = (f"{size} MiB", "activation") if used else (f"{size} MiB", EMPTY)
        canvas.box(x, 0.5, 0.6 * size - 0.03, 0.42, words, paint, size=9)
        x += 0.6 * size
    canvas.arrow((0.3, 0.35), (6.87, 0.35), "addresses")
    canvas.box(0.3, 1.15, 1.77, 0.42, "a new buffer: 3 MiB", edge=RED, size=9)
    canvas.text(2.25, 1.36, "5 MiB are free, but it fits in none of the holes.", ha="left")
    canvas.legend({"in use": "activation", "free": EMPTY})


@diagram(7.2, 2.25)
def offloading(canvas: Canvas) -> None:
    """An activation waits in the host's memory between the forward pass and its derivative."""
    for y, name in ((0.5, "device\n(small)"), (1.45, "host\n(large)")):
        canvas.box(0.9, y, 6.1, 0.6, paint=FAINT)
        canvas.text(0.8, y + 0.3, name, ha="right")
    canvas.arrow((0.9, 0.33), (7.0, 0.33), "time")
    canvas.box(1.0, 0.62, 1.3, 0.36, "made and used", size=9)
    canvas.box(2.7, 1.57, 2.3, 0.36, "waits here", size=9)
    canvas.box(5.4, 0.62, 1.5, 0.36, "read by its derivative", size=9)
    canvas.text(3.85, 0.8, "room for other activations", color=GREY, size=9)
    canvas.arrow((2.3, 0.98), (2.7, 1.57), "copy out", shift=(-0.42, 0))
    canvas.arrow((5.0, 1.57), (5.4, 0.98), "copy back", shift=(0.47, 0))


# Number formats, and where mixed precision uses each


@diagram(7.4, 2.65)
def float_bits(canvas: Canvas) -> None:
    """How float32, float16 and bfloat16 divide their bits among sign, exponent and fraction."""
    formats = {"float32": (8, 23), "float16": (5, 10), "bfloat16": (8, 7)}
    for row, (name, (exponent, fraction)) in enumerate(formats.items()):
        x, y = 0.95, 0.35 + 0.72 * row
        canvas.text(0.82, y + 0.15, name, ha="right")
        for bits, paint in ((1, GREY), (exponent, ORANGE), (fraction, SKY)):
            canvas.text(x + 0.195 * bits / 2 - 0.01, y - 0.12, str(bits), size=9)
            for _ in range(bits):
                canvas.box(x, y, 0.17, 0.3, paint=paint)
                x += 0.195
    canvas.legend({"sign": GREY, "exponent: the range": ORANGE, "fraction: the digits": SKY})


@diagram(7.2, 3.0)
def mixed_precision(canvas: Canvas) -> None:
    """One layer in mixed precision. A box's height shows how many bytes each number takes."""
    for y, phase, paint, names in (
        (0.35, "forward", "activation", ("input", "output")),
        (2.35, "backward", "backward", ("input's gradient", "output's gradient")),
    ):
        canvas.box(2.9, y - 0.1, 1.4, 0.5, phase, PHASES[phase])
        for x, name in zip((0.2, 4.9), names):
            canvas.box(x, y, 2.1, 0.3, f"{name}: float16", paint, size=9)
        for x in (2.3, 4.3):
            ends = (x, y + 0.15), (x + 0.6, y + 0.15)
            canvas.arrow(*(ends if phase == "forward" else ends[::-1]))
    canvas.box(1.9, 1.2, 1.3, 0.6, "master weights:\nfloat32", "parameter", size=9)
    canvas.box(4.0, 1.2, 1.3, 0.6, ".grad:\nfloat32", "gradient", size=9)
    canvas.arrow((3.05, 1.2), (3.3, 0.75))
    canvas.arrow((3.05, 1.8), (3.3, 2.25))
    canvas.arrow((3.9, 2.25), (4.15, 1.8))
    canvas.arrow((4.0, 1.5), (3.2, 1.5), "update", colour=PALETTE["gradient"])


# Training on several workers


@diagram(7.6, 1.9)
def data_parallelism(canvas: Canvas) -> None:
    """Two workers with a copy of the model each, whose gradients meet in an all-reduce."""
    for worker, gradient in enumerate(("g₀", "g₁")):
        y = 0.2 + 0.95 * worker
        canvas.text(0.1, y + 0.275, f"worker {worker}", ha="left", weight="bold")
        x = 0.95
        boxes = [
            ("its share of\nthe batch", "input", 0.95),
            ("a copy of the\nwhole model", "parameter", 1.1),
            (gradient, "gradient", 0.5),
        ]
        for words, paint, width in boxes:
            canvas.box(x, y, width, 0.55, words, paint, size=9)
            canvas.arrow((x + width, y + 0.275), (x + width + 0.28, y + 0.275))
            x += width + 0.28
        canvas.arrow((5.2, y + 0.275), (5.48, y + 0.275))
        canvas.box(5.48, y, 0.8, 0.55, "g₀ + g₁", "gradient", size=9)
        canvas.arrow((6.28, y + 0.275), (6.56, y + 0.275))
        canvas.box(6.56, y, 0.85, 0.55, "the same\nupdate", PHASES["step"], size=9)
    canvas.box(4.34, 0.2, 0.86, 1.5, "all-reduce", PHASES["swap"], size=9)


@diagram(7.8, 2.75)
def ring(canvas: Canvas) -> None:
    """Four workers in a ring: how many workers' numbers each piece holds, hop after hop."""
    corners = [(0.15, 0.75), (1.3, 0.75), (1.3, 1.7), (0.15, 1.7)]
    for worker, (x, y) in enumerate(corners):
        canvas.box(x, y, 0.75, 0.4, f"worker {worker}", "input", size=9)
    canvas.arrow((0.9, 0.95), (1.3, 0.95))
    canvas.arrow((1.675, 1.15), (1.675, 1.7))
    canvas.arrow((1.3, 1.9), (0.9, 1.9))
    canvas.arrow((0.525, 1.7), (0.525, 1.15))

    counts = [[1] * 4 for _ in range(4)]  # for each worker and each piece
    shown = {0: "at the start", 1: "after hop 1", 3: "after hop 3", 6: "after hop 6"}
    x = 3.0
    for hop in range(7):
        if hop in shown:
            canvas.text(x + 0.5, 0.6, shown[hop], size=9)
            for worker, pieces in enumerate(counts):
                for piece, count in enumerate(pieces):
                    at = x + 0.26 * piece, 0.8 + 0.34 * worker
                    canvas.box(*at, 0.24, 0.28, str(count), tint(GREEN, count**2 / 16), size=9)
            x += 1.2
        sent = [pieces[(worker - hop) % 4] for worker, pieces in enumerate(counts)]
        for worker, pieces in enumerate(counts):
            piece = (worker - 1 - hop) % 4
            pieces[piece] = sent[worker - 1] + (pieces[piece] if hop < 3 else 0)
    for worker in range(4):
        canvas.text(2.92, 0.94 + 0.34 * worker, f"worker {worker}", ha="right", size=9)
    canvas.text(5.3, 0.22, "each worker's array, in four pieces", weight="bold")
    canvas.text(
        5.3, 2.42, "A number says how many workers' values that piece has added up.", size=9
    )


@diagram(7.4, 1.55)
def pipeline_stages(canvas: Canvas) -> None:
    """A network cut in two stages. Activations cross the cut one way, and gradients the other."""
    for stage, x in enumerate((0.9, 4.5)):
        for layer in range(8):
            canvas.box(x + 0.26 * layer, 0.55, 0.22, 0.75, paint="parameter")
        layers = f"layers {8 * stage + 1} to {8 * stage + 8}"
        canvas.bracket(x, x + 2.04, 0.45, f"stage {stage}: {layers}")
    canvas.text(0.3, 0.8, "input", size=9)
    canvas.arrow((0.55, 0.8), (0.88, 0.8))
    canvas.arrow((3.0, 0.8), (4.45, 0.8), "an activation")
    backward = PALETTE["backward"]
    canvas.arrow((4.45, 1.05), (3.0, 1.05), "its gradient", colour=backward, shift=(0, 0.15))
    canvas.arrow((6.56, 0.8), (6.9, 0.8))
    canvas.text(7.1, 0.8, "loss", size=9)


# The capstone's model, and what each of its three tools shrinks


@diagram(7.6, 1.65)
def language_model(canvas: Canvas) -> None:
    """A GPT, from the ids of the tokens to the logits of each next token."""
    canvas.box(2.35, 0.5, 2.75, 0.85, paint=FAINT)
    canvas.bracket(2.35, 5.1, 0.42, "a block, repeated")
    parts = [
        (0.15, 0.5, "ids", "input"),
        (0.95, 1.05, "table: a vector\nfor each id", "parameter"),
        (2.5, 1.05, "attention", "parameter"),
        (3.9, 1.05, "two linear\nlayers", "parameter"),
        (5.45, 1.05, "the same\ntable", "parameter"),
        (6.8, 0.65, "logits", "activation"),
    ]
    for x, width, words, paint in parts:
        canvas.box(x, 0.65, width, 0.55, words, paint, size=9)
    for (x, width, *_), (following, *_) in zip(parts, parts[1:]):
        canvas.arrow((x + width, 0.925), (following, 0.925))


@diagram(7.6, 2.45)
def three_tools(canvas: Canvas) -> None:
    """Micro-batches, half precision and a plan each shrink a different side of the activations."""
    panels = [  # a title; the rows, the share of the bytes and the layers that stay; a caption
        ("plain", 4, 1, range(6), "a row for each sample,\na column for each activation"),
        ("micro-batches", 2, 1, range(6), "fewer rows"),
        ("half precision", 4, 0.5, range(6), "fewer bytes\nfor each number"),
        ("a plan", 4, 1, (0, 2, 4), "fewer activations\nalive at once"),
    ]
    for panel, (title, rows, share, layers, caption) in enumerate(panels):
        left = 0.25 + 1.88 * panel
        canvas.text(left + 0.73, 0.22, title, weight="bold")
        for row in range(4):
            for layer in range(6):
                x, y = left + 0.25 * layer, 0.45 + 0.28 * row
                kept = row < rows and layer in layers
                if not kept or share < 1:
                    canvas.box(x, y, 0.21, 0.24, paint=EMPTY)
                if kept:
                    canvas.box(x, y, 0.21 * share, 0.24)
        canvas.text(left + 0.73, 1.65, caption, va="top", size=9, color=GREY)
    canvas.legend({"in memory at the peak": "activation", "saved": EMPTY})


# Attention's tiles, a low-rank update, and ZeRO's shards


@diagram(7.6, 3.5)
def attention_tiles(canvas: Canvas) -> None:
    """A table of scores stored whole, beside the same table made one tile at a time."""
    side, top = 0.5, 1.0
    for left, title in ((0.7, "Explicit: the whole table"), (4.2, "Tiled: one tile at a time")):
        canvas.text(left + 2 * side, 0.18, title, weight="bold")
        canvas.text(left + 2 * side, 0.5, "keys and values", size=9)
        canvas.text(left - 0.52, top + 2 * side, "queries", rotation=90, size=9)
        for i in range(4):
            canvas.box(left + i * side + 0.02, 0.64, side - 0.04, 0.26, paint="input")
            canvas.box(left - 0.36, top + i * side + 0.02, 0.26, side - 0.04, paint="input")
    canvas.box(0.72, top + 0.02, 4 * side - 0.04, 4 * side - 0.04, "tokens × tokens\nscores")
    for row in range(4):
        for column in range(4):
            paint = "activation" if (row, column) == (1, 2) else EMPTY
            words = "done" if (row, column) < (1, 2) else "now" if paint != EMPTY else ""
            x, y = 4.22 + column * side, top + 0.02 + row * side
            canvas.box(x, y, side - 0.04, side - 0.04, words, paint, size=8)
        canvas.box(6.55, top + 0.02 + row * side, 0.1, side - 0.04, paint="checkpoint")
    canvas.arrow((6.22, top + 1.5 * side), (6.53, top + 1.5 * side))
    canvas.text(6.75, top + 2 * side, "a running\nsoftmax\nfor each\nquery", ha="left", size=9)
    paints = {"inputs": "input", "scores in memory": "activation", "not in memory": EMPTY}
    canvas.legend(paints | {"carried from tile to tile": "checkpoint"})


@diagram(6.0, 2.6)
def low_rank(canvas: Canvas) -> None:
    """LoRA: a frozen weight, plus the product of two thin matrices that are trained."""
    canvas.box(0.5, 0.4, 1.6, 1.6, "W\n\n768 × 768", "parameter")
    canvas.text(2.5, 1.2, "+", size=16)
    canvas.box(2.95, 0.4, 0.2, 1.6, "B", "gradient")
    canvas.text(3.5, 1.2, "×", size=16)
    canvas.box(3.9, 1.1, 1.6, 0.2, "A", "gradient")
    canvas.text(3.05, 0.25, "768 × 8", size=9)
    canvas.text(4.7, 0.95, "8 × 768", size=9)
    canvas.legend({"frozen: 589,824 numbers": "parameter", "trained: 12,288 numbers": "gradient"})


@diagram(7.6, 3.0)
def zero_stages(canvas: Canvas) -> None:
    """What the first of four workers holds of each parameter's 16 bytes, at each ZeRO stage."""
    inch_per_byte = 0.28
    parts = [("parameter", 2, 3), ("gradient", 2, 2), ("optimizer", 12, 1)]  # bytes, and stage
    titles = ["weights", "gradients", "master weights and Adam's state"]
    canvas.text(7.1, 0.25, "bytes", size=9)
    for stage, name in enumerate(["no sharding", "stage 1", "stage 2", "stage 3, or FSDP"]):
        x, y, held = 1.5, 0.45 + 0.53 * stage, 0.0
        canvas.text(x - 0.12, y + 0.19, name, ha="right")
        for title, (paint, size, sharded_from) in zip(titles, parts):
            width, share = size * inch_per_byte, 0.25 if stage >= sharded_from else 1
            canvas.box(x, y, width, 0.38, paint=FAINT)
            canvas.box(x, y, width * share, 0.38, paint=paint)
            if not stage:
                canvas.text(x + width / 2, 0.25, title, size=9)
            x, held = x + width + 0.25, held + size * share
        canvas.text(7.1, y + 0.19, f"{held:g}")
    canvas.legend({"held only by the other three workers": FAINT})


# One place from which every op of PyTorch's can be seen


@diagram(7.7, 2.05)
def dispatch_mode(canvas: Canvas) -> None:
    """An op's way from a PyTorch model to its kernel, and where a recorder stands on it.

    >>> from minigrad import viz
    >>> viz.diagrams.dispatch_mode()
    <Figure>
    """
    stages = [
        "your model\ncalls an op",
        "autocast\npicks a dtype",
        "autograd adds\nbackward's ops",
        "a dispatch mode\nsees every op",
        "the kernel\ncomputes",
    ]
    for i, words in enumerate(stages):
        left = 0.1 + 1.55 * i
        canvas.box(left, 0.5, 1.3, 0.6, words, paint="activation" if i == 3 else FAINT, size=9)
        if i:
            canvas.arrow((left - 0.25, 0.8), (left, 0.8))
    canvas.bracket(1.65, 6.05, 0.42, "PyTorch's dispatcher")
    canvas.arrow((5.4, 1.1), (5.4, 1.55), "the op, and its new bytes", shift=(-0.9, 0))
    canvas.box(4.75, 1.55, 1.3, 0.4, "the memory tape", paint=FAINT, size=9)


# The functions that this file defines, and not those that it imports.
__all__ = sorted(name for name, x in vars().items() if getattr(x, "__module__", "") == __name__)
