"""Lasting ids: a polygon gets the id of the earlier finding that it is, whatever the filters, the model or the grid."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import shapely
from rasterio._err import CPLE_BaseError

from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.land.grid import Grid
from tabcap_clients.jobs.land.scene import StoredGrid
from tabcap_clients.jobs.land.shapes import geometry_of, with_geometry
from tabcap_clients.jobs.store import Store

SAME, SAME_IF_ALONE = 0.5, 0.2
"""The intersection over union of one thing's two outlines. The lower is enough where neither has another match."""
FINDINGS_GRID = "kept grid"
"""The state that says in whose pixels the findings lie. It outlives `--overwrite`, as they do."""


def earlier_ids(new: Sequence[shapely.Geometry], earlier: dict[str, shapely.Geometry]) -> dict[int, str]:
    """By the place in `new`. No id is given twice."""
    ids, old, found = list(earlier), np.array(list(earlier.values()), object), np.array(new, object)
    places, others = shapely.STRtree(old).query(found, "intersects")
    shared = shapely.area(shapely.intersection(found[places], old[others]))
    overlaps = shared / (shapely.area(found[places]) + shapely.area(old[others]) - shared)
    matches = [match for match in zip(overlaps, places.tolist(), others, strict=True) if match[0] >= SAME_IF_ALONE]
    of_new, of_old = Counter(place for _, place, _ in matches), Counter(other for _, _, other in matches)

    given: dict[int, str] = {}
    taken = set()
    for overlap, place, other in sorted(matches, key=lambda match: -match[0]):
        is_same = overlap >= SAME or of_new[place] == of_old[other] == 1
        if is_same and place not in given and other not in taken:
            given[place] = ids[other]
            taken.add(other)
    return given


def move_findings(store: Store, grid: Grid) -> None:
    """Onto this grid from the one that they were found on. Another area of interest, for one, moves the grid."""
    earlier, findings = store.load(FINDINGS_GRID, StoredGrid), Findings(store)
    store.save(FINDINGS_GRID, StoredGrid.of(grid))
    if earlier is None or earlier == StoredGrid.of(grid):
        return
    current, earlier_grid = {finding.id for finding in findings}, earlier.opened()
    for finding in findings.ever():
        findings.put(_moved(finding, earlier_grid, grid))
        if finding.id not in current:
            findings.retire(finding.id)


def _moved(finding: Finding, earlier: Grid, grid: Grid) -> Finding:
    """One that has no place on the new grid belongs to no scene from then on."""

    def move(points: np.ndarray) -> np.ndarray:
        return grid.pixels(earlier.locate(points, grid.crs))

    if finding.change is None or bool(earlier.crs) != bool(grid.crs):
        return finding.model_copy(update={"scene": ""})
    try:
        change = with_geometry(finding.change, shapely.transform(geometry_of(finding.change), move))
        window = finding.window and tuple(map(round, shapely.transform(shapely.box(*finding.window), move).bounds))
    except (CPLE_BaseError, OverflowError):
        return finding.model_copy(update={"scene": ""})
    return finding.model_copy(update={"change": change, "window": window})
