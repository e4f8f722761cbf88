"""The page in real Chromium, against one server that each test finds as the last one left it."""

# ruff: noqa: F811

import contextlib
import csv
import http.client
import http.server
import json
import re
import shlex
import shutil
import socket
import threading
from pathlib import Path

import psutil
import pytest
from browsing import Server, drag
from copied_runs import copy_runs, template  # noqa: F401
from on_the_page import PATIENCE_MS, becomes, browser, opened_run, page, pick, press, server  # noqa: F401
from playwright.sync_api import expect
from steering import HELD, everything, hold, let_go, unbroken
from support import wait_until
from teaching import corridor, ranked_games

import runner
from runner.cli.main import run_command
from runner_plugins.teaching.demos import Demos

MARKUP = "<b>x<img src=x onerror=alert(1)>{{7*7}}&#`${1}`"
SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
UPGRADE["Sec-WebSocket-Key"] = "A" * 22 + "=="


def status(server, path, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=240)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


@pytest.mark.slow
def test_three_games_are_played_ranked_and_learned_from(page):
    page.get_by_role("link", name="Teach").click()
    press(page, "Begin")
    press(page, "Play a game")
    expect(page.get_by_role("application")).to_be_focused()
    for number, turns in enumerate((8, 0, 4)):
        for key in ["ArrowLeft"] * turns + ["ArrowUp", "ArrowUp", "ArrowRight", "ArrowUp", "ArrowUp"]:
            page.keyboard.press(key)
        expect(page.get_by_text(f"Game {number}", exact=True)).to_be_visible()
    demos = Demos("runs/demos/minigrid_empty")
    assert [(game.length, game.terminated) for game in demos.games()] == [(13, True), (5, True), (9, True)]
    assert demos.plays([1])[0].actions == [2, 2, 1, 2, 2]
    press(page, "Train")
    expect(page.get_by_text("at least two games")).to_be_visible()

    def game(number):
        return page.locator(".games > .game", has_text=f"Game {number}")

    for count, (number, target, depth) in enumerate(
        [(0, page.locator(".ranked"), 0.5), (1, game(0), 0.2), (2, game(0), 0.2)], 1
    ):
        drag(page, game(number), target, depth)
        expect(page.locator(".ranked .place")).to_have_count(count)
    assert demos.ranking() == [[1], [2], [0]]
    game(1).get_by_label("Replay").click()
    expect(page.get_by_alt_text("The game, replayed")).to_be_visible()
    page.keyboard.press("Escape")

    page.get_by_label("steps", exact=True).fill("1e6")
    page.get_by_label("Further settings").fill(
        "callbacks=[] callbacks.checkpoint.keep=2000 reward.trex.updates=20 updater.horizon=64 updater.epochs=1"
    )
    press(page, "Train")
    run = opened_run(page)
    expect(page.locator(".u-legend", has_text="learned return")).to_contain_text("true return")
    wait_until(lambda: len(list(run.checkpoints.glob("policy-*"))) > 1)
    press(page, "Pause")
    becomes(page, "paused")
    step = run.record["steps"]
    press(page, "Resume")
    wait_until(lambda: run.record["steps"] > step)
    press(page, "Stop")
    becomes(page, "stopped")
    assert run.config["reward"]["name"] == ["trex"]

    page.get_by_role("slider").click(position={"x": 1, "y": 14})
    first = int(min(run.checkpoints.glob("policy-*")).stem.removeprefix("policy-"))
    expect(page.get_by_text(f"The policy at step {first:,}:")).to_be_visible()
    film = page.get_by_alt_text("The agent playing")
    assert film.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
    page.get_by_role("slider").press("End")
    expect(page.get_by_text(f"The policy at step {run.record['steps']:,}:")).to_be_visible()
    expect(page.locator(".figures img").first).to_be_visible()


