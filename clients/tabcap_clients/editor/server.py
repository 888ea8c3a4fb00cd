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


class _Handler(BaseHTTPRequestHandler):
    server: Editor

    def do_GET(self) -> None:
        if not self._is_own_page():
            return None
        path, query = self._address()
        if (page := self.server.site.pages.get(path)) is None:
            return self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
        try:
            kind, content = page(query)
        except TabcapError as error:
            return self._refuse(HTTPStatus.NOT_FOUND, error.message)
        except OSError as error:
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, error.strerror or str(error))
        return self._send_asked_part(kind, content)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return self._refuse(HTTPStatus.BAD_REQUEST, "send at most 1 MiB, with its Content-Length")
        body = self.rfile.read(int(length))  # closing with it unread would reset the connection, and lose a refusal
        if not self._is_own_page():
            return None
        site = self.server.site
        path, query = self._address()
        if query.get("identity", site.identity) != site.identity:
            return self._refuse(HTTPStatus.CONFLICT, OLD_PAGE)
        if (action := site.actions.get(path)) is None:
            return self._refuse(HTTPStatus.NOT_FOUND, "there is no such action")
        if self.headers.get_content_type() != "application/json":
            return self._refuse(HTTPStatus.BAD_REQUEST, "send application/json")
        try:
            answer = action(body, query)
        except ValidationError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, explain(error))
        except TabcapError as error:
            return self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, error.message)
        except OSError as error:
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, error.strerror or str(error))
        return self._send(HTTPStatus.OK, "application/json", json.dumps(answer).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """A stroke of the brush is dozens of requests, which are of no interest."""

    def _address(self) -> tuple[str, Query]:
        path, _, query = self.path.partition("?")
        return path, dict(parse_qsl(query, keep_blank_values=True))

    def _is_own_page(self) -> bool:
        """Any web site can make the browser call loopback, directly or by pointing its own name at it."""
        hosts = [f"{name}:{self.server.server_port}" for name in ("127.0.0.1", "localhost")]
        host = self.headers.get("Host")
        if host in hosts and self.headers.get("Origin") in (None, f"http://{host}"):
            return True
        self._refuse(HTTPStatus.FORBIDDEN, f"the editor answers only its own page, at {self.server.url}")
        return False

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "application/json", json.dumps({"error": {"message": message}}).encode())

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
