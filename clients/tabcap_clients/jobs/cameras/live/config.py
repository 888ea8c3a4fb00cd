"""Which cameras to watch: one from the command line, or several from a TOML file."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from tabcap import SetupError, TabcapError
from tabcap.classes import Only, read_classes, split_names
from tabcap.documents import Strict
from tabcap.errors import explain
from tabcap_clients.jobs.cameras.events import DWELL
from tabcap_clients.jobs.cameras.live.addresses import Address, expanded
from tabcap_clients.jobs.cameras.options import CameraOptions
from tabcap_clients.jobs.cameras.scene.areas import is_mask
from tabcap_clients.jobs.cameras.sources.footage import EVERY
from tabcap_clients.jobs.cameras.sources.stream import SCHEMES

KEEP = 14.0
RETRY_FOR = 5.0  # seconds; after longer, the newest frame is worth more
MOST_CAMERAS = 256


def _as_text(value: Any) -> Any:
    """Coordinates may be written as an array too, flat or of points."""
    return re.sub(r"[\[\] ]", "", str(value)) if isinstance(value, list) else value


Coordinates = Annotated[str, BeforeValidator(_as_text)]
_Several = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Settings(Strict):
    """The options of `tabcap watch`, under the same names."""

    url: str | None = Field(None, repr=False)
    out: Path | None = None
    webhook: str | None = Field(None, repr=False)
    mqtt: str | None = Field(None, repr=False)
    keep: float = Field(KEEP, gt=0)
    every: float = Field(EVERY, ge=0)
    dwell: float = Field(DWELL, ge=0)
    tiles: int = Field(1, ge=1, le=8)
    baseline: Path | None = None
    ignore: Annotated[list[Coordinates], _Several] = []
    zones: dict[str, Coordinates] = {}
    classes: str | list[str] | None = None
    only: Annotated[list[str], _Several] = []
    learn_from: Annotated[list[Path], _Several] = []
    retry_for: float = Field(RETRY_FOR, ge=0)
    webhook_picture: bool = False
    discovery: bool = True


@dataclass(frozen=True)
class LiveCamera:
    name: str
    address: Address
    out: Path
    options: CameraOptions
    keep: float
    """Days."""
    webhook: Address | None
    mqtt: Address | None
    classes: list[str] | None
    only: Only
    learn_from: list[Path]
    retry_for: float
    webhook_picture: bool
    discovery: bool


def one_camera(name: str | None, given: dict[str, Any], folder: Path = Path()) -> LiveCamera:
    """Paths count from `folder`."""
    try:
        settings = Settings.model_validate(given)
    except ValidationError as error:
        raise SetupError(explain(error)) from None
    if not settings.url or not settings.out:
        raise SetupError(f"{'out, the folder for the results,' if settings.url else 'url'} is missing")
    name = name or (folder / settings.out).resolve().name
    if not re.fullmatch(r"\w[\w .()-]{0,99}", name):  # it becomes a folder and a level of an MQTT topic
        raise SetupError("a camera's name takes letters, digits, spaces and . ( ) - _; give another")
    classes = settings.classes
    if isinstance(classes, str) and classes not in ("cameras", "land") and os.path.isfile(folder / classes):  # noqa: PTH113
        classes = str(folder / classes)
    return LiveCamera(
        name=name,
        address=Address.read(settings.url, "the camera's address", SCHEMES),
        out=folder / settings.out,
        options=CameraOptions(
            name=name,
            every=settings.every,
            baseline=settings.baseline and folder / settings.baseline,
            ignore=[str(folder / area) if is_mask(area) else area for area in settings.ignore],
            tiles=settings.tiles,
            zones=[f"{zone}={corners}" for zone, corners in settings.zones.items()],
            dwell=settings.dwell,
        ),
        keep=settings.keep,
        webhook=Address.read(settings.webhook, "the webhook", ("http", "https")) if settings.webhook else None,
        mqtt=Address.read(settings.mqtt, "the MQTT broker", ("mqtt", "mqtts")) if settings.mqtt else None,
        classes=read_classes(classes) if isinstance(classes, str) else classes and split_names("\n".join(classes)),
        only=Only.read(settings.only),
        learn_from=[folder / other for other in settings.learn_from],
        retry_for=settings.retry_for,
        webhook_picture=settings.webhook_picture,
        discovery=settings.discovery,
    )


def read_config(path: Path, given: dict[str, Any]) -> list[LiveCamera]:
    """A camera's own keys come first, then the command line's options, then the keys at the top of the file."""
    try:
        shared = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not in UTF-8, as TOML must be; save it so") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not TOML: {error}") from None
    tables = shared.pop("cameras", None)
    if not (isinstance(tables, dict) and tables and all(isinstance(table, dict) for table in tables.values())):
        raise SetupError(f'{path} lists no cameras; give each a table such as [cameras.gate], with url = "rtsp://..."')
    if len(tables) > MOST_CAMERAS:
        raise SetupError(f"{path} lists {len(tables):,} cameras; the limit for one process is {MOST_CAMERAS}")
    cameras = []
    for name, table in tables.items():
        settings = shared | given | table
        if "out" not in table and isinstance(settings.get("out"), str | Path):
            settings["out"] = Path(settings["out"], name)
        try:
            addresses = (key for key in ("url", "webhook", "mqtt") if isinstance(settings.get(key), str))
            settings |= {key: expanded(settings[key]) for key in addresses}
            cameras.append(one_camera(name, settings, path.parent))
        except TabcapError as error:
            raise SetupError(f'{path}, camera "{name}": {error.message}') from None
    if len({camera.out.resolve() for camera in cameras}) < len(cameras):
        raise SetupError(f"{path} gives two cameras the same out")
    return cameras
