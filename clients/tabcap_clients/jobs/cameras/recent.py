"""The last few minutes: which real frames were kept, and where people were. Evidence and `by` are chosen from them."""

from collections import Counter

from pydantic import BaseModel

from tabcap.results import Box
from tabcap_clients.jobs.boxes import distance, padded, share_inside
from tabcap_clients.jobs.cameras.categories import PERSON
from tabcap_clients.jobs.cameras.samples import SampleRow

MOST_PICTURES, MOST_VISITS = 300, 600
REACH = 0.4  # of a person's height, beyond their box
MARGIN = 3.0  # seconds around a thing's coming or going in which whoever did it is beside it


class Picture(BaseModel):
    time: float | None
    """None for a baseline, which precedes everything."""
    path: str


class Visit(BaseModel):
    """A person, as one sample shows them."""

    thing: int
    time: float
    box: Box
    picture: str | None


class Recent(BaseModel):
    pictures: list[Picture] = []
    visits: list[Visit] = []

    def add(self, row: SampleRow) -> None:
        if row.pictures:
            if not self.pictures and row.pictures[0] != row.pictures[-1]:
                self.pictures.append(Picture(time=row.before_time, path=row.pictures[0]))
            self.pictures.append(Picture(time=row.clock, path=row.pictures[-1]))
        picture = row.pictures[-1] if row.pictures else None
        for seen in row.observations:
            if seen.state == "seen" and seen.category == PERSON and not seen.missing:
                self.visits.append(Visit(thing=seen.thing, time=row.clock, box=seen.box, picture=picture))
        del self.pictures[:-MOST_PICTURES], self.visits[:-MOST_VISITS]

    def picture_until(self, time: float) -> Picture | None:
        """The last one from no later than that."""
        return next((one for one in reversed(self.pictures) if one.time is None or one.time <= time), None)

    def visitor(self, place: Box, start: float, end: float, but: list[int]) -> Visit | None:
        """Whoever was nearest to the place for longest in this period, at their nearest."""
        then = (one for one in self.visits if start - MARGIN <= one.time <= end + MARGIN and one.thing not in but)
        beside = [one for one in then if share_inside(place, padded(one.box, REACH)) > 0]
        presence = Counter[int]()
        for visit in beside:
            presence[visit.thing] += round(100 / (0.5 + distance(visit.box, place)))
        if not presence:
            return None
        ((thing, _),) = presence.most_common(1)
        own = (visit for visit in beside if visit.thing == thing)
        return min(
            own, key=lambda visit: (not visit.picture, not start <= visit.time <= end, distance(visit.box, place))
        )