@pytest.mark.slow
def test_the_page_starts_and_steers_a_run_without_changing_it(page):
    hold()
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("study").fill("steered")
    page.get_by_text("updater", exact=True).click()
    page.get_by_label("updater.gamma").fill("1.5")
    expect(page.get_by_text("runner agent=ppo env=cartpole study=steered updater.gamma=1.5")).to_be_visible()
    press(page, "Start")
    expect(page.get_by_role("alert").filter(has_text="updater.gamma must be from 0 to 1")).to_be_visible()
    page.get_by_label("updater.gamma").fill("")
    page.get_by_label("Further settings").fill(shlex.join(HELD))
    press(page, "Start")
    page.wait_for_url("**/run?*")
    run = opened_run(page)
    assert run.config["study"] == "steered"
    press(page, "Pause")
    becomes(page, "paused")
    press(page, "Evaluate")
    expect(page.get_by_text(f"Evaluated at step {run.record['steps']:,}")).to_be_visible()
    press(page, "Save")
    expect(page.get_by_text("Saved at step")).to_be_visible()
    page.get_by_role("link", name="Runs", exact=True).click()
    row = page.get_by_role("row").filter(has_text="steered/")
    row.get_by_label("resume").click()
    expect(row).to_contain_text("running")
    press(page, "Stop all")
    page.get_by_role("dialog").get_by_role("button", name="Stop all").click()
    expect(row).to_contain_text("stopped")
    let_go()
    row.get_by_label("resume").click()
    expect(row).to_contain_text("finished")
    assert everything(run) == unbroken()


@pytest.mark.slow
def test_names_stay_text_and_a_run_is_deleted_only_after_confirmation(page):
    folder = shutil.copytree("runs/sample", Path("runs", MARKUP))
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"status": "failed", "error": f"because {MARKUP}"}))
    with (folder / "metrics.jsonl").open("a") as metrics:
        metrics.write(json.dumps({"step": 1, f"{MARKUP}/episode/return": 1, MARKUP: 2}) + "\n")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.get_by_text(f"because {MARKUP}")).to_be_visible()
    expect(page.locator(".large .u-legend")).to_contain_text(MARKUP)
    expect(page.locator(".small-chart", has_text=MARKUP).locator("canvas")).to_be_visible()
    assert page.title() == f"{MARKUP} · Runner"
    assert page.locator("b, img[src=x]").count() == 0
    figure = page.get_by_alt_text("heat")
    figure.scroll_into_view_if_needed()
    expect(figure).to_have_js_property("naturalWidth", 30)
    press(page, "Delete")
    press(page, "Cancel")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert folder.exists()
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("link", name="sample")).to_be_visible()
    assert not folder.exists()


def test_every_page_file_and_socket_needs_the_token(server, browser, page):
    assert "token" not in page.url
    script = page.locator("script[src*=nicegui]").first.get_attribute("src").removeprefix(f"/token/{server.token}")
    polling = SOCKET.replace("websocket", "polling")
    for path in (
        "/",
        "/start",
        "/compare",
        "/teach",
        "/run?name=sample",
        "/figure?run=sample&name=figures/heat.png",
        script,
        polling,
    ):
        assert (status(server, path), status(server, f"/token/wrong{path}")) == (403, 403), path
        assert status(server, f"/token/{server.token}{path}") == 200, path
    assert status(server, "/?token=") == status(server, "/?token=%C3%A9") == status(server, SOCKET, **UPGRADE) == 403
    assert status(server, f"/token/{server.token}{SOCKET}", Origin=server.origin, **UPGRADE) == 101
    with contextlib.closing(browser.new_page()) as stranger:
        assert stranger.goto(server.origin).status == 403
        expect(stranger.get_by_text("This needs the token")).to_be_visible()


def test_another_origin_or_host_is_refused_even_with_the_token(server, page):
    for headers in (
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Host": f"127.0.0.1.other.test:{server.port}"},
    ):
        assert status(server, f"/?token={server.token}", **headers) == 403
        assert status(server, f"/token/{server.token}{SOCKET}", **headers, **UPGRADE) == 403


