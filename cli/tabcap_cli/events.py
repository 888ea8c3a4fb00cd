from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabcap.classes import Only
from tabcap.errors import SetupError
from tabcap_cli.console import say

if TYPE_CHECKING:
    from tabcap_clients.jobs.cameras.events import Event
    from tabcap_clients.jobs.cameras.outputs.search import Searched

_TIME = 'A date and time, a time of any day ("22:00"), a while ago ("8h"), or seconds into the footage.'


def events(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Results of `camera` or `watch`, at any depth.")
    ],
    category: Annotated[list[str] | None, typer.Option(metavar="C", help="person, vehicle, animal, item, ...")] = None,
    object: Annotated[list[str] | None, typer.Option(metavar="O", help="truck, suitcase, ...")] = None,
    event: Annotated[
        list[str] | None, typer.Option(metavar="E", help="passed, left, parked, removed, departed, stayed, gap, ...")
    ] = None,
    zone: Annotated[list[str] | None, typer.Option(metavar="Z", help="A zone's name.")] = None,
    camera: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A camera's name.")] = None,
    since: Annotated[str | None, typer.Option(metavar="T", help=_TIME)] = None,
    until: Annotated[str | None, typer.Option(metavar="T", help="As --since.")] = None,
    now: Annotated[
        bool, typer.Option("--now", help="List what rests there now, or at the end of the footage.")
    ] = False,
    digest: Annotated[bool, typer.Option("--digest", help="Tell the events in a few sentences.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the lines of events.jsonl.")] = False,
) -> None:
    """Search the events of several cameras and days. Each filter may be repeated."""
    if digest and (now or json):
        raise SetupError("--digest is a text about a period, and goes with neither --now nor --json")
    from tabcap_clients.jobs.cameras.outputs.digest import Digest
    from tabcap_clients.jobs.cameras.outputs.query import Query, read_period
    from tabcap_clients.jobs.cameras.outputs.search import Search
    from tabcap_clients.jobs.rows import to_json
    from tabcap_clients.reports.page import count

    first, last = read_period(since, until)
    query = Query(
        categories=Only.read(category or ()),
        objects=Only.read(object or ()),
        events=Only.read(event or ()),
        zones=zone or (),
        cameras=camera or (),
        since=first,
        until=last,
        now=now,
        lasting=digest,
    )
    search, found = Search(folders, query), 0
    if digest:
        told = Digest(one for _, one in search)
        cameras = [source.camera for source in search.sources if query.takes_camera(source.camera)]
        print(_printable(told.text(cameras, query.chooses_kinds, search.ended()) or "No event fits."))
    else:
        for folder, one in search:
            print(to_json(one.model_dump()).decode() if json else _line(one, folder))
            found += 1
    for warning in search.warnings:
        say(f"warning: {warning}")
    if now:
        _say_what_is_known(found, [source for source in search.sources if query.takes_camera(source.camera)])
    elif not json and not digest:
        say(count(found, "event") if found else "No event fits.")


def describe(event: "Event") -> str:
    from tabcap_clients.jobs.cameras.sources.clock import shown
    from tabcap_clients.jobs.cameras.sources.footage import clock

    when = event.first if event.start is None else clock(round(event.start))
    when = shown(event.start_timestamp) if event.start_timestamp else when
    zones = f" ({', '.join(event.zones)})" if event.zones else ""
    return _printable(f"{when}  {event.camera}  {event.what:<8}  {event.label}{zones}")


def _line(event: "Event", folder: Path) -> str:
    file = event.clip or event.picture
    return f"{describe(event)}  {folder / file}" if file else describe(event)


def _say_what_is_known(found: int, sources: "list[Searched]") -> None:
    from tabcap_clients.jobs.cameras.sources.clock import shown
    from tabcap_clients.reports.page import count

    times = [
        f"{source.camera} as of {shown(source.last_seen) if source.last_seen else 'the end of its footage'}"
        for source in sources
    ]
    say(_printable(f"{count(found, 'thing') if found else 'Nothing'} known to be resting; {', '.join(times)}."))
    say("What was there from the start is not known until it goes.")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)
