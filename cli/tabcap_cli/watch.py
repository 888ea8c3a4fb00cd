import os
import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from tabcap.errors import SetupError
from tabcap_cli.camera import Baseline, Dwell, Every, Ignore, Name, Tiles, Zone
from tabcap_cli.connection import RepositoryOption, Url, open_captioner
from tabcap_cli.console import say
from tabcap_cli.events import describe
from tabcap_cli.jobs import ClassesOption, LearnFromOption, OnlyOption


def watch(
    # A list, since a second address that Typer refused would be printed with its password.
    streams: Annotated[list[str] | None, typer.Argument(metavar="[URL]", help="An RTSP or MJPEG stream.")] = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, metavar="DIR", help="For the results and the state.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Watch the cameras in this TOML file.")] = None,
    name: Name = None,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="POST each event here.")] = None,
    webhook_picture: Annotated[
        bool, typer.Option("--webhook-picture", help="Put the event's picture into each POST.")
    ] = False,
    mqtt: Annotated[
        str | None, typer.Option(metavar="mqtt://HOST:PORT", help="Publish each event to this broker.")
    ] = None,
    no_discovery: Annotated[
        bool, typer.Option("--no-discovery", help="Do not announce the camera to Home Assistant.")
    ] = False,
    keep: Annotated[float | None, typer.Option(metavar="DAYS", help="Delete what is older.  [default: 14]")] = None,
    zone: Zone = None,
    dwell: Dwell = None,
    every: Every = None,
    baseline: Baseline = None,
    ignore: Ignore = None,
    tiles: Tiles = None,
    classes: ClassesOption = None,
    only: OnlyOption = None,
    learn_from: LearnFromOption = None,
    url: Url = None,
    repository: RepositoryOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Discard what DIR already holds.")] = False,
    timeout: Annotated[float, typer.Option(min=0.001, metavar="SECONDS", help="Deadline of each request.")] = 10,
    retry_for: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Retry an unanswered frame this long.  [default: 5]")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Serve Prometheus metrics on this loopback port.")
    ] = None,
) -> None:
    """Watch live cameras, and tell of what passes, is left or is taken. Stop it with Ctrl-C."""
    if len(streams or ()) + bool(config) != 1 or (config and name):
        raise SetupError(
            "give one stream's address and --out, or --config with a file that lists and names the cameras"
        )
    if streams and not out:
        raise SetupError("give --out, a folder for the results")
    if url and url.lower().startswith(("rtsp", "http")):
        raise SetupError("--url is for a tabcap server's HOST:PORT; the camera's address goes without an option")
    from tabcap_clients.jobs.cameras.live.config import one_camera, read_config
    from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
    from tabcap_clients.jobs.cameras.live.site import watch
    from tabcap_clients.jobs.cameras.scene.areas import split_zone

    given: dict[str, Any] = {"url": streams and streams[0], "webhook": webhook, "mqtt": mqtt, "keep": keep}
    given |= {"out": out and out.absolute(), "baseline": baseline and baseline.absolute(), "ignore": ignore}
    given |= {"dwell": dwell, "every": every, "tiles": tiles, "classes": classes, "only": only}
    given |= {"zones": zone and dict(map(split_zone, zone))}
    if zone and len(given["zones"]) < len(zone):
        raise SetupError("two zones have the same name; each is a sensor of its own, so give each its own name")
    given |= {"learn_from": [folder.absolute() for folder in learn_from or ()], "retry_for": retry_for}
    given |= {"webhook_picture": webhook_picture or None, "discovery": False if no_discovery else None}
    given = {key: value for key, value in given.items() if value not in (None, [])}
    cameras = read_config(config, given) if config else [one_camera(name, given)]

    stop, metrics = threading.Event(), WatchMetrics()
    with open_captioner(url, repository, timeout) as captioner, metrics.served(metrics_port):
        os.umask(0o077)  # footage is private
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        watch(cameras, captioner, metrics, stop, lambda event: say(describe(event)), say, overwrite)
