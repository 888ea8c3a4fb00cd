"""The attention editor's page, and what it may ask for: a caption, and to save."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tabcap import Captioner, Edit, Result, SetupError, TabcapError
from tabcap.alignment import aligned_before
from tabcap.categories import Viewpoint
from tabcap.classes import classes_for, split_names
from tabcap.edits import MadeFor
from tabcap.images import read_pair
from tabcap.request import SIDES
from tabcap_clients.client.packing import pack_for
from tabcap_clients.editor.painting import starting_map
from tabcap_clients.editor.saving import EditFiles
from tabcap_clients.editor.server import Content, Query, Site, html, identify, jpeg
from tabcap_clients.editor.zones import zones_page


class AttentionEditor:
    """`options` are repeated in the command that the page suggests."""

    def __init__(
        self,
        captioner: Captioner,
        before: Path,
        after: Path,
        files: EditFiles,
        *,
        classes: Sequence[str] | None = None,
        view: Viewpoint | None = None,
        align: bool = True,
        options: Sequence[str] = (),
        on_save: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._model = captioner.info()
        if not self._model.editable:
            raise SetupError(f'model "{self._model.name}" has no attention bottleneck, so there is nothing to edit')
        self._captioner = captioner
        self._paths = before, after
        self._files = files
        self._classes = classes_for(self._model, classes) or []
        self._view = view
        self._align = align
        self._options = options
        self._on_save = on_save
        self._pixels = read_pair(before, after)
        self._packed = [pack_for(self._model, pixels) for pixels in self._pixels]  # once, since every stroke sends them
        self._size = self._pixels[1].shape[1], self._pixels[1].shape[0]
        self._pair = MadeFor(names=(_name(before), _name(after)), pixels=identify(*self._pixels))
        self._grids(files.load().edit)  # an edit that does not fit stops the editor before it starts
        # The same work has the same identity, so an open page carries on when its editor is started again.
        self._identity = identify(self._pair.pixels, self._model.grid, files.first_choice.absolute())

    def site(self) -> Site:
        before, after = map(jpeg, self._pixels)
        zones = zones_page(self._paths[1].name, self._pixels[1], way_back=True)
        pages: dict[str, Callable[[Query], Content]] = {
            "/": self._page,
            "/zones": lambda _: zones,
            "/before.jpg": lambda _: before,
            "/after.jpg": lambda _: after,
            "/aligned.jpg": self._aligned,
        }
        return Site(pages, {"/caption": self._caption, "/save": self._save, "/stored": self._stored}, self._identity)

    def _page(self, query: Query) -> Content:
        start = self._loaded() | {"identity": self._identity, "grid": self._model.grid, "pair": self._pair.model_dump()}
        return html(
            "editor.html",
            model=self._model,
            names=self._pair.names,
            size=self._size,
            classes=self._classes,
            start=start,
        )

    def _loaded(self) -> dict[str, Any]:
        try:
            stored = self._files.load()
            grids = self._grids(stored.edit)
        except TabcapError as error:
            return {"edit": {}, "revision": "", "notice": f"The saved edit cannot be shown: {error.message}"}
        if not stored.path:
            return {"edit": grids, "revision": ""}
        made_for = stored.edit.made_for
        if made_for and made_for.pixels != self._pair.pixels:
            notice = (
                f"{stored.path.name} was made for another pair of images, {' and '.join(made_for.names)}. "
                "Check that it suits this one. Saving makes a new file."
            )
            return {"edit": grids, "revision": "", "notice": notice}
        return {"edit": grids, "revision": stored.revision, "file": stored.path.name}

    def _answer(self, edit: Edit | None, classes: Sequence[str] | None) -> Result:
        return self._captioner.caption(*self._packed, edit=edit, classes=classes, view=self._view, align=self._align)

    def _aligned(self, query: Query) -> Content:
        return jpeg(aligned_before(*self._pixels, self._answer(None, None).alignment))

    def _caption(self, body: bytes, query: Query) -> dict[str, Any]:
        result = self._answer(Edit.model_validate_json(body), self._asked_classes(query))
        return result.model_dump(mode="json") | {"starting_maps": {side: starting_map(result, side) for side in SIDES}}

    def _stored(self, body: bytes, query: Query) -> dict[str, Any]:
        """Whether a file still holds what the page last saved."""
        return {"intact": self._files.holding(query.get("revision", "")) is not None}

    def _save(self, body: bytes, query: Query) -> dict[str, Any]:
        edit = Edit.model_validate_json(body)
        classes = self._asked_classes(query)

        def keep_boxes(earlier: Edit) -> Edit:
            """The page knows only patches. Boxes that it has not touched stay boxes, which suit any model's grid."""
            if self._grids(earlier).get("visible") != self._grids(edit).get("visible"):
                return edit
            return edit.model_copy(update=earlier.model_dump(include={"focus", "ignore", "visible"}))

        revision = query["revision"] if "revision" in query else self._files.load().revision
        saved, message = self._files.save(keep_boxes, revision)
        self._classes = classes or []
        self._on_save(message)
        assert saved.path
        return {
            "file": saved.path.name,
            "revision": saved.revision,
            "message": message,
            "command": self._command(saved.path),
        }

    def _command(self, edit: Path) -> str:
        command = ["tabcap", "caption", *map(str, self._paths), "--edit", str(edit), *self._options]
        if self._classes:
            command += ["--classes", ",".join(self._classes)]
        if self._view:
            command += ["--view", self._view]
        if not self._align:
            command.append("--no-align")
        return shlex.join(command)

    def _asked_classes(self, query: Query) -> list[str] | None:
        return classes_for(self._model, split_names(query["classes"]) if "classes" in query else self._classes)

    def _grids(self, edit: Edit) -> dict[str, Any]:
        """The same edit with its boxes and `zero` spelt out patch by patch, which is all that the page knows."""
        grid = self._model.grid
        grids = {}
        tensors = edit.tensors(grid, self._size)
        if "patch_mask" in tensors:
            grids["visible"] = (tensors["patch_mask"][0, 1:] > 0).reshape(grid, grid).tolist()
        for side in SIDES:
            grids[side] = np.zeros((grid, grid)).tolist() if edit.zero else getattr(edit, side)
        return grids


def _name(path: Path) -> str:
    return os.fsencode(path.name).decode(errors="replace")
