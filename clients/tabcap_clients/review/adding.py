"""What a job missed: the reviewer paints the attention, and the model outlines and names it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tabcap import Captioner, Change, Edit, InputError, SetupError
from tabcap.results import Box, PatchValues
from tabcap_clients.jobs import boxes
from tabcap_clients.jobs.asking import JobCaptioner
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.likeness import SWATCH, colours, mask_of
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.jobs.renaming import Name
from tabcap_clients.jobs.verdicts import Verdict, Verdicts
from tabcap_clients.reports.pictures import LARGE_SIDE, shrink
from tabcap_clients.review.places import Pair, Place

SAME_THING = 0.5  # the share of a painted thing that a known one covers, from which it is that one


def outline(
    job: Publisher[Any], captioner: Captioner, place: Place, pair: Pair, painted: Sequence[Sequence[int]]
) -> list[Change]:
    """The changes under the patches that are painted on each picture, in the scene's pixels."""
    model, view = captioner.info(), job.judge.view
    if not model.editable:
        raise SetupError(f'model "{model.name}" has no attention to paint; give another --repository or --url')
    if not any(painted) or any(patch >= model.grid**2 for patches in painted for patch in patches):
        raise InputError("paint over what was missed")
    if view == "land":  # ground has a cover on both dates
        painted = [[*painted[0], *painted[1]]] * 2
    before, after = (_attention(patches, model.grid) for patches in painted)
    asking = JobCaptioner(captioner, view, job.run.settings.get("classes"), align=False)
    result = asking.caption(*pair, edit=Edit(before=before, after=after))
    if not result.changes:
        raise InputError("the model sees nothing there; paint more of it")
    known = changes_at(job, place)
    changes = [moved(change, (0, 0, *result.size), place.window) for change in result.changes]
    twins = [next((id for id, other in known.items() if _covers(other, change)), None) for change in changes]
    if all(twins):
        raise InputError(f"the job has this already, as {twins[0]}")
    return [change for change, twin in zip(changes, twins, strict=True) if not twin]


def add(job: Publisher[Any], place: Place, pair: Pair, changes: Sequence[Change], name: str = "") -> list[str]:
    """Store them as findings, under the reviewer's name if there is one, and return their ids."""
    pictures = [job.pictures.save(pixels.tobytes(), partial(shrink, pixels, LARGE_SIDE)) for pixels in pair]
    where = {"scene": place.scene, "window": place.window, "start": place.time, "end": place.time}
    ids = []
    with job.store.transaction(durable=True):
        for change in changes:
            id = job.findings.new_id("added")
            finding = Finding.model_validate({"id": id, "change": change, "pictures": pictures, "added": True} | where)
            view = job.judge.view_of(finding)
            if job.run.command != "raster":  # whose spectrum is in other units than its pictures
                finding.spectrum = colours(*pair, change, place.window)
            named = Name.read(name, change, job.run.model.categories, view) if name else Name.of(change)
            job.findings.put(finding)
            Verdicts(job.store).put(Verdict(decision="added", finding=finding, name=named, view=view))
            ids.append(id)
    job.judge.refresh()
    return ids


def changes_at(job: Publisher[Any], place: Place) -> dict[str, Change]:
    """Those that are not set aside, by id."""
    if place.time is not None:
        found = list(job.findings.between(place.time, place.time))
    else:  # among stills without times, nothing tells which findings lie in this one
        found = [] if job.run.command == "camera" else job.findings.of_scene(place.scene)
    near = [job.judge(one) for one in found if one.change and boxes.share_inside(one.change.box, place.window)]
    return {one.finding.id: one.finding.change for one in near if one.finding.change and not one.reason}


def moved(change: Change, source: Box, target: Box) -> Change:
    """With its coordinates taken from one rectangle to another."""
    zoom = np.subtract(target[2:], target[:2]) / np.subtract(source[2:], source[:2])

    def points(corners: Any) -> np.ndarray:
        return (np.reshape(corners, (-1, 2)) - source[:2]) * zoom + target[:2]

    fields = change.model_dump()
    for name in ("box", "before_box", "after_box"):
        fields[name] = fields[name] and np.rint(points(fields[name])).astype(int).ravel().tolist()
    if change.outline:
        fields["outline"] = [[points(ring).round(2).tolist() for ring in polygon] for polygon in change.outline]
    fields["area"] = change.area and round(change.area * float(zoom.prod()), 1)
    return Change.model_validate(fields)


def _attention(patches: Sequence[int], grid: int) -> PatchValues:
    values = np.zeros(grid * grid)
    values[list(patches)] = 1
    return (values / max(values.sum(), 1)).reshape(grid, grid).tolist()


def _covers(known: Change, new: Change) -> bool:
    if {known.event, new.event} == {"appeared", "disappeared"} and not (known.before_object and known.after_object):
        return False  # on a camera, one thing has taken the place of another
    old, painted = (mask_of(change, new.box, (SWATCH, SWATCH)) for change in (known, new))
    return bool((old & painted).sum() > SAME_THING * painted.sum())
