"""The server of the editors and the review page: on loopback, and only for its own pages."""

import hashlib
import io
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
from pydantic import ValidationError

from tabcap import SetupError, TabcapError
from tabcap.errors import explain
from tabcap_clients.pages import template
from tabcap_clients.reports.pictures import LARGE_SIDE, shrink

MAX_BODY_BYTES = 2**20
OLD_PAGE = "this page is from an earlier editor, and another is now at its address. Reload to see that one"
POLICY = (
    "default-src 'none'; img-src 'self' data:; media-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'"
)

Query = Mapping[str, str]
Content = tuple[str, bytes]
"""A content type, and the content."""


@dataclass(frozen=True)
class Site:
    pages: Mapping[str, Callable[[Query], Content]]
    """By path, what answers a GET. A `TabcapError` becomes a 404 with its message."""
    actions: Mapping[str, Callable[[bytes, Query], dict[str, Any]]] = field(default_factory=dict)
    """By path, what answers a POST of JSON. A `ValidationError` or a `TabcapError` becomes a refusal."""
    identity: str = ""
    """A page sends it with each action, so that one left open from other work on this port is refused."""


class Editor(ThreadingHTTPServer):
    """Call `serve_forever`, and open `url`."""

    def __init__(self, site: Site, port: int = 0) -> None:
        self.site = site
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise SetupError(f"port {port}: {error.strerror}; choose another --port") from error
        self.url = f"http://127.0.0.1:{self.server_port}/"


def html(name: str, /, **fields: Any) -> Content:
    return "text/html; charset=utf-8", template(name).render(**fields).encode(errors="backslashreplace")


def jpeg(pixels: np.ndarray) -> Content:
    shrink(pixels, LARGE_SIDE).save(encoded := io.BytesIO(), "JPEG", quality=92)
    return "image/jpeg", encoded.getvalue()


def identify(*parts: object) -> str:
    identity = hashlib.blake2b(digest_size=8)
    for part in parts:
        identity.update(part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return identity.hexdigest()


def _json(value: object) -> Content:
    return "application/json", json.dumps(value).encode()


class _RefusedError(Exception):
    """With a status and a message."""


class _Handler(BaseHTTPRequestHandler):
    server: Editor

    def do_GET(self) -> None:
        self._answer(self._page)

    def do_POST(self) -> None:
        self._answer(self._action)

    def _answer(self, make: Callable[[str, Query], Content]) -> None:
        path, _, query = self.path.partition("?")
        try:
            return self._send_asked_part(*make(path, dict(parse_qsl(query, keep_blank_values=True))))
        except _RefusedError as refusal:
            status, message = refusal.args
        except ValidationError as error:
            status, message = HTTPStatus.BAD_REQUEST, explain(error)
        except TabcapError as error:
            status = HTTPStatus.NOT_FOUND if self.command == "GET" else HTTPStatus.UNPROCESSABLE_ENTITY
            message = error.message
        except OSError as error:
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, error.strerror or str(error)
        return self._send(status, *_json({"error": {"message": message}}))

    def _page(self, path: str, query: Query) -> Content:
        self._check_sender()
        if path not in self.server.site.pages:
            raise _RefusedError(HTTPStatus.NOT_FOUND, "there is no such page")
        return self.server.site.pages[path](query)

    def _action(self, path: str, query: Query) -> Content:
        site = self.server.site
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            raise _RefusedError(HTTPStatus.BAD_REQUEST, "send at most 1 MiB, with its Content-Length")
        body = self.rfile.read(int(length))  # closing with it unread would reset the connection, and lose a refusal
        self._check_sender()
        if query.get("identity", site.identity) != site.identity:
            raise _RefusedError(HTTPStatus.CONFLICT, OLD_PAGE)
        if path not in site.actions:
            raise _RefusedError(HTTPStatus.NOT_FOUND, "there is no such action")
        if self.headers.get_content_type() != "application/json":
            raise _RefusedError(HTTPStatus.BAD_REQUEST, "send application/json")
        return _json(site.actions[path](body, query))

    def _check_sender(self) -> None:
        """Any web site can make the browser call loopback, directly or by pointing its own name at it."""
        hosts = [f"{name}:{self.server.server_port}" for name in ("127.0.0.1", "localhost")]
        host = self.headers.get("Host")
        if host not in hosts or self.headers.get("Origin") not in (None, f"http://{host}"):
            raise _RefusedError(HTTPStatus.FORBIDDEN, f"the editor answers only its own page, at {self.server.url}")

    def log_message(self, format: str, *args: Any) -> None:
        """A stroke of the brush is dozens of requests, which are of no interest."""

    def _send_asked_part(self, kind: str, content: bytes) -> None:
        """A browser seeks in a video by asking for a range. Any other form of range may be answered with the whole."""
        asked = re.fullmatch(r"bytes=(\d{1,15})-(\d{0,15})", self.headers.get("Range", ""))
        if not asked:
            return self._send(HTTPStatus.OK, kind, content)
        first = int(asked[1])
        part = content[first : int(asked[2] or len(content)) + 1]
        if not part:
            return self._send(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, kind, b"", f"*/{len(content)}")
        return self._send(HTTPStatus.PARTIAL_CONTENT, kind, part, f"{first}-{first + len(part) - 1}/{len(content)}")

    def _send(self, status: HTTPStatus, kind: str, body: bytes, content_range: str = "") -> None:
        self.send_response(status)
        self.send_header("Accept-Ranges", "bytes")
        if content_range:
            self.send_header("Content-Range", f"bytes {content_range}")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        with suppress(ConnectionError):  # the page has stopped waiting
            self.end_headers()
            self.wfile.write(body)
