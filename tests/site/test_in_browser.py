"""The book as a reader meets it, on a desktop and on a phone, with no network."""

from collections import Counter

from playwright.sync_api import expect

LOOK = """async () => {
    await window.MathJax?.startup?.promise;
    const all = (selector) => [...document.querySelectorAll(`article ${selector}`)];
    all("details").forEach((e) => (e.open = true));
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const width = document.documentElement.clientWidth;
    const scrolls = (e) => e.tagName !== "ARTICLE" &&
        (/auto|scroll/.test(getComputedStyle(e).overflowX) || scrolls(e.parentElement));
    const cut = all(":is(p, li, img, table, pre, dt, h1, h2, mjx-container > svg)")
        .filter((e) => e.getBoundingClientRect().right > width + 1 && !scrolls(e));
    const silent = all(":not(.scroller, .scrolls, mjx-container *, .highlight span)").filter((e) =>
        /auto|scroll/.test(getComputedStyle(e).overflowX) && e.scrollWidth > e.clientWidth + 2);
    const unset = all(".math").filter((e) => !e.querySelector("mjx-container svg") ||
        e.querySelector('[data-mjx-error], [data-mml-node="mtext"][fill="red"]'));
    const mute = all("img").filter((e) => e.alt.split(" ").length < 4);
    // On a desktop nothing scrolls sideways. Output may wrap instead, but code must fit as it is.
    all("pre").forEach((e) => e.closest(".cell_output") || (e.style.whiteSpace = "pre"));
    const wide = width < 1200 ? [] : all(":is(pre, .scroller, .pst-scrollable-table-container)")
        .filter((e) => e.scrollWidth > e.clientWidth + 1);
    // A figure's 10 pt labels are 13.3 px at its stated width, and we want 10.5 px, or the column.
    const small = all("img:not(.whole)").filter((e) => e.checkVisibility() &&
        e.width + 1 < Math.min(parseFloat(e.style.width || e.naturalWidth) * 10.5 / 13.3, 760));
    return {
        blocks: all("pre").length,
        formulas: all(".math").length,
        figures: all("img").length,
        faults: [
            ...(document.documentElement.scrollWidth > width ? ["scrolls sideways"] : []),
            ...cut.map((e) => `cut off: ${e.outerHTML.slice(0, 80)}`),
            ...silent.map((e) => `scrolls, and does not say so: ${e.outerHTML.slice(0, 80)}`),
            ...wide.map((e) => `too wide: ${e.textContent.slice(0, 80)}`),
            ...small.map((e) => `too small to read: ${e.alt}`),
            ...unset.map((e) => `maths not set: ${e.textContent}`),
            ...mute.map((e) => `no alt text: ${e.src}`),
            ...all("img").filter((e) => !e.naturalWidth).map((e) => `no picture: ${e.src}`),
        ],
    };
}"""

# The API's pages differ only in their text, and to swap that is much quicker than to load each.
SWAP = """async (url) => {
    const other = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
    document.querySelector("article").replaceWith(other.querySelector("article"));
    dispatchEvent(new Event("load"));
}"""
SCROLLBAR = 15  # pixels, which a desktop's browser takes from the page and a headless one does not


def test_pages_set_their_maths_describe_their_figures_and_fit(page, site, pages, screens):
    desktop = {**screens["desktop"], "width": screens["desktop"]["width"] - SCROLLBAR}
    sizes = [("desktop", desktop), ("phone", screens["phone"])]
    counts = Counter()
    for name in pages:
        if "/api/" in name and "/api/" in page.url:
            page.evaluate(SWAP, site + name)
        else:
            page.goto(site + name)
        sizes.reverse()  # so that each page needs one resize, and not two
        for screen, size in sizes:
            page.set_viewport_size(size)
            seen = page.evaluate(LOOK)
            page.faults += [f"{name} on a {screen}: {fault}" for fault in seen.pop("faults")]
        counts.update(seen)
    assert not page.faults
    assert counts["formulas"] > 50 and counts["figures"] > 100 and counts["blocks"] > 700


def test_on_a_phone_a_wide_figure_scrolls_or_is_shown_whole(page, site, screens):
    page.goto(site + "notebooks/04_accumulation.html")
    picture = page.locator(".picture").first
    expect(picture.get_by_role("button")).to_be_hidden()
    page.set_viewport_size(screens["phone"])
    image, scroller = picture.locator("img"), picture.locator(".scroller")
    assert image.bounding_box()["width"] > 1.3 * screens["phone"]["width"]
    assert scroller.evaluate("e => (e.scrollLeft = 1000, e.scrollLeft)") > 100
    picture.get_by_role("button", name="show it whole").click()
    assert image.bounding_box()["width"] < screens["phone"]["width"]
    picture.get_by_role("button", name="Enlarge").click()
    assert image.bounding_box()["width"] > screens["phone"]["width"]


def test_the_front_page_shows_both_doors_in_its_first_screen(page, site, screen):
    page.goto(site)
    expect(page.locator("article img")).to_have_count(1)
    for name, target in [
        ("Start lesson 1", "../notebooks/01_autograd.html"),
        ("Make your PyTorch model fit", "your_model.html"),
        ("open the playground", "playground.html"),
        ("solve your first exercise", "../notebooks/exercises/01_autograd.html"),
    ]:
        link = page.get_by_role("link", name=name)
        expect(link).to_be_in_viewport(ratio=0.99)
        expect(link).to_have_attribute("href", target)
    expect(page.locator(".bd-docs-nav a").first).to_have_attribute("href", "your_model.html")
    link.click()
    expect(page.locator("article h2").first).to_contain_text("1.1")
    assert not page.faults


def test_the_menu_opens_and_leads_to_a_page(page, site, screen):
    page.goto(site + "book/index.html")
    link = page.locator(".bd-docs-nav").get_by_role("link", name="The tape explorer")
    if screen == "phone":
        expect(link).not_to_be_in_viewport()
        page.locator(".primary-toggle:visible").click()
    link.click()
    expect(page.locator("article h1")).to_contain_text("The tape explorer")


def test_a_solution_unfolds_on_a_click(page, site):
    page.goto(site + "notebooks/exercises/04_accumulation.html")
    for solution in page.locator("details.solution").all():  # none, if the book omits them
        expect(solution.locator("pre")).to_be_hidden()
        solution.locator("summary").click()
        expect(solution.locator("pre")).to_be_visible()


def test_the_answer_to_a_prediction_unfolds_on_a_click(page, site):
    page.goto(site + "notebooks/04_accumulation.html")
    code = page.locator(".cell_input").filter(has_text="gradient_in_pieces(k=8)").first
    result = page.locator(".cell_output").get_by_text("8.000 times")
    explanation = page.get_by_text("The reason is that the loss is a")
    expect(page.locator("p.predict").first).to_be_visible()
    for hidden in (code, result, explanation):
        expect(hidden).to_be_hidden()
    page.locator("details.answer summary").first.click()
    for shown in (code, result, explanation):
        expect(shown).to_be_visible()


def test_in_print_every_answer_is_open_and_afterwards_folded_again(page, site):
    page.goto(site + "notebooks/02_clearing_gradients.html")
    folds = page.locator("details.answer")
    folds.first.locator("summary").click()
    count_open = "() => (window.printed = document.querySelectorAll('.answer[open]').length)"
    page.evaluate(f"addEventListener('beforeprint', {count_open})")
    page.pdf()
    assert page.evaluate("printed") == folds.count() > 2
    expect(page.locator("details.answer[open]")).to_have_count(1)
