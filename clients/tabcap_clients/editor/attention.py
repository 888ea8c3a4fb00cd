"""The attention editor's page, and what it may ask for: a caption, and to save."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tabcap import Captioner, Edit, SetupError, TabcapError
from tabcap.captioner import RequestOptions
from tabcap.classes import classes_for, split_names
from tabcap.images import read_pair
from tabcap_clients.client.packing import pack_for
from tabcap_clients.editor.saving import EditFiles
from tabcap_clients.editor.server import Site, html, identify, jpeg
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
        options: Sequence[str] = (),
        on_save: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._model = model = captioner.info()
        if not model.editable:
            raise SetupError(f'model "{model.name}" has no attention bottleneck, so there is nothing to edit')
        self._captioner, self._paths, self._files = captioner, (before, after), files
        self._classes, self._options, self._on_save = classes_for(model, classes) or [], options, on_save
        self._pixels = read_pair(before, after)
        self._packed = [pack_for(model, pixels) for pixels in self._pixels]  # once, since every stroke sends them
        self._size = self._pixels[1].shape[1], self._pixels[1].shape[0]
        self._grids(files.load()[0])  # an edit that does not fit stops the editor before it starts
        # The same work has the same identity, so an open page carries on when its editor is started again.
        self._identity = identify(*self._pixels, model.grid, files.first_choice.absolute())

    def site(self) -> Site:
        before, after = map(jpeg, self._pixels)
        zones = zones_page(self._paths[1].name, self._pixels[1], way_back=True)
        pages = {
            "/": self._page,
            "/zones": lambda _: zones,
            "/before.jpg": lambda _: before,
            "/after.jpg": lambda _: after,
        }
        return Site(pages, {"/caption": self._caption, "/save": self._save}, self._identity)

    def _page(self, query: Mapping[str, str]) -> tuple[str, bytes]:
        start: dict[str, Any]
        try:
            edit, path, revision = self._files.load()
            start = {"edit": self._grids(edit), "revision": revision, "file": path and str(path.absolute())}
        except TabcapError as error:
            start = {"edit": {}, "revision": "", "problem": f"The saved edit cannot be shown: {error.message}"}
        names = [path.name for path in self._paths]
        start |= {"identity": self._identity, "grid": self._model.grid}
        return html("editor.html", model=self._model, names=names, size=self._size, classes=self._classes, start=start)

    def _caption(self, body: bytes, query: Mapping[str, str]) -> dict[str, Any]:
        options = RequestOptions(edit=Edit.model_validate_json(body))
        if classes := self._asked_classes(query):
            options["classes"] = classes
        return self._captioner.caption(*self._packed, **options).model_dump(mode="json")

    def _save(self, body: bytes, query: Mapping[str, str]) -> dict[str, Any]:
        edit = Edit.model_validate_json(body)

        def keep_boxes(earlier: Edit) -> Edit:
            """The page knows only patches. Boxes that it has not touched stay boxes, which suit any model's grid."""
            if self._grids(earlier).get("visible") != self._grids(edit).get("visible"):
                return edit
            return edit.model_copy(update=earlier.model_dump(include={"focus", "ignore", "visible"}))

        classes = self._asked_classes(query)
        saved = self._files.save(keep_boxes, query["revision"] if "revision" in query else self._files.load()[2])
        self._classes = classes or []
        self._on_save(saved.message)
        command = ["tabcap", "caption", *map(str, self._paths), "--edit", str(saved.path), *self._options]
        command += ["--classes", ",".join(classes)] if classes else []
        return {
            "path": str(saved.path),
            "revision": saved.revision,
            "message": saved.message,
            "command": shlex.join(command),
        }

    def _asked_classes(self, query: Mapping[str, str]) -> list[str] | None:
        return classes_for(self._model, split_names(query["classes"]) if "classes" in query else self._classes)

    def _grids(self, edit: Edit) -> dict[str, Any]:
        """The same edit with its boxes and `zero` spelt out patch by patch, which is all that the page knows."""
        grid, grids = self._model.grid, {}
        tensors = edit.tensors(grid, self._size)
        if "patch_mask" in tensors:
            grids["visible"] = (tensors["patch_mask"][0, 1:] > 0).reshape(grid, grid).tolist()
        for side in ("before", "after"):
            if edit.zero or getattr(edit, side):
                grids[side] = np.zeros((grid, grid)).tolist() if edit.zero else getattr(edit, side)
        return grids
