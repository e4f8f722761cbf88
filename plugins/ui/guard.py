"""The one gate in front of every page, file and socket. Whoever passes it can run code as this user."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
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


class Guard:
    """The token comes in the address once, and in a cookie from then on."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        # Browsers share a host's cookies among its ports, so two servers need two names.
        self.app, self.token, self.cookie = app, token, f"runner-token-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        in_address = self._is_token(request.query_params.get("token"))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if in_address and not refusal:
                    headers.append("Set-Cookie", f"{self.cookie}={self.token}; Path=/; HttpOnly; SameSite=Strict")
            await send(message)

        refusal = self._refusal(request, in_address)
        if refusal and scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        await (PlainTextResponse(refusal, 403) if refusal else self.app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection, in_address: bool) -> str | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return "Runner answers only at 127.0.0.1 and localhost."
        # An image or a link on another page sends no Origin, but from another port it does send the cookie.
        sent_by_other_page = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        other_origin = request.headers.get("origin") not in (None, f"http://{host}")
        if other_origin or (sent_by_other_page and not in_address):
            return "Runner answers only its own pages. Open the address that runner ui printed."
        if not (in_address or self._is_token(request.cookies.get(self.cookie))):
            return "This needs the token. Open the address that runner ui printed."
        return None

    def _is_token(self, text: str | None) -> bool:
        return secrets.compare_digest((text or "").encode(errors="replace"), self.token.encode())
