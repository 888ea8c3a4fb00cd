"""The tiles' rows as the results show them: in line with the polygons, the filters and the verdicts."""

from tabcap.results import Notice
from tabcap.wording import NO_CHANGE
from tabcap_clients.jobs.land.tiles import TileChange, TileRow, worded
from tabcap_clients.jobs.land.write.survey import LandChange, Survey

MOSTLY = 0.5  # a tile of which more than this is unseen can show a change, but cannot vouch for "no change"
WORDS = ("id", "caption", "label", "event", "category", "object", "object_score", "before_object", "after_object")


class RowSettler:
    """A tile has changed if it saw part of a polygon, and each polygon is in the `changes` of one tile."""

    def __init__(self, survey: Survey) -> None:
        self._scene = survey.scene
        self._roles: dict[tuple[str, int], tuple[str, LandChange]] = {}
        for one in survey.left_out:
            self._roles |= dict.fromkeys(one.record.sightings, ("set_aside", one))
        for one in survey.changes:
            self._roles |= dict.fromkeys(one.record.sightings[1:], ("also_seen", one))
        for one in survey.changes:  # afterwards, since two polygons can share a sighting
            self._roles |= dict.fromkeys(one.record.sightings[:1], ("changes", one))

    def __call__(self, row: TileRow) -> TileRow:
        interval = self._scene.intervals[row.interval]
        row = row.model_copy(update={"from_date": interval.from_date, "to_date": interval.to_date})
        if row.status == "error":
            return row
        lists = self._lists(row) if row.changes else {"changes": []}
        row = row.model_copy(update={**lists, "cloud": interval.tile_clouds.get(row.id, row.cloud or 0)})
        return row.model_copy(update=_outcome(row) | {"warnings": _notices(row)})

    def _lists(self, row: TileRow) -> dict[str, list[TileChange]]:
        lists: dict[str, list[TileChange]] = {name: [] for name in row.CHANGE_LISTS}
        for place, change in enumerate(row.changes):
            name, polygon = self._roles.get((row.id, place), ("set_aside", None))
            if polygon and polygon.change.event:
                shown = change.model_copy(update={word: getattr(polygon.change, word) for word in WORDS})
            else:
                shown = worded(change, self._scene.grid).model_copy(update={"id": polygon and polygon.id})
            lists[name].append(shown)
        return lists


def _outcome(row: TileRow) -> dict[str, object]:
    no_data, cloud = row.no_data or 0, row.cloud or 0
    if kept := [*row.changes, *row.also_seen]:
        return {"status": "changed", "changed": True, "caption": max(kept, key=lambda change: change.score).caption}
    if no_data + cloud > MOSTLY or row.score is None:
        return {"status": "no_data", "changed": None, "caption": "hidden by cloud" if cloud > no_data else "no data"}
    return {"status": "unchanged", "changed": False, "caption": NO_CHANGE}


def _notices(row: TileRow) -> list[Notice]:
    unseen = {"partly_no_data": (row.no_data, "has no data"), "partly_clouded": (row.cloud, "is under cloud")}
    notices = [notice for notice in row.warnings if notice.code not in unseen]
    for code, (share, words) in unseen.items():
        if share and share >= 0.01 and row.score is not None:
            message = f"{share:.0%} of this tile {words}; the result holds for the rest"
            notices.append(Notice(code=code, message=message))
    return notices
