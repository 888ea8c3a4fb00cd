"""The attention editor: one page, and a server on loopback that captions and saves its edits."""

import io
import json
import shlex
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tabcap import Captioner, Edit, SetupError, TabcapError
from tabcap.errors import explain
from tabcap.images import read_pair
from tabcap_clients.pages import template
from tabcap_clients.reports.pictures import shrink

PICTURE_SIDE = 1400
MAX_EDIT_BYTES = 2**20
POLICY = (
    "default-src 'none'; img-src 'self' data:; connect-src 'self'; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; frame-ancestors 'none'"
)


class Editor(ThreadingHTTPServer):
    """Call `serve_forever`, and open `url`. `options` are repeated in the command that the page suggests."""

    def __init__(
        self,
        captioner: Captioner,
        before: Path,
        after: Path,
        save_to: Path,
        *,
        edit: Edit | None = None,
        port: int = 0,
        options: Sequence[str] = (),
    ) -> None:
        model = captioner.info()
        if not model.editable:
            raise SetupError(f'model "{model.name}" has no attention bottleneck, so there is nothing to edit')
        self._captioner, self._save_to = captioner, save_to
        self._command = ["tabcap", "caption", str(before), str(after), "--edit", str(save_to), *options]
        self._pixels = read_pair(before, after)
        size = self._pixels[1].shape[1], self._pixels[1].shape[0]
        start = _as_grids(edit or Edit(), model.grid, size)
        page = template("editor.html").render(model=model, names=[before.name, after.name], size=size, start=start)
        self.files = {"/": ("text/html; charset=utf-8", page.encode(errors="backslashreplace"))}
        for side, pixels in zip(("before", "after"), self._pixels, strict=True):
            encoded = io.BytesIO()
            shrink(pixels, PICTURE_SIDE).save(encoded, "JPEG", quality=92)
            self.files[f"/{side}.jpg"] = ("image/jpeg", encoded.getvalue())
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise SetupError(f"port {port}: {error.strerror}; choose another --port") from error
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def caption(self, edit: Edit) -> dict[str, Any]:
        return self._captioner.caption(*self._pixels, edit=edit).model_dump(mode="json")

    def save(self, edit: Edit) -> dict[str, Any]:
        try:
            edit.write(self._save_to)
        except OSError as error:
            raise SetupError(f"{self._save_to} cannot be written: {error.strerror}") from error
        return {"path": str(self._save_to), "command": shlex.join(self._command)}


class _Handler(BaseHTTPRequestHandler):
    server: Editor

    def do_GET(self) -> None:
        if not self._is_own_page():
            return None
        if (file := self.server.files.get(self.path.partition("?")[0])) is None:
            return self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
        return self._send(HTTPStatus.OK, *file)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_EDIT_BYTES:
            return self._refuse(HTTPStatus.BAD_REQUEST, "send an edit of at most 1 MiB, with its Content-Length")
        body = self.rfile.read(int(length))  # closing with it unread would reset the connection, and lose a refusal
        if not self._is_own_page():
            return None
        action = {"/caption": self.server.caption, "/save": self.server.save}.get(self.path)
        if action is None:
            return self._refuse(HTTPStatus.NOT_FOUND, "there is no such action")
        if self.headers.get_content_type() != "application/json":
            return self._refuse(HTTPStatus.BAD_REQUEST, "send an edit as application/json")
        try:
            answer = action(Edit.model_validate_json(body))
        except ValidationError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, explain(error))
        except TabcapError as error:
            return self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, error.message)
        return self._send(HTTPStatus.OK, "application/json", json.dumps(answer).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """A stroke of the brush is dozens of requests, which are of no interest."""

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

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.end_headers()
        self.wfile.write(body)


def _as_grids(edit: Edit, grid: int, size: tuple[int, int]) -> dict[str, Any]:
    """The same edit with its boxes and `zero` spelt out patch by patch, which is all that the page knows."""
    tensors, grids = edit.tensors(grid, size), {}
    if "patch_mask" in tensors:
        grids["visible"] = (tensors["patch_mask"][0, 1:] > 0).reshape(grid, grid).tolist()
    for index, side in enumerate(("before", "after")):
        if "override_weight" in tensors and tensors["override_weight"][index]:
            grids[side] = tensors["attention_override"][index, 1:].reshape(grid, grid).tolist()
    return grids
