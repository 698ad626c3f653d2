"""The viewer, as a saved page in Chromium with no network. Python's tape is the witness."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from tape_strategies import tapes

import minigrad as mg
from minigrad import models, nn, optim, viz
from minigrad.memory.explain import reason
from minigrad.memory.tape import KINDS, Kernel, Lifetime
from minigrad.memory.tape_file import to_data
from minigrad.viz import layout, style, viewer

KiB = 1024
ROWS = "(rows) => rows.map((row) => [Number(row.dataset.bytes), row.cells[1].textContent])"
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
# The middle of the pixels of one colour, between two heights of a chart, and how many there are.
FIND = """(chart, [colour, from, to]) => {
    const canvas = chart.querySelector("canvas");
    const { width, height } = canvas;
    const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
    const wanted = [1, 3, 5].map((i) => parseInt(colour.slice(i, i + 2), 16));
    const found = [];
    for (let x = 0; x < width; x++) for (let y = Math.round(from * height); y < to * height; y++) {
        if (wanted.every((part, i) => data[4 * (y * width + x) + i] === part)) found.push({ x, y });
    }
    const column = found.filter(({ x }) => x === found[found.length >> 1].x);
    return { ...column[column.length >> 1], count: found.length };
}"""
STACK, BARS = (0, 0.54), (0.66, 0.9)


def record(segments=1, width=64, layers=8):
    """Each layer saves 256 KiB, with the default width."""
    with mg.device("meta"):
        blocks = (nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(layers))
        model, x = nn.Sequential(*blocks), mg.ones(1024, width)
        optimizer = optim.Adam(model.parameters())
        with mg.MemoryTape() as tape:
            mg.checkpoint_sequential(model, segments, x).sum().backward()
            optimizer.step()
    return tape


@pytest.fixture
def show(page, tmp_path):
    """Saves a viewer and opens it. Gives its first chart."""

    def show(shown, page=page):
        shown.save(tmp_path / "tape.html")
        page.goto((tmp_path / "tape.html").as_uri())
        page.evaluate(PAINTED)
        return page.get_by_role("slider").first

    yield show
    assert not page.faults


def rows(scope, table):
    return scope.locator(f".{table} tr[data-bytes]").evaluate_all(ROWS)


def total(scope, table="reasons"):
    return sum(nbytes for nbytes, _ in rows(scope, table))


def tick_of(chart):
    chart.page.evaluate(PAINTED)
    return int(chart.get_attribute("aria-valuenow"))


def find(chart, layer, part, palette=style.PALETTE):
    chart.page.evaluate(PAINTED)
    return chart.evaluate(FIND, [palette[layer], *part])


def point(chart, layer, part):
    return {axis: find(chart, layer, part)[axis] for axis in "xy"}


def picture(chart):
    chart.page.evaluate(PAINTED)
    return chart.locator("canvas").first.evaluate("(canvas) => canvas.toDataURL()")


def test_the_script_reads_a_tape_as_python_does(page):
    page.evaluate(viewer.script().replace("= { show }", "= { readTape, formatSize }"))
    read = """(data) => {
        const { readTape, formatSize } = MinigradViewer;
        const tape = readTape("", data, false);
        return {
            total: [...tape.total], unit: tape.forwardPass, recompute: tape.recompute,
            lives: tape.lives.map((l) => [l.layer, l.reason, l.bottom, formatSize(l.bytes)]),
        };
    }"""

    def agrees(tape):
        lives = tape.lifetimes
        bottoms = {id(bar.life): bar.bottom for bar in layout.bars(tape, lives)}
        assert page.evaluate(read, to_data(tape)) == {
            "total": tape.live_bytes().tolist(),
            "unit": pytest.approx(layout.forward_pass(tape)),
            "recompute": pytest.approx(tape.recompute),
            "lives": [
                [layout.layer_of(x), reason(x), bottoms.get(id(x)), mg.format_size(x.bytes)]
                for x in lives
            ],
        }

    with mg.device("meta"):
        model, x = models.resnet50(), mg.ones(2, 3, 64, 64)
        for wrap in (mg.swap(), lambda loss: mg.sublinear(loss, "sqrt")):
            with mg.MemoryTape() as tape:
                wrap(lambda x: model(x).sum())(x).backward()
            agrees(tape)
    names = st.sampled_from(["", "a", "b", "checkpoint", "swap_in"])
    sizes = st.sampled_from([0, 4, 1152, 10496]) | st.integers(0, 2**44)  # two end in a half
    at_random = given(tapes(names, sizes, (*KINDS, *["activation"] * 9)))
    settings(max_examples=60, suppress_health_check=list(HealthCheck))(at_random(agrees))()


def test_it_opens_at_the_peak_and_the_keys_move_the_moment(page, show, screen):
    tape = record(segments=2)
    chart, alive = show(tape.view()), tape.live_bytes()
    expect(page.locator(".moment")).to_contain_text(f"{mg.format_size(tape.peak)} alive in")
    for why in re.findall(r"buffers? +(.+)", tape.explain())[:4]:
        expect(page.locator(".reasons")).to_contain_text(why)
    backward, last = layout.runs(tape)[2].start, len(alive) - 1
    for key, tick in [
        ("Home", 0), ("ArrowLeft", 0), ("ArrowRight", 1), ("PageDown", backward),
        ("Shift+ArrowLeft", backward - 10), ("PageUp", 1), ("End", last), ("PageDown", last),
        ("p", alive.argmax()),
    ]:  # fmt: skip
        chart.press(key)
        assert tick_of(chart) == tick, key
        assert total(page) == total(page, "modules") == alive[tick]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_pointing_says_what_it_is_which_module_made_it_and_who_holds_it(page, show, screen):
    chart, card = show(record(segments=3, layers=9).view()), page.get_by_role("status")
    for part in (STACK, BARS):
        chart.hover(position=point(chart, "checkpoint", part))
        expect(card).to_contain_text(
            re.compile("^checkpoint, 256 KiB.*Module2.1Why alivefrom tanh")
        )
        expect(card).to_contain_text("When" if part is STACK else "Madein tanh (forward)")
        expect(card).to_be_in_viewport(ratio=1)
    page.mouse.move(0, 0)
    expect(card).to_be_empty()


def test_a_card_stays_inside_a_viewer_as_low_as_a_slides(page, show):
    chart, card = show(record(segments=3, layers=9).view()), page.get_by_role("status")
    page.add_style_tag(content="body { --chart-height: 130px !important; }")
    page.locator(".tabs, .tables, .help").evaluate_all("(all) => all.forEach((e) => e.remove())")
    chart.hover(position=point(chart, "activation", STACK))
    expect(card).to_contain_text("activation")
    inner, outer = card.bounding_box(), page.locator(".viewer").bounding_box()
    assert outer["y"] <= inner["y"] <= outer["y"] + outer["height"] - inner["height"]


def test_the_keys_reach_every_band_and_bar(page, show):
    tape = record()
    chart, card = show(tape.view()), page.get_by_role("status")
    tick = tape.live_bytes().argmax()
    alive = [life for life in tape.lifetimes if life.born <= tick < life.freed]

    def cards(key, presses):
        for _ in range(presses):
            chart.press(key)
            page.evaluate(PAINTED)
            yield card.text_content()

    layers = [layer for layer in style.PALETTE if layer in map(layout.layer_of, alive)]
    titles = [text.split(",")[0] for text in cards("ArrowUp", len(layers))]
    assert titles == [style.LEGEND.get(layer, layer) for layer in layers]
    chart.press("Escape")
    expect(card).to_be_empty()
    made_in = [life.module or "top level" for life in alive if life.kind == "activation"]
    said = [re.search("Module(.*)Why", text)[1] for text in cards("ArrowDown", len(made_in))]
    assert said == made_in[::-1]


def test_the_largest_modules_add_up_their_parts_and_open(page, show):
    with mg.device("meta"):
        model, x = models.resnet50(), mg.ones(8, 3, 224, 224)
        with mg.MemoryTape() as tape:
            model(x).sum().backward()
    show(tape.view())
    tick, sizes = tape.live_bytes().argmax(), Counter()
    for life in tape.lifetimes:
        if life.born <= tick < life.freed:
            parts = life.module.split(".")
            sizes.update({".".join(parts[: n + 1]): life.bytes for n in range(len(parts))})
    assert rows(page, "modules")[:3] == [[sizes[n], n] for n in ("layer1", "layer2", "layer3")]
    page.get_by_role("button", name="layer2").click()
    assert rows(page, "modules")[0] == [sizes["layer2.0"], "layer2.0"]
    assert total(page, "modules") == sizes["layer2"]
    page.get_by_role("button", name="all modules").click()
    few = rows(page, "reasons")
    page.locator(".reasons").get_by_role("button", name="more").click()
    assert len(rows(page, "reasons")) > len(few) and total(page) == tape.peak


def test_the_mouse_scrubs_zooms_and_pans(page, show):
    chart = show(record().view())
    whole, peak, box = picture(chart), tick_of(chart), chart.bounding_box()

    def drag(start, stop, y=100):
        page.mouse.move(box["x"] + start, box["y"] + y)
        page.mouse.down()
        page.mouse.move(box["x"] + stop, box["y"] + y, steps=2)
        page.mouse.up()

    def ticks_across():
        return [drag(x, x) or tick_of(chart) for x in (60, box["width"] - 60)]

    drag(100, 900)
    assert tick_of(chart) > peak
    expect(page.locator(".moment")).to_contain_text("(backward)")
    page.mouse.wheel(0, 100)  # which is for the page
    assert picture(chart) == whole
    wide = ticks_across()
    chart.hover()
    page.keyboard.down("Control")
    for _ in range(4):
        page.mouse.wheel(0, -100)
        page.evaluate(PAINTED)
    page.keyboard.up("Control")
    box = chart.bounding_box()
    narrow = ticks_across()
    assert wide[0] < narrow[0] < narrow[1] < wide[1]
    drag(600, 400, y=box["height"] - 20)  # the axis
    assert ticks_across()[0] < narrow[0]
    page.get_by_role("button", name="Show all").click()
    assert picture(chart) == whole
    for zoom_in, zoom_out in ["+-", "+0"]:
        chart.press(zoom_in)
        assert picture(chart) != whole
        chart.press(zoom_out)
        assert picture(chart) == whole


def test_fingers_tap_scrub_pinch_and_still_scroll_the_page(browser, show, screens):
    with browser.new_context(viewport=screens["phone"], has_touch=True, is_mobile=True) as phone:
        phone.set_default_timeout(600_000)
        page = phone.new_page()
        chart = show(viz.view({"a": record(segments=3, layers=9), "b": record()}), page)
        whole, top, tools = picture(chart), chart.bounding_box()["y"], phone.new_cdp_session(page)

        def touch(*fingers):
            """Each finger is (x, y, dx, dy)."""
            for step in range(7):
                points = [
                    {"id": n, "x": x + dx * step / 6, "y": top + y + dy * step / 6}
                    for n, (x, y, dx, dy) in enumerate(fingers)
                ]
                kind = "touchMove" if step else "touchStart"
                tools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            tools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        chart.tap(position=point(chart, "checkpoint", BARS))
        expect(page.get_by_role("status").first).to_contain_text("kept as a checkpoint")
        expect(page.get_by_role("status").first).to_be_in_viewport(ratio=1)
        touch((300, 100, -220, 0))
        expect(page.locator(".moment").first).to_contain_text("(forward)")
        tick = tick_of(chart)
        touch((150, 100, -60, 0), (210, 100, 60, 0))
        assert picture(chart) != whole and tick_of(chart) == tick
        assert page.evaluate("visualViewport.scale") == 1
        touch((200, 200, 0, -150))
        page.wait_for_function("scrollY > 0")
        assert tick_of(chart) == tick


def test_tapes_side_by_side_share_a_scale_and_a_moment(page, show):
    small, large = record(layers=4), record(layers=8)
    show(viz.view({"large": large, "small": small}, limit=large.peak - 1))
    charts, panels = page.get_by_role("slider").all(), page.locator(".panel").all()
    assert charts[0].bounding_box()["y"] == charts[1].bounding_box()["y"]
    assert [total(panel) for panel in panels] == [large.peak, small.peak]
    expect(panels[0].locator(".notes")).to_contain_text("over the limit")
    expect(panels[1].locator(".notes")).to_contain_text(f"(−{1 - small.peak / large.peak:.0%})fits")
    areas = [
        np.dot(tape.live_bytes("activation"), [float(kernel.work) for kernel in tape.kernels])
        for tape in (large, small)
    ]
    pixels = [find(chart, "activation", STACK)["count"] for chart in charts]
    assert pixels[1] / pixels[0] == pytest.approx(areas[1] / areas[0], rel=0.1)
    for key in ("Home", "ArrowRight", "ArrowRight"):
        charts[1].press(key)
    assert tick_of(charts[0]) == 2


def test_rise_counts_from_the_start_even_when_older_buffers_are_freed(page, show):
    kernels = [Kernel("", "start", 0), Kernel("a", "forward", 1), Kernel("b", "forward", 1)]
    old = Lifetime("input", "", "", 3 * KiB, 0, 2, "", False)
    new = Lifetime("activation", "a", "", KiB, 1, 3, "", False)
    chart = show(viz.view({"": mg.Tape(kernels, [old, new], limit=5 * KiB)}, rise=True))
    expect(page.locator(".notes")).to_have_text("rise 1.00 KiBfits")
    chart.press("End")
    expect(page.locator(".moment")).to_contain_text("−2.00 KiB above the start")
    assert total(page) == -2 * KiB


def test_it_follows_the_systems_theme(page, show):
    chart = show(record(segments=3, layers=9).view())
    for theme, palette in [("dark", style.DARK_PALETTE), ("light", style.PALETTE)]:
        page.emulate_media(color_scheme=theme)
        expect(page.locator(".viewer")).to_have_attribute("data-theme", theme)
        assert find(chart, "checkpoint", STACK, palette)["count"] > 100


def test_names_stay_text_and_long_ones_fit(page, show, screen):
    name = "</script><img src=x><b>'\"&amp;$x$ é 層 " + "long" * 30
    kernels = [Kernel("", "start", 0), Kernel(name, "constructor", 1)]
    tape = mg.Tape(kernels, [Lifetime("activation", name, name, 8, 1, 2, name, False)])
    show(tape.view(name)).press("ArrowDown")
    for part in (".name", ".moment", ".reasons", ".modules", ".card"):
        expect(page.locator(part)).to_contain_text(name)
    assert name in page.title() and page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("lives", [[], [Lifetime("parameter", "", "w", 4, 0, 1, "", False)]])
def test_a_tape_on_which_nothing_ran(page, show, lives):
    tape = mg.Tape([Kernel("", "start", 0)], lives)
    chart = show(tape.view())
    for key in ("ArrowUp", "ArrowDown", "PageUp", "PageDown", "+", "0"):
        chart.press(key)
    chart.click()
    expect(page.locator(".moment")).to_have_text(f"{tape.peak} B alive at the start: the peak")


def test_a_peak_of_one_tick_in_50_000_is_drawn_and_can_be_pointed_at(page, show):
    ticks, spike = 50_000, 31_415
    kernels = [Kernel("", "start", 0), *[Kernel("tanh", "forward", 1)] * ticks]
    lives = [
        Lifetime("activation", "tanh", f"m{t}", 4, t, t + 1, "", False) for t in range(1, ticks)
    ]
    lives.append(Lifetime("backward", "tanh", "spike", 400, spike, spike + 1, "", False))
    chart = show(mg.Tape(kernels, lives).view())
    chart.press("Home")
    chart.click(position=point(chart, "backward", STACK))
    assert tick_of(chart) == spike
    expect(page.get_by_role("status")).to_contain_text("Modulespike")


def test_a_pytorch_tape_saved_and_loaded(page, show, tmp_path):
    torch = pytest.importorskip("torch")
    from minigrad import pytorch as mgt

    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 1))
    with mgt.MemoryTape(model) as tape:
        model(torch.ones(4, 256)).sum().backward()
    tape.save(tmp_path / "torch.json")
    loaded = mgt.MemoryTape.load(tmp_path / "torch.json")
    assert loaded.lifetimes == tape.lifetimes and loaded.kernels == tape.kernels
    show(loaded.view()).press("p")
    assert total(page) == tape.peak
    nbytes, name = rows(page, "modules")[0]
    assert name == "0" and nbytes >= 2 * 256 * KiB  # the weight and its gradient


def test_the_wheel_has_every_source():
    from hatchling.builders.wheel import WheelBuilder

    root = Path(__file__).parents[2]
    packed = {Path(file.path) for file in WheelBuilder(str(root)).recurse_included_files()}
    assert set(root.glob("minigrad/viz/viewer/*.*s")) <= packed


@pytest.mark.parametrize("lesson", ["03", "05", "16"])
def test_a_lessons_stored_viewer_works_on_the_site(page, site, html, lesson):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{site}notebooks/{next(html.glob(f'notebooks/{lesson}_*.html')).name}")
    page.locator("details").evaluate_all(
        "(folds) => folds.forEach((fold) => { fold.open = true; })"
    )
    shown = page.locator(".minigrad-viewer").first
    chart = shown.get_by_role("slider").first
    chart.press("Home")
    expect(shown.locator(".moment").first).to_contain_text("at the start")
    expect(shown.locator(".viewer")).to_have_attribute("data-theme", "dark")
    assert find(chart, "activation", STACK)["count"] > 100
    assert not page.faults