@contextlib.contextmanager
def neighbour(html=""):
    """Another server on this host. Yields its address, and the text of every request that it gets."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.requestline}\n{self.headers}")
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{other.server_port}", heard
        other.shutdown()


def test_another_server_on_this_host_gets_nothing_that_it_can_use(server, page):
    attempts = """([picture, socket]) => Promise.all([
        Object.assign(new Image(), {src: picture}), new WebSocket(socket),
    ].map(it => new Promise(say => { it.onload = it.onopen = () => say(true); it.onerror = () => say(false); })))"""

    def targets(prefix):
        here = f"127.0.0.1:{server.port}{prefix}"
        return [f"http://{here}/figure?run=sample&name=figures/heat.png", f"ws://{here}{SOCKET}"]

    page.get_by_role("link", name="sample").click()
    becomes(page, "stopped")
    assert page.evaluate(attempts, targets(f"/token/{server.token}")) == [True, True]
    with neighbour(f"<a target=_blank href='{server.origin}/start'>Runner</a>") as (address, heard):
        # As the link to MLflow is followed.
        page.evaluate("address => { location.href = address; }", f"{address}/token/")
        page.wait_for_url(f"{address}/token/")
        seen = page.evaluate("JSON.stringify([document.cookie, document.referrer, localStorage, sessionStorage, name])")
        assert json.loads(seen) == ["", "", {}, {}, ""]
        assert page.evaluate(attempts, targets("")) == [False, False]
        with page.context.expect_page() as opened:
            page.get_by_role("link").click()
        expect(opened.value.get_by_text("This needs the token")).to_be_visible()
    assert heard and not [
        it for it in heard if re.search(f"(?i)cookie|referer: [^\n]*:{server.port}|{server.token}", it)
    ]
    assert page.context.cookies() == []


@pytest.mark.slow
def test_reloads_new_tabs_history_and_downloads_stay_signed_in(server, page):
    page.get_by_role("link", name="sample").click()
    becomes(page, "stopped")
    assert page.url == f"{server.origin}/run?name=sample"
    page.reload()
    becomes(page, "stopped")
    page.go_back()
    expect(page.get_by_role("link", name="sample")).to_be_visible()
    tab = page.context.new_page()
    tab.goto(f"{server.origin}/run?name=sample")
    becomes(tab, "stopped")
    assert tab.url == f"{server.origin}/run?name=sample"
    link = tab.locator(".figures a")
    with tab.context.expect_page() as opened:
        link.click()
    expect(opened.value.locator("img")).to_have_js_property("naturalWidth", 30)
    with tab.expect_download() as saved:
        link.evaluate("link => { link.download = 'heat.png'; link.click(); }")
    assert Path(saved.value.path()).read_bytes() == Path("runs/sample/figures/heat.png").read_bytes()
    # A terminal inside a browser, such as Jupyter's, opens the printed address from another origin.
    with neighbour(f"<a href='{server.address}'>Runner</a>") as (address, _):
        tab = page.context.new_page()
        tab.goto(address)
        tab.get_by_role("link").click()
        expect(tab.get_by_role("link", name="sample")).to_be_visible()
        tab.reload()
        expect(tab.get_by_role("link", name="sample")).to_be_visible()


@pytest.mark.slow
def test_of_two_tabs_that_rank_the_same_games_the_stale_one_is_refused_and_refreshed(server, page):
    demos = ranked_games("runs/demos/twice", corridor(), 3)
    demos.rank([])
    stale = page.context.new_page()
    for tab in (page, stale):
        tab.goto(f"{server.origin}/teach?games=twice")
        expect(tab.locator(".unranked > .game")).to_have_count(3)

    def rank_last(tab, number):
        tab.locator(".games > .game", has_text=f"Game {number}").get_by_label("Rank last").click()

    rank_last(page, 2)
    expect(page.locator(".ranked .game-name")).to_have_text(["Game 2"])
    rank_last(stale, 0)
    expect(stale.get_by_role("alert").filter(has_text="changed elsewhere")).to_be_visible()
    expect(stale.locator(".ranked .game-name")).to_have_text(["Game 2"])
    assert demos.ranking() == [[2]]
    rank_last(stale, 0)
    expect(stale.locator(".ranked .game-name")).to_have_text(["Game 2", "Game 0"])
    assert demos.ranking() == [[2], [0]]


def test_nothing_outside_the_root_is_served(server, page):
    outside = shutil.copytree("runs/sample", server.folder / "elsewhere")
    Path("runs/linked").symlink_to(outside)
    Path("runs/sample/figures/leak.png").symlink_to(server.folder / "outside.png")
    for query in (
        "run=sample&name=figures/leak.png",
        "run=sample&name=../../outside.png",
        "run=sample&name=config.yaml",
        *(f"run={name}&name=figures/heat.png" for name in ("../elsewhere", outside, "linked", "%00")),
    ):
        assert status(server, f"/figure?{query}&token={server.token}") == 404, query
    for path in ("/run?name=../elsewhere", "/run?name=linked", "/teach?games=../../elsewhere", "/compare?runs=.."):
        page.goto(server.origin + path)
        expect(page.get_by_text("Nothing to show")).to_be_visible()


def test_it_listens_on_loopback_only(server):
    listening = [it.laddr for it in psutil.Process(server.process.pid).net_connections() if it.status == "LISTEN"]
    assert listening == [("127.0.0.1", server.port)]


def test_chosen_runs_are_compared_as_a_report_does_and_the_address_keeps_the_choice(server, page, template):
    for scores, settings in [([10, 20, 30, 40, 50], {"label": MARKUP[:-6]}), ([1, 2, 3, 4, 5], {"updater.lr": 0.5})]:
        copy_runs(template, scores, settings=settings, study="duel")
    page.get_by_placeholder("Filter").fill("duel")
    press(page, "Choose all 10")
    page.get_by_role("columnheader", name="Evaluation").click()
    first = page.locator(".runs .run-name").first
    expect(first).to_have_text("duel/run-5/seed-0")
    page.get_by_label("Choose duel/run-5/seed-0").click()
    expect(page.get_by_role("button", name="Compare 9")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("button", name="Compare 10")).to_be_visible()
    page.reload()
    expect(first).to_have_text("duel/run-5/seed-0")
    expect(page.get_by_placeholder("Filter")).to_have_value("duel")
    press(page, "Compare 10")
    expect(page.get_by_role("cell", name=f"{MARKUP[:-6]} is better")).to_be_visible()
    expect(page.locator(".report strong")).to_have_text("30.0")
    expect(page.get_by_role("row", name="cartpole updater.lr 0.0003 0.5")).to_be_visible()
    expect(page.locator(".bands .u-legend")).to_contain_text(MARKUP[:-6])
    assert page.locator("b, img[src=x]").count() == 0
    pick(page, "Metric", "eval/return")
    page.wait_for_url("**metric=eval/return*")
    press(page, "Download")
    with page.expect_download() as saved:
        page.get_by_text("Its data (CSV)").click()
    rows = csv.DictReader(Path(saved.value.path()).read_text().splitlines())
    assert [float(it["eval/return"]) for it in rows] == pytest.approx([0, 12, 24, 30, 0, 1.2, 2.4, 3])
    shutil.rmtree("runs/duel")


def test_a_port_in_use_is_bad_input(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run_command(["ui", "--port", str(taken.getsockname()[1])]) == 2
    assert "already in use" in capsys.readouterr().err


@pytest.mark.slow
def test_runs_outlive_the_server_and_its_workers_do_not(browser):
    hold()
    server = Server()
    with contextlib.closing(browser.new_page()) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.goto(server.address.replace("/?", "/start?"))
        page.get_by_label("Further settings").fill(shlex.join(HELD))
        press(page, "Start")
        page.wait_for_url(re.compile("/run"))
    (run,), workers = runner.RunHandle.under("runs"), psutil.Process(server.process.pid).children()
    server.process.kill()
    server.process.communicate()
    wait_until(lambda: not any(it.is_running() and it.status() != "zombie" for it in workers))
    assert run.training
    let_go()
    assert everything(run.wait()) == unbroken()
