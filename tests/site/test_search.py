"""The search: what it finds first, and what its excerpts must not show."""

import re

from playwright.sync_api import expect

FIRST = {
    "book/api/minigrad.html#minigrad.sublinear": ["mg.sublinear", "mg.sublinear(loss, budget=1)"],
    "book/api/minigrad.html#minigrad.GradientMerge": ["GradientMerge", "minigrad.GradientMerge"],
    "book/api/minigrad.html#minigrad.Tape.explain": ["tape.explain()"],
    "book/api/minigrad.html#minigrad.largest_batch": ["largest_batch", "largest batch"],
    "book/api/minigrad.html#minigrad.autocast": ["autocast", "torch.autocast"],
    "book/api/minigrad.Tensor.html#minigrad.Tensor.backward": ["loss.backward()"],
    "book/api/minigrad.nn.html#minigrad.nn.Linear": ["nn.Linear"],
    "book/api/minigrad.nn.functional.html#minigrad.nn.functional.linear": ["F.linear"],
    "book/advice.html": ["minigrad advise"],
    "book/install.html": ["install", "Windows", "colab"],
    "notebooks/02_clearing_gradients.html": ["zero grad", "zero the gradients", "friction"],
    "book/your_model.html": [
        "mgt.sublinear",
        "CUDA out of memory",
        "how to reduce memory",
        "reduce GPU memory usage",
        "torch.cuda.OutOfMemoryError",
        "OOM",
        "oom",
        "CUDA OOM",
        "out-of-memory",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    ],
    "notebooks/04_accumulation.html": ["gradient accumulation", "gradient_accumulation_steps"],
    "notebooks/05_checkpoints.html": [
        "gradient checkpointing",
        " Gradient Checkpoints ",
        "what is activation checkpointing?",
        "gradient_checkpointing_enable",
        "rematerialisation",
        "rematerialization",
    ],
    "notebooks/11_half_precision.html": ["AMP", "bf16", "mixed precision training"],
    "notebooks/12_many_workers.html": ["DDP", "allreduce"],
    "notebooks/14_attention_and_logits.html": ["flash attention", "FlashAttention"],
    "notebooks/15_weights_and_state.html": ["ZeRO", "FSDP"],
    "notebooks/15_weights_and_state.html#fewer-trained-parameters-lora": [
        "LoRA",
        "LoRA on a laptop",
        "QLoRA",
    ],
    "notebooks/14_attention_and_logits.html#a-running-softmax": ["online softmax"],
}
RESULTS = """(query) => Search._performSearch(...Search._parseQuery(query)).reverse()
    .map(([page, , anchor]) => `${page}.html${anchor}`)"""


def test_a_name_or_a_synonym_finds_its_page_first(page, site):
    page.goto(site + "search.html")
    wanted = {query: place for place, queries in FIRST.items() for query in queries}
    found = {query: page.evaluate(RESULTS, query)[0] for query in wanted}
    # A place with no anchor stands for its page, or any section of it.
    assert not {q: found[q] for q in found if wanted[q] not in (found[q], found[q].split("#")[0])}
    for query in ["constructor", "mg.", "(", "0.5", "<b>", "no-such-wordd", "the"]:
        page.evaluate(RESULTS, query)  # raises if the search does
    assert not page.faults


def test_a_reader_can_search_from_any_page(page, site, screen):
    page.goto(site + "book/install.html")
    page.locator(".search-button__button:visible").first.click()
    page.keyboard.type("OOM")
    page.keyboard.press("Enter")
    first = page.locator("#search-results li").first
    expect(first.locator(".context")).to_be_visible()
    first.get_by_role("link").click()
    expect(page).to_have_url(re.compile("book/your_model.html"))
    assert not page.faults


def test_a_search_for_an_answer_finds_its_lesson_and_does_not_quote_it(page, site):
    page.goto(site + "search.html?q=sawtooth+teeth")
    result = page.locator("#search-results li").filter(has_text="4. Gradient accumulation").first
    expect(result.locator(".context")).to_be_visible()
    assert not re.search("sawtooth|teeth", result.inner_text())


def test_no_excerpt_can_show_a_solution_or_an_answer(page, site, html, folded):
    page.goto(site + "search.html")
    hidden = {
        "notebooks/04_accumulation.html": ["8.000 times", "The reason is that the loss is a"],
        "notebooks/06_accumulation_lab.html": ["def repaired", "Accuracy hides most faults"],
        "notebooks/exercises/04_accumulation.html": ["chain rule once"] * folded,
        "book/instructors.html": ["Four teeth"] * folded,
    }
    for name, answers in hidden.items():
        source = (html / name).read_text(encoding="utf-8")
        text = page.evaluate("source => Search.htmlToText(source)", source)
        assert len(text) > 1000
        for answer in answers:
            assert answer in re.sub("<[^>]*>", "", source) and answer not in text
