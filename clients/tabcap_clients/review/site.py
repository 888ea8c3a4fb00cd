"""The review page, and what it may ask for."""

import json
import mimetypes
import threading
import uuid
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, NonNegativeInt

from tabcap import Captioner, Change, InputError
from tabcap.results import Box
from tabcap_clients.editor.server import Content, Query, Site, html, identify, jpeg
from tabcap_clients.jobs import boxes
from tabcap_clients.jobs.cameras.sources.clock import shown
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.jobs.renaming import Name, known_nouns
from tabcap_clients.reports.page import Comparison, pack
from tabcap_clients.review import adding
from tabcap_clients.review.deciding import Action, Order, decide
from tabcap_clients.review.places import Place, Places
from tabcap_clients.review.queue import Queue, heading, standing
from tabcap_clients.review.rewriting import WRITTEN, Rewriter

SURROUNDINGS = 128  # pixels around a polygon that has no pictures of its own


class _Decision(BaseModel):
    action: Action
    id: str
    name: str = ""
    seen: str | None = None
    """The finding's own verdict as the page showed it, so that a tab does not overrule another unawares."""


class _Painting(BaseModel):
    place: str
    before: list[NonNegativeInt] = []
    after: list[NonNegativeInt] = []
    name: str = ""


class ReviewSite:
    """`captioner` gives the model, and is first called when a reviewer wants to add something."""

    def __init__(
        self, job: Publisher[Any], places: Places, rewriter: Rewriter, captioner: Callable[[], Captioner]
    ) -> None:
        self._job, self._places, self._rewriter, self._captioner = job, places, rewriter, captioner
        self._queue, self._lock, self._model_lock = Queue(job), threading.Lock(), threading.Lock()
        self._pair = lru_cache(4)(places.pictures)
        self._identity, self._launch = identify(job.folder.resolve()), uuid.uuid4().hex
        if job.judge.verdicts and job.store.read(WRITTEN) != job.judge.revision.encode():
            rewriter.ask()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Requests that are under way end first, and no later one gets at the model or the verdicts."""
        self._model_lock.acquire()
        self._lock.acquire()

    def site(self) -> Site:
        pages = {"/": self._page, "/picture": self._picture, "/place.jpg": self._place_picture, "/clip": self._clip}
        actions = {
            "/lists": self._lists,
            "/finding": self._finding,
            "/decide": self._decide,
            "/places": self._list_places,
            "/place": self._place,
            "/outline": self._outline,
            "/add": self._add,
        }
        return Site(pages, actions, self._identity)

    def _page(self, _: Query) -> Content:
        job = self._job
        start = {"identity": self._identity, "nouns": known_nouns(job.run.model.categories)}
        fields = {"name": job.folder.resolve().name, "categories": job.run.model.categories, "view": job.judge.view}
        return html("review.html", start=start, **fields)

    def _lists(self, _: bytes, query: Query) -> dict[str, Any]:
        with self._lock:
            self._queue.follow()
            return self._state(query.get("revision"))

    def _state(self, known_revision: str | None = None) -> dict[str, Any]:
        revision = f"{self._launch}-{self._queue.revision}"
        state = {"revision": revision, "writing": self._rewriter.is_behind, "problem": self._rewriter.problem}
        return state if revision == known_revision else state | {"lists": self._queue.lists()}

    def _finding(self, _: bytes, query: Query) -> dict[str, Any]:
        with self._lock:
            found = self._get(query)
            judged, own = self._job.judge(found), self._own_verdict(found.id)
        finding, change, window = judged.finding, judged.finding.change, self._window(found)
        assert change
        return {
            "id": finding.id,
            "title": heading(finding),
            "note": standing(judged),
            "verdict": own,
            "name": Name.of(change).text(self._job.judge.view_of(found)),
            "facts": self._facts(finding, change),
            "comparison": _comparison([change], window),
            "clip": bool(finding.clip and (self._job.folder / finding.clip).exists()),
        }

    def _facts(self, finding: Finding, change: Change) -> dict[str, str | None]:
        area = finding.record.get("area_m2")
        return {
            "Score": f"{change.score:.2f}",
            "Category": change.category,
            "Area": f"{area:,.0f} m²" if area else None,
            "Time": shown(stamp) if (stamp := finding.record.get("start_timestamp")) else _clock(finding.start),
            {"batch": "Pair", "raster": "From"}.get(self._job.run.command, "Camera"): finding.scene,
        }

    def _decide(self, body: bytes, _: Query) -> dict[str, Any]:
        decision = _Decision.model_validate(json.loads(body))
        with self._lock:
            self._queue.follow()
            own = self._own_verdict(decision.id)
            if decision.seen not in (None, own):
                raise InputError(f"{decision.id} has meanwhile been {own or 'undone'} elsewhere. Look again")
            was_added = own and self._job.judge.verdicts[decision.id].finding.added
            decide(self._job, [Order(decision.action, decision.id, decision.name)])
            if was_added:
                self._queue.read_findings()
            return self._after_verdict() | {"verdict": self._own_verdict(decision.id)}

    def _after_verdict(self) -> dict[str, Any]:
        self._queue.judge_again()
        self._rewriter.ask()
        return self._state()

    def _own_verdict(self, id: str) -> str:
        verdict = self._job.judge.verdicts.get(id)
        return verdict.decision if verdict else ""

    def _list_places(self, _: bytes, query: Query) -> dict[str, Any]:
        """With the one that lies nearest to a finding."""
        places = list(self._places)
        finding = self._job.findings.get(query.get("id", ""))
        nearest = finding and min(places, key=lambda place: _remoteness(place, finding), default=None)
        rows = [{"id": place.id, "title": place.title, "note": ""} for place in places]
        return {"places": rows, "nearest": nearest and nearest.id}

    def _place(self, _: bytes, query: Query) -> dict[str, Any]:
        place = self._places.get(query.get("id", ""))
        self._pair(place)  # so that pictures which cannot be read give a reason
        with self._lock:
            changes = list(adding.changes_at(self._job, place).values())
        with self._model_lock:
            grid = self._captioner().info().grid
        fields = {"id": place.id, "title": place.title, "facts": {"Time": _clock(place.time)}}
        return fields | {"comparison": _comparison(changes, place.window), "grid": grid}

    def _outline(self, body: bytes, _: Query) -> dict[str, Any]:
        place, changes = self._painted(_Painting.model_validate(json.loads(body)))
        return {"changes": _comparison(changes, place.window)["changes"]}

    def _add(self, body: bytes, _: Query) -> dict[str, Any]:
        painting = _Painting.model_validate(json.loads(body))
        place, changes = self._painted(painting)
        with self._lock:
            ids = adding.add(self._job, place, self._pair(place), changes, painting.name)
            self._queue.read_findings()
            return self._after_verdict() | {"added": ids}

    def _painted(self, painting: _Painting) -> tuple[Place, list[Change]]:
        place, painted = self._places.get(painting.place), (painting.before, painting.after)
        with self._model_lock:
            return place, adding.outline(self._job, self._captioner(), place, self._pair(place), painted)

    def _picture(self, query: Query) -> Content:
        finding, side = self._get(query), query.get("side") == "after"
        verdict = self._job.judge.verdicts.get(finding.id)
        for owner in (finding, verdict.finding) if verdict else (finding,):
            if self._has_pictures(owner) and owner.window == self._window(finding):
                return self._file(owner.pictures[side])
        place = Place(finding.scene, "", finding.scene, self._window(finding))
        if self._job.run.command != "raster":
            place = self._places.get(finding.scene)
        return jpeg(self._pair(place)[side])

    def _place_picture(self, query: Query) -> Content:
        return jpeg(self._pair(self._places.get(query.get("id", "")))[query.get("side") == "after"])

    def _clip(self, query: Query) -> Content:
        return self._file(self._get(query).clip or "")

    def _has_pictures(self, finding: Finding) -> bool:
        return [(self._job.folder / name).is_file() for name in finding.pictures] == [True, True]

    def _window(self, finding: Finding) -> Box:
        assert finding.change
        x0, y0, x1, y1 = finding.change.box
        return finding.window or (x0 - SURROUNDINGS, y0 - SURROUNDINGS, x1 + SURROUNDINGS, y1 + SURROUNDINGS)

    def _file(self, name: str) -> Content:
        path = (self._job.folder / name).resolve()
        if not path.is_relative_to(self._job.folder.resolve()) or not path.is_file():
            raise InputError(f'the job\'s folder has no file "{Path(name).name}"')
        return mimetypes.guess_type(path)[0] or "application/octet-stream", path.read_bytes()

    def _get(self, query: Query) -> Finding:
        id = query.get("id", "")
        verdict = self._job.judge.verdicts.get(id)
        finding = self._job.findings.get(id) or (verdict and verdict.finding)
        if not finding or not finding.change:
            raise InputError(f'the job no longer has "{id}"')
        return finding


def _comparison(changes: list[Change], window: Box) -> dict[str, Any]:
    size = window[2] - window[0], window[3] - window[1]
    return pack(Comparison(("before", "after"), size, [adding.moved(one, window, (0, 0, *size)) for one in changes]))


def _remoteness(place: Place, finding: Finding) -> float:
    assert finding.change
    if place.time is not None and finding.start is not None:
        return abs(place.time - finding.start)
    return boxes.distance(place.window, finding.change.box) if place.scene == finding.scene else float("inf")


def _clock(seconds: float | None) -> str | None:
    return None if seconds is None else str(timedelta(seconds=round(seconds)))
