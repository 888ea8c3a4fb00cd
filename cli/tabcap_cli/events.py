import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabcap.classes import Only
from tabcap_cli.console import say

if TYPE_CHECKING:
    from tabcap_clients.jobs.cameras.events import Event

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
    json: Annotated[bool, typer.Option("--json", help="Print the lines of events.jsonl.")] = False,
) -> None:
    """Search the events of several cameras and days. Each filter may be repeated."""
    from tabcap_clients.jobs.cameras.outputs.search import Query, find_events, read_limit
    from tabcap_clients.jobs.rows import to_json
    from tabcap_clients.reports.page import count

    query = Query(
        categories=Only.read(category or ()),
        objects=Only.read(object or ()),
        events=Only.read(event or ()),
        zones=zone or (),
        cameras=camera or (),
        since=read_limit(since, "--since") if since else None,
        until=read_limit(until, "--until") if until else None,
    )
    found, warnings = find_events(folders, query)
    for warning in warnings:
        say(f"warning: {warning}")
    for folder, one in found:
        file = one.clip or one.picture
        sys.stdout.write(
            to_json(one.model_dump()).decode() + "\n"
            if json
            else describe(one) + (f"  {folder / file}\n" if file else "\n")
        )
    if not json:
        say(count(len(found), "event") if found else "No event fits.")


def describe(event: "Event") -> str:
    from tabcap_clients.jobs.cameras.sources.footage import clock

    when = event.first if event.start is None else clock(round(event.start))
    when = event.start_timestamp[:19].replace("T", " ") if event.start_timestamp else when
    zones = f" ({', '.join(event.zones)})" if event.zones else ""
    line = f"{when}  {event.camera}  {event.event or event.kind:<8}  {event.label}{zones}"
    return "".join(letter if letter.isprintable() else "?" for letter in line)
