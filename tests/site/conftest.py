"""`pytest tests/site --site` tests the built book and the slides, in Chromium with no network."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 740}}
PATIENCE = 600_000  # milliseconds: enough for any busy machine, so that only a hang reaches it
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


def pytest_addoption(parser):
    parser.addoption("--site", action="store_true", help="test the built book, in a browser")


def pytest_ignore_collect(collection_path, config):
    wanted = config.getoption("--site", False) or collection_path.name == "test_environments.py"
    return True if not wanted or collection_path.name == "conftest.py" else None


@pytest.fixture(scope="session")
def html():
    """The folder of the built book."""
    folder = ROOT / "book" / "_build" / "html"
    if not (folder / "index.html").exists():
        pytest.fail("The book is not built. Run `make book` first.", pytrace=False)
    return folder


@pytest.fixture
def runtime(html):
    """For the tests that run code in a page."""
    if not (html / "_static/runtime").is_dir():
        pytest.skip("the book was built without its runtime")


@pytest.fixture(scope="session")
def pages(html):
    """Each page of the book, less the listings of source code, as a path from its top."""
    found = [*html.glob("book/**/*.html"), *html.glob("notebooks/**/*.html")]
    return sorted(path.relative_to(html).as_posix() for path in found)


@pytest.fixture(scope="session")
def folded():
    """Whether the book is set to show solutions."""
    return "exercise_solutions: folded" in (ROOT / "book/_config.yml").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The `_build` folder of a few pages, built as by GitHub Actions, with solutions omitted."""
    import yaml

    folder = tmp_path_factory.mktemp("published")
    pages = ["book/install", "book/instructors", "notebooks/exercises/04_accumulation"]
    config = yaml.safe_load((ROOT / "book/_config.yml").read_text(encoding="utf-8"))
    kept = ("downloads", "exercise_solutions")
    config["sphinx"]["local_extensions"] = dict.fromkeys(kept, str(ROOT / "book/_ext"))
    config["sphinx"]["config"].update(
        exercise_solutions="omitted", include_patterns=[f"{page}.*" for page in pages]
    )
    toc = {"format": "jb-book", "root": pages[0], "chapters": [{"file": p} for p in pages[1:]]}
    for name, content in [("config.yml", config), ("toc.yml", toc)]:
        (folder / name).write_text(yaml.safe_dump(content), encoding="utf-8")
    build = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", ROOT]
    options = ["--config", folder / "config.yml", "--toc", folder / "toc.yml"]
    github = {"GITHUB_REPOSITORY": "OWNER/NAME", "GITHUB_SERVER_URL": "https://github.com"}
    subprocess.run([*build, *options, "--path-output", folder], env=os.environ | github, check=True)
    return folder / "_build"


@pytest.fixture(scope="session")
def extensions():
    """Makes the book's Sphinx extensions importable."""
    folder = str(ROOT / "book" / "_ext")
    sys.path.append(folder)
    yield folder
    sys.path.remove(folder)


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *message):
        pass


@pytest.fixture(scope="session")
def site(html):
    """The book's address. It is below the server's top, as it is on GitHub Pages."""
    handler = functools.partial(Quiet, directory=html.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/html/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.fail("Install Chromium, or put its path in the variable CHROMIUM.", pytrace=False)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        arguments = [offline, *FLAGS.split()]
        yield playwright.chromium.launch(executable_path=path, args=arguments, timeout=PATIENCE)


@pytest.fixture
def page(browser):
    """A tab. `page.faults` gathers logged errors, missing files, and requests to other hosts."""
    context = browser.new_context(viewport=SCREENS["desktop"], reduced_motion="reduce")
    context.set_default_timeout(PATIENCE)
    page = context.new_page()
    page.faults = faults = []

    def asked(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:")):
            faults.append(f"asked for {request.url}")

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(f"{page.url}: {message.text}")

    page.on("request", asked)
    page.on("response", lambda r: r.status < 400 or faults.append(f"{r.status} {r.url}"))
    page.on("pageerror", lambda error: faults.append(f"{page.url}: {error.message}"))
    page.on("console", logged)
    yield page
    context.close()


@pytest.fixture(params=SCREENS)
def screen(request, page):
    """Runs a test at each width."""
    page.set_viewport_size(SCREENS[request.param])
    return request.param


@pytest.fixture
def screens():
    return SCREENS
