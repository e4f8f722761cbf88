"""`runner ui` in a process of its own, and the system's Chromium to look at it."""

import contextlib
import shutil
import subprocess
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright
from support import start

#: Chromium then neither calls home nor resolves any name.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Server:
    def __init__(self, *arguments, port=0, **options):
        self.process = start("ui", *arguments, "--port", str(port), stdout=subprocess.PIPE, **options)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        parts = urlsplit(self.address)
        self.port, self.origin, self.token = parts.port, f"http://{parts.netloc}", parts.query.removeprefix("token=")

    def close(self):
        """Returns what it wrote to standard error."""
        self.process.terminate()
        return self.process.communicate(timeout=120)[1]


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "These tests need Chromium. On Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


def drag(page, source, target, depth=0.5):
    """With the mouse, to `depth` of the target's height."""
    start, end = source.bounding_box(), target.bounding_box()
    page.mouse.move(start["x"] + 20, start["y"] + start["height"] / 2)
    page.mouse.down()
    page.mouse.move(start["x"] + 30, start["y"] + start["height"] / 2, steps=3)
    page.locator(".sortable-fallback").wait_for()
    page.mouse.move(end["x"] + 60, end["y"] + end["height"] * depth)
    # The list looks at where the pointer is only now and then.
    page.wait_for_timeout(400)
    page.mouse.up()
