"""The page on which an accuracy sample is labelled. Nothing that it is sent tells what the map says of a point."""

from typing import Any

from pydantic import BaseModel

from tabcap import InputError
from tabcap_clients.editor.server import Content, Query, Site, html, identify, jpeg
from tabcap_clients.jobs.store import Store
from tabcap_clients.review.accuracy import UNSURE, Sample, write_accuracy
from tabcap_clients.review.places import Tiles

REACH = 96  # pixels that are shown on each side of a point


class _Label(BaseModel):
    index: int
    name: str


def sample_site(store: Store, sample: Sample, tiles: Tiles) -> Site:
    identity = identify(store.folder.resolve(), sample.key)

    def state() -> dict[str, Any]:
        labels = sample.labels()
        return {"labels": labels, "statement": None if None in labels else sample.statement()}

    def page(_: Query) -> Content:
        start = {"identity": identity, "side": 2 * REACH + 1} | state()
        return html(
            "review-sample.html", name=store.folder.resolve().name, classes=sample.classes, unsure=UNSURE, start=start
        )

    def picture(query: Query) -> Content:
        index, points = query.get("index", ""), sample.design.points
        if not index.isdecimal() or int(index) >= len(points):
            raise InputError("the sample has no such point")
        point = points[int(index)]
        window = point.column - REACH, point.row - REACH, point.column + REACH + 1, point.row + REACH + 1
        return jpeg(tiles.read(point.interval, window)[query.get("side") == "after"])

    def label(body: bytes, _: Query) -> dict[str, Any]:
        given = _Label.model_validate_json(body)
        sample.label(given.index, given.name)
        write_accuracy(store)
        return state()

    return Site({"/": page, "/picture": picture}, {"/label": label}, identity)
