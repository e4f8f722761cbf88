"""The routes, behind the guard, on a socket that is already bound to loopback."""

import contextlib
import functools
import os
import secrets
import socket
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from nicegui import app, ui
from starlette.responses import FileResponse, PlainTextResponse, Response

import runner

from . import workers
from .compare_page import ComparePage, choose_study
from .guard import KEEP_TOKEN, Guard
from .root import Root
from .run_page import RunPage
from .runs_page import RunsPage
from .start_page import StartPage
from .teach_page import TeachPage, choose_games
from .widgets import frame, in_thread

_ICON = (
    "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 32 32'><rect width='32' height='32' rx='7' fill='#4353d8'/>"
    "<path d='M6 24l7-7 4 3 9-12' fill='none' stroke='#fff' stroke-width='3.5' stroke-linejoin='round'/></svg>"
)


def serve(root: Root, listener: socket.socket) -> None:
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    site = FastAPI(openapi_url=None)
    _add_routes(site, root)
    ui.add_css(Path(__file__).with_name("style.css"), shared=True)
    ui.add_head_html(KEEP_TOKEN, shared=True)
    app.colors(primary="#4353d8", negative="#c4362c", positive="#1b7f4d")
    app.on_startup(lambda: print(f"http://127.0.0.1:{port}/?token={token}", flush=True))
    app.on_startup(lambda: runner.tell(f"Showing {root.shown}. Ctrl-C ends the page; the runs go on."))
    app.on_startup(functools.partial(_warm_up, root))
    # Compressing gains nothing on loopback, and Tailwind would compile its styles anew for every page.
    ui.run_with(
        site,
        title="Runner",
        favicon=_ICON,
        tailwind=False,
        gzip_middleware_factory=None,
        binding_refresh_interval=None,
        reconnect_timeout=30,
    )
    config = uvicorn.Config(
        Guard(site, token),
        log_level="error",
        proxy_headers=False,
        timeout_graceful_shutdown=2,
        # An address may name hundreds of chosen runs.
        http="h11",
        h11_max_incomplete_event_size=2 << 20,
    )
    with (
        contextlib.closing(workers.queries),
        contextlib.closing(workers.films),
        contextlib.closing(workers.comparisons),
    ):
        uvicorn.Server(config).run([listener])


async def _warm_up(root: Root) -> None:
    """Importing the parts takes seconds, which are best spent before a form is opened. The form reports a failure."""
    await in_thread(root.rows)
    with contextlib.suppress(runner.InputError, runner.RunError):
        await workers.describe_usual()
        await workers.comparisons.call("ready")


def _add_routes(site: FastAPI, root: Root) -> None:
    @ui.page("/")
    def runs() -> None:
        with frame("Runs", root):
            RunsPage(root)

    @ui.page("/run")
    def run(name: str = "") -> None:
        with frame("Runs", root, title=name):
            RunPage(root, name)

    @ui.page("/compare")
    def compare(runs: str = "") -> None:
        with frame("Compare", root):
            ComparePage(root) if runs else choose_study(root)

    @ui.page("/start")
    def start() -> None:
        with frame("Start a run", root):
            StartPage(root)

    @ui.page("/teach")
    def teach(games: str = "") -> None:
        with frame("Teach", root):
            TeachPage(root, games) if games else choose_games(root)

    @site.get("/figure")
    def figure(run: str = "", name: str = "") -> Response:
        with contextlib.suppress(runner.InputError):
            folder = root.run(run)
            for file in root.figures(folder):
                if os.path.relpath(file, folder.dir) == name:
                    return FileResponse(file)
        return PlainTextResponse("There is no such figure.", 404)
