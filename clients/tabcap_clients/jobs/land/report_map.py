"""What the raster report's map is drawn from: the JSON that pages/overviews/map.js reads, in pixels of the grid."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import shapely

from tabcap_clients.jobs.land.shapes import MAP_DETAIL, from_outline, outline_of
from tabcap_clients.jobs.land.write.survey import LandChange, Survey
from tabcap_clients.reports.page import Facet, Overview, facets_of


class RasterMap:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._scene = survey.scene

    def overview(self, unlisted: Iterable[LandChange]) -> Overview:
        """`unlisted` are the changes without a card, which count in the tables all the same."""
        scene = self._scene
        data = {
            "size": [scene.grid.width, scene.grid.height],
            "resolution": scene.resolution,
            "dates": [{"label": label, "picture": name} for label, name in zip_longest(scene.dates, scene.overviews)],
            "intervals": [interval.name for interval in scene.intervals],
            "unlisted": list(self._groups(unlisted)),
            "clouds": list(self._clouds()),
            "districts": list(self._districts()),
            "area": self._path(from_outline(scene.area)),
            "gaps": scene.has_gaps,
        }
        return Overview("map", data, scene.overviews, "Show on the map")

    def place(self, one: LandChange) -> dict[str, Any]:
        corners = shapely.get_coordinates(one.geometry)
        return {
            "box": one.change.box,
            "interval": one.interval,
            "path": self._path(one.geometry),
            "top": corners[corners[:, 1].argmin()].round(1).tolist(),
            "area": _area(one),
            "colour": self._survey.legend.colour(one.change.category),
        }

    def facet(self, one: LandChange) -> Facet:
        """What the filters and the tables know of a change."""
        (facet,) = facets_of([one.change])
        facet |= self.when(one.interval)
        if self._survey.districts:
            facet["district"] = one.district or "outside the districts"
        return facet

    def when(self, interval: int) -> dict[str, str]:
        """Empty for two dates, where there is no interval to choose."""
        intervals = self._scene.intervals
        return {"interval": intervals[interval].name} if len(intervals) > 1 else {}

    def _groups(self, changes: Iterable[LandChange]) -> Iterator[dict[str, Any]]:
        """Changes that the filters cannot tell apart are added up."""
        groups = defaultdict[tuple[object, ...], list[LandChange]](list)
        for one in changes:
            groups[_filtered_score(one), one.change.label, one.review, *self.facet(one).values()].append(one)
        for group in groups.values():
            first = group[0]
            colour = self._survey.legend.colour(first.change.category)
            yield {
                "title": first.change.label,
                "score": _filtered_score(first),
                "review": first.review,
                "facets": [self.facet(first)],
                "place": {"count": len(group), "area": sum(map(_area, group)), "colour": colour},
            }

    def _districts(self) -> Iterator[dict[str, Any]]:
        scene = shapely.box(*self._scene.grid.box)
        for name, geometry in self._survey.districts.items():
            inside = geometry.intersection(scene)
            if inside.area:
                middle = inside.point_on_surface().coords[0]
                yield {"name": name, "path": self._path(geometry), "middle": middle, "share": inside.area / scene.area}

    def _clouds(self) -> Iterator[dict[str, Any]]:
        for at, interval in enumerate(self._scene.intervals):
            if interval.masked_clouds:
                yield {"interval": at, "path": self._path(from_outline(interval.masked_clouds)), "guessed": False}
        for one in self._survey.clouds:
            yield {"interval": one.interval, "path": self._path(one.geometry), "guessed": True, "id": one.id}

    def _path(self, geometry: shapely.Geometry) -> str:
        """In SVG's notation."""
        simple = geometry.simplify(max(self._scene.grid.box) / MAP_DETAIL)
        rings = (ring[:-1] for polygon in outline_of(simple) for ring in polygon if ring)
        return "".join("M" + " ".join(f"{x:.1f} {y:.1f}".replace(".0", "") for x, y in ring) + "Z" for ring in rings)


def _area(one: LandChange) -> float:
    """In square metres, or in pixels where the rasters have no place on the ground."""
    return round(one.geometry.area if one.area_m2 is None else one.area_m2, 2)


def _filtered_score(one: LandChange) -> float:
    """Rounded down to the filter's step."""
    return math.floor(100 * one.change.score + 1e-9) / 100
