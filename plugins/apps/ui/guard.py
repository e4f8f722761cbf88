"""The one gate in front of every page, file and socket. Whoever passes it can run code as this user."""

import re
import secrets
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

#: With any port, as a tunnel may end at another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
_HEADERS = {
    # Vue compiles its templates in the browser, which takes eval. Nothing may come from, or go to, another host.
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
#: The path under which the page's own links, files and socket carry the token.
_SIGNED = re.compile(r"/token/([^/]*)(/.*)?", re.DOTALL)
#: NiceGUI puts this header's value before every address that it makes.
_PREFIX = "x-forwarded-prefix"

#: For every page. The token leaves the address bar, and so any screenshot, for storage that only this origin reads.
KEEP_TOKEN = """<script>{
const address = new URL(location), signed = address.pathname.match(/^\\/token\\/([^/]*)(.*)/);
const token = signed ? signed[1] : address.searchParams.get("token");
for (const storage of [localStorage, sessionStorage]) storage.setItem("runner-token", token);
address.searchParams.delete("token");
if (signed) address.pathname = signed[2];
history.replaceState(null, "", address);
}</script>"""
#: The answer to an address without the right token: after a reload, in a new tab, or once the server has restarted.
_SIGN_IN = """<!doctype html><meta charset="utf-8"><title>Runner</title>
<body style="font: 16px/1.5 system-ui; max-width: 36em; margin: 18vh auto; padding: 0 1em; color: #1c2233">
<main hidden><h2>This needs the token</h2>
<p id="stale">The token of this tab is out of date: <code>runner ui</code> has been started again, and makes a new one
each time. Your runs were not affected.</p>
<p>Open the address that <code>runner ui</code> printed in its terminal. This tab then comes back by itself.</p></main>
<script>
const address = new URL(location), signed = address.pathname.match(/^\\/token\\/([^/]*)(.*)/);
const tried = signed ? signed[1] : address.searchParams.get("token");
address.searchParams.delete("token");
if (signed) address.pathname = signed[2];
history.replaceState(null, "", address);
function enter(token) {
    if (!token || token === tried) return false;
    location.replace(`/token/${token}${address.pathname}${address.search}`);
    return true;
}
document.querySelector("main").hidden = enter(STORAGE.getItem("runner-token"));
document.querySelector("#stale").hidden = !tried;
addEventListener("storage", () => enter(STORAGE.getItem("runner-token")));
</script>"""


class Guard:
    """Every request carries the token in its address. There is no cookie, which a browser would send to every port."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request, found = HTTPConnection(scope), _SIGNED.fullmatch(scope["path"])

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if refusal := self._refusal(request, found[1] if found else request.query_params.get("token")):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await refusal(scope, receive, send_with_headers)
        path = (found[2] or "/") if found else scope["path"]
        scope = {**scope, "path": path, "raw_path": quote(path).encode()}
        MutableHeaders(scope=scope)[_PREFIX] = f"/token/{self.token}"
        await self.app(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection, token: str | None) -> Response | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("Runner answers only at 127.0.0.1 and localhost.", 403)
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("Runner answers only its own pages. Open the address that runner ui printed.", 403)
        if token is not None and secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return None
        # Another page's link is not signed in. A tab that one opened with the token still is, when it is reloaded.
        own = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        page = _SIGN_IN.replace("STORAGE", "localStorage" if own else "sessionStorage")
        return HTMLResponse(page, 403, {"Cache-Control": "no-store"})


def signed(request: HTTPConnection, address: str) -> str:
    """An address with the token, for the plain elements to which NiceGUI does not add it."""
    return request.headers[_PREFIX] + address
