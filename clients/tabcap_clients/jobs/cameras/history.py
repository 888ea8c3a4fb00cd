"""All that has been observed of one thing, and which frames show it."""

import math

from pydantic import BaseModel

from tabcap import Change
from tabcap.results import Box
from tabcap.wording import label
from tabcap_clients.jobs.cameras.events import Event, Evidence
from tabcap_clients.jobs.cameras.recent import Picture, Recent, Visit
from tabcap_clients.jobs.cameras.samples import INSTANT, Mark, Observation, SampleRow


class Shot(Mark):
    change: Change
    box: Box
    merit: float
    picture: str | None


class History(BaseModel):
    things: list[int]
    latest: Observation
    first: Mark
    last: Mark
    came_to_rest: Mark
    samples: int = 0
    zones: list[str] = []
    best: Shot | None = None
    best_at_rest: Shot | None = None
    before: Picture | None = None
    """Its place before it came; for what is missing, before it went."""
    by: Visit | None = None
    """Who brought it, or once it has gone, who took it."""
    rest: Event | None = None
    """The event that told of its present rest."""
    told: bool = False
    """An event speaks of it, so that its coming and going need none."""

    def take(self, seen: Observation, row: SampleRow, recent: Recent) -> None:
        earlier, self.latest = self.latest, seen
        if seen.state == "seen":
            if seen.since > earlier.since:
                self.came_to_rest, self.best_at_rest = row.mark, None
            self.last = row.mark
            self.samples += 1
        if seen.change is not None:
            self._shoot(row.changes[seen.change], row)
        is_first = earlier is seen
        if seen.undisturbed is None or (seen.state == "seen" and not is_first):
            return
        if seen.state != "seen":
            self.by = recent.visitor(seen.box, seen.undisturbed, seen.since, but=self.things)
        until = min(seen.undisturbed, self.by.time - INSTANT) if self.by else seen.undisturbed
        self.before = recent.picture_until(until)

    def continue_from(self, earlier: "History") -> None:
        """It is that thing, which has moved off."""
        self.told |= earlier.told
        if not earlier.told:
            self.first, self.things = earlier.first, earlier.things + self.things
            self.samples += earlier.samples
            self.zones = list(dict.fromkeys([*earlier.zones, *self.zones]))

    def change(self, shot: Shot) -> Change:
        """Under the name that its whole track has earned."""
        seen, change = self.latest, shot.change
        if change.category == seen.category:
            return change.model_copy()
        names = {name: getattr(change, name) and seen.object for name in ("object", "before_object", "after_object")}
        renamed = change.model_copy(update=names | {"category": seen.category, "object_score": None, "label": None})
        return renamed.model_copy(update=dict.fromkeys(("caption", "label"), label(renamed)))

    def frames(self, after: Shot | SampleRow | None, is_passing: bool = False) -> list[Evidence]:
        """`after` is the shot that shows it, or the sample in which its place is empty."""
        frames, seen = [], self.latest
        if self.before:
            shows_it = seen.missing or isinstance(after, SampleRow)
            box = seen.box if shows_it else None
            frames.append(Evidence(role="before", time=self.before.time, picture=self.before.path, box=box))
        if self.by and self.by.picture and not is_passing:
            frames.append(Evidence(role="during", time=self.by.time, picture=self.by.picture, box=self.by.box))
        if isinstance(after, SampleRow) and after.pictures:
            frames.append(Evidence(role="after", time=after.clock, picture=after.pictures[-1], box=seen.box))
        elif isinstance(after, Shot) and after.picture:
            is_there = is_passing and not seen.missing
            frames.append(
                Evidence(role="during" if is_there else "after", time=after.time, picture=after.picture, box=after.box)
            )
        return frames

    def _shoot(self, change: Change, row: SampleRow) -> None:
        """The best is the largest sure close-up under the name that won the vote."""
        merit = change.score * math.sqrt(change.area or 1) * (1 if change.category == self.latest.category else 0.1)
        merit *= 1 if change.embedding else 0.1  # only a close-up gives a colour, and something for verdicts to go by
        picture = row.pictures[-1] if row.pictures else None
        shot = Shot(id=row.id, time=row.clock, change=change, box=self.latest.box, merit=merit, picture=picture)
        self.best = max(self.best or shot, shot, key=lambda one: one.merit)
        self.best_at_rest = max(self.best_at_rest or shot, shot, key=lambda one: one.merit)
