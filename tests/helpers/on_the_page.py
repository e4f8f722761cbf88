"""One server and one browser for a module's tests, and what a person does on the page."""

import contextlib
from pathlib import Path

import pytest
from browsing import Server, chromium
from PIL import Image
from playwright.sync_api import expect
from steering import HELD
from support import train

import runner

PATIENCE_MS = 240_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with contextlib.chdir(folder):
        sample = train(*HELD, "run_dir=runs/sample", "stop_after=600")
        (sample.dir / "figures").mkdir()
        for file in (sample.dir / "figures/heat.png", "outside.png"):
            Image.new("RGB", (30, 20)).save(file)
        server = Server()
    server.folder = folder
    yield server
    runner.RunHandle.ask_all_to_stop(folder / "runs")
    for run in runner.RunHandle.under(folder / "runs"):
        run.stop()
    assert "Traceback" not in server.close()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(server, browser, monkeypatch):
    """Signed in. No test may leave the server's address, or raise an error in the browser."""
    monkeypatch.chdir(server.folder)
    expect.set_options(timeout=PATIENCE_MS)
    context, requested, errors = browser.new_context(), [], []
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.goto(server.address)
    yield page
    context.close()
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requested)
    assert not errors


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def becomes(page, state):
    expect(page.locator(".heading .state")).to_have_text(state)


def opened_run(page):
    """The run whose page opens next."""
    expect(page.locator(".heading .state, .problem:visible")).to_be_visible()
    assert "/run?" in page.url, page.locator(".problem:visible").inner_text()
    return runner.RunHandle(Path("runs", page.get_by_role("heading", level=1).inner_text()))


def pick(page, label, option):
    page.locator(".q-select", has=page.get_by_text(label, exact=True)).click()
    page.get_by_role("option", name=option, exact=True).click()
