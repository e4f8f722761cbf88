"""Starting runs, sweeps and searches from the page, and getting back in, in real Chromium."""

# ruff: noqa: F811

import contextlib
import re
import shlex
from pathlib import Path

import pytest
from browsing import Server
from on_the_page import PATIENCE_MS, becomes, browser, opened_run, page, pick, press, server  # noqa: F401
from playwright.sync_api import expect
from steering import HELD, everything, hold, let_go, unbroken
from support import TINY, train
from teaching import corridor, ranked_games

import runner
from runner_plugins.teaching.demos import Demos

pytestmark = pytest.mark.slow


def fill_in(page, kind, *further):
    page.get_by_role("link", name="Start a run").click()
    press(page, kind)
    expect(page.get_by_label("tune.trials")).to_have_count(int(kind == "Search"))
    page.get_by_label("Further settings").fill(shlex.join(further))


def sweep_becomes(page, state):
    expect(page.locator(".sweep .state")).to_have_text(state)


def test_a_sweep_is_watched_paused_and_resumed_as_one_thing_without_changing_its_runs(page):
    hold()
    fill_in(page, "Sweep", *HELD, "seed=0,1,2", "updater.gamma=1.5")
    press(page, "Start")
    expect(page.get_by_role("alert").filter(has_text="updater.gamma must be from 0 to 1")).to_be_visible()
    assert not Path("runs/sweep-1").exists()
    page.get_by_label("Further settings").fill(shlex.join([*HELD, "seed=0,1,2"]))
    page.get_by_label("label", exact=True).fill("Ours, at $5")
    press(page, "Start")
    page.wait_for_url("**/compare?runs=sweep-1")
    sweep_becomes(page, "running")
    expect(page.locator(".bands .u-legend")).to_contain_text("Ours, at $5")
    page.get_by_role("button", name="Pause").dblclick()
    sweep_becomes(page, "paused")
    assert {it.state for it in runner.RunFolder.under("runs/sweep-1")} == {"stopped"}
    expect(page.get_by_text("same command")).to_have_count(0)
    let_go()
    page.get_by_role("link", name="Runs", exact=True).click()
    page.locator(".sweep").get_by_role("button", name="Resume").click()
    page.locator(".sweep").get_by_role("link").click()
    sweep_becomes(page, "finished")
    expect(page.locator(".sweep")).to_contain_text("3 finished")
    first = runner.RunFolder.under("runs/sweep-1")[0]
    assert first.record["resumes"] and everything(first) == unbroken()
    expect(page.get_by_text("only 3 seeds")).to_be_visible()
    press(page, "Download")
    with page.expect_download() as saved:
        page.get_by_text("Figure, one column wide (PDF)").click()
    assert re.search(rb"/MediaBox \[ 0 0 234 ", Path(saved.value.path()).read_bytes())


def test_a_search_is_paused_and_resumed_and_finds_a_winner(page):
    hold()
    fill_in(page, "Search", *HELD, "steps=1000", "updater.gamma=0.9,0.99", "tune.rungs=1", "tune.confirm=1")
    page.get_by_label("tune.trials").fill("2")
    page.get_by_label("tune.seeds").fill("1")
    press(page, "Start")
    page.wait_for_url("**/compare?runs=search-1")
    press(page, "Pause")
    sweep_becomes(page, "paused")
    let_go()
    press(page, "Resume")
    sweep_becomes(page, "finished")
    expect(page.get_by_text("Best: trial")).to_be_visible()
    expect(page.get_by_text("chose its winner on")).to_be_visible()


def test_what_was_typed_stays_when_another_agent_is_chosen(page):
    fill_in(page, "One run")
    page.get_by_label("steps", exact=True).fill("100000")
    page.get_by_text("updater", exact=True).click()
    page.get_by_label("updater.horizon").fill("64")
    pick(page, "agent", "dqn")
    expect(page.get_by_text("not used with these parts: updater.horizon=64")).to_be_visible()
    expect(page.get_by_text("runner agent=dqn env=cartpole steps=100000", exact=True)).to_be_visible()
    expect(page.get_by_label("steps", exact=True)).to_have_value("100000")
    pick(page, "agent", "ppo")
    expect(page.get_by_label("updater.horizon")).to_have_value("64")


def test_settings_that_have_finished_are_not_opened_without_a_word(page):
    words = (*TINY, "callbacks=[]", "study=twice")
    earlier = train(*words).record["id"]
    fill_in(page, "One run", *words)
    press(page, "Start")
    expect(page.get_by_role("dialog")).to_contain_text("already there (finished)")
    press(page, "Train again")
    page.wait_for_url("**/run?*")
    assert opened_run(page).wait().record["id"] != earlier
    assert len(list(Path("runs/twice").glob("*/.replaced/*/run.json"))) == 1


def test_a_taught_run_whose_ranking_has_changed_can_be_started_anew(server, page):
    demos = ranked_games("runs/demos/changed", task := corridor(), 3)
    taught = ("reward=[trex]", "reward.trex.demos=runs/demos/changed", "reward.trex.updates=5")
    old = train(*TINY, *task, *taught, "study=taught", "stop_after=32")
    demos.rank(demos.ranking()[::-1])
    page.goto(f"{server.origin}/run?name={old.dir.relative_to(Path('runs').resolve())}")
    press(page, "Resume")
    expect(page.get_by_role("dialog")).to_contain_text("their ranking have changed")
    expect(page.get_by_role("dialog")).not_to_contain_text(re.compile("fresh|run_dir"))
    press(page, "Start a new run")
    page.wait_for_url(lambda url: old.dir.parent.name not in url)
    assert (opened_run(page).wait().state, old.state) == ("finished", "stopped")


def test_done_ends_a_game_and_a_double_click_keeps_one_game(page):
    page.get_by_role("link", name="Teach").click()
    press(page, "Begin")
    press(page, "Play a game")
    expect(page.get_by_role("application")).to_be_focused()
    for key in ("ArrowUp", "Enter", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.get_by_text("Game 0", exact=True)).to_be_visible()
    page.get_by_role("button", name="End and keep").dblclick()
    expect(page.get_by_text("Game 1", exact=True)).to_be_visible()
    expect(page.get_by_text("Game 1 is stored")).to_be_visible()
    expect(page.locator(".problem:visible")).to_have_count(0)
    assert [game.length for game in Demos("runs/demos/minigrid_empty").games()] == [2, 1]


def test_after_a_restart_an_open_tab_says_what_happened_and_comes_back(browser):
    expect.set_options(timeout=PATIENCE_MS)
    with contextlib.ExitStack() as exits:
        context = exits.enter_context(contextlib.closing(browser.new_context()))
        tab, first = context.new_page(), Server()
        tab.set_default_timeout(PATIENCE_MS)
        try:
            tab.goto(first.address.replace("/?", "/compare?"))
            tab.wait_for_function("window.did_handshake")
        finally:
            first.close()
        second = exits.enter_context(contextlib.closing(Server(port=first.port)))
        expect(tab.get_by_text("has been started again")).to_be_visible()
        assert tab.url == f"{first.origin}/compare"
        context.new_page().goto(second.address, timeout=PATIENCE_MS)
        expect(tab.get_by_role("heading", name="Compare")).to_be_visible()
