"""A STAC item, as a file or an address: its date, and the assets that are bands or a cloud mask."""

import ipaddress
import json
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

import requests
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tabcap import SetupError
from tabcap.files import read_text
from tabcap_clients.jobs.land.open.bands import NOT_LIGHT, words_of
from tabcap_clients.jobs.land.open.names import exists, is_address, path_of, without_secrets
from tabcap_clients.jobs.land.open.products import CLOUD_MASKS, SENTINEL_OFFSET, SENTINEL_SCALE

MOST_MIB, MOST_ASSETS, SECONDS = 16, 200, 30
DRIVERS = ("GTiff", "JP2OpenJPEG")
"""The formats of an asset. Others, such as VRT, can name further files and addresses to read."""

Host = ipaddress.IPv4Address | ipaddress.IPv6Address
_RASTER = re.compile(r"(?i)image/(geo)?(tiff|jp2)|geotiff|\.(tiff?|jp2)$")
_SENTINEL = re.compile(r"(?i)sentinel-?2|\bS2[A-D]_")
_THIS_MACHINE = ipaddress.ip_address("127.0.0.1")


def _either(*names: str) -> Any:
    """STAC 1.0 and 1.1 name some fields differently."""
    return Field(None, validation_alias=AliasChoices(*names))


class ItemBand(BaseModel):
    name: str | None = None
    common_name: str | None = _either("common_name", "eo:common_name")
    scale: float | None = _either("scale", "raster:scale")
    offset: float | None = _either("offset", "raster:offset")
    nodata: float | None = None

    def over(self, other: "ItemBand") -> "ItemBand":
        return other.model_copy(update=self.model_dump(include=set(ItemBand.model_fields), exclude_none=True))


class _Alternative(BaseModel):
    href: str


class _Asset(ItemBand):
    href: str
    type: str | None = None
    roles: list[str] = []
    bands: list[ItemBand] | None = _either("bands", "eo:bands")
    raster_bands: list[ItemBand] | None = _either("raster:bands")
    alternate: dict[str, _Alternative] = {}

    @property
    def is_raster(self) -> bool:
        return bool(_RASTER.search(self.type or path_of(self.href).name)) and "thumbnail" not in self.roles

    def described(self) -> list[ItemBand]:
        """What the asset says holds for each band that does not say otherwise."""
        spectral, raster = self.bands or [], self.raster_bands or []
        bands = [self.over(ItemBand())] * max(1, len(spectral), len(raster))
        for told in (spectral, raster):
            bands[: len(told)] = [new.over(band) for new, band in zip(told, bands, strict=False)]
        return bands


class _Item(BaseModel):
    id: str = ""
    collection: str | None = None
    properties: dict[str, Any] = {}
    assets: dict[str, _Asset]


@dataclass(frozen=True)
class Asset:
    key: str
    source: str
    """A path or an address."""
    bands: list[ItemBand]


@dataclass(frozen=True)
class Item:
    assets: list[Asset]
    identifier: str
    """Text that holds the day of the acquisition."""
    is_sentinel: bool


def find_item(source: str) -> Item | None:
    """None if `source` is no STAC item."""
    path = path_of(source)
    is_json = path.suffix.lower() in (".json", ".geojson")
    is_served = is_address(source) and "items" in path.parts and not path.suffix.strip(".0123456789")
    if not (is_served or (is_json and (is_address(source) or exists(source)))):
        return None
    title = without_secrets(source)
    item = _parse(_fetch(source) if is_address(source) else read_text(Path(source), MOST_MIB), title)
    is_sentinel = bool(_SENTINEL.search(f"{item.id} {item.collection} {item.properties.get('platform')}"))
    offset = SENTINEL_OFFSET * _holds_offset(item.properties) / SENTINEL_SCALE
    assets = []
    for key, asset in _wanted(item.assets).items():
        bands = asset.described()
        if is_sentinel and not _is_mask(key) and not _is_picture(key, asset):
            bands = [band.over(ItemBand(scale=1 / SENTINEL_SCALE, offset=offset, nodata=0)) for band in bands]
            if item.properties.get("earthsearch:boa_offset_applied"):  # its assets declare the offset all the same
                bands = [ItemBand(offset=0).over(band) for band in bands]
        assets.append(Asset(key, _place(asset, source, f'{title}: the asset "{key}"'), bands))
    if not assets:
        raise SetupError(f"{title} has no GeoTIFF or JPEG 2000 among its assets")
    day = item.properties.get("datetime") or item.properties.get("start_datetime")
    return Item(assets, f"{day} {item.id}", is_sentinel)


def may_lead_to(item_hosts: Sequence[Host], host: Host) -> bool:
    """An item from the internet must not reach into the user's network, nor one from there into this machine."""
    if host.is_link_local:
        return False
    is_inside = bool(item_hosts) and not any(one.is_global for one in item_hosts)
    return host.is_global or (is_inside and (not host.is_loopback or all(one.is_loopback for one in item_hosts)))


def _fetch(address: str) -> bytes:
    """A redirection is not followed, since it could lead where an asset may not."""
    title, content = without_secrets(address), b""
    try:
        with requests.get(address, stream=True, timeout=SECONDS, allow_redirects=False) as response:
            if response.is_redirect:
                raise SetupError(f"{title} has moved; give {without_secrets(response.headers['location'])} instead")
            if not response.ok:
                raise SetupError(f"{title} answers {response.status_code} {response.reason}")
            for chunk in response.iter_content(2**20):
                if len(content := content + chunk) > MOST_MIB * 2**20:
                    raise SetupError(f"{title} is over the limit of {MOST_MIB} MiB for a STAC item")
    except requests.RequestException as error:
        raise SetupError(f"{title} cannot be fetched ({type(error).__name__})") from None  # its text has the query
    return content


def _parse(text: str | bytes, title: str) -> _Item:
    try:
        document = json.loads(text)
        if isinstance(document, dict) and isinstance(features := document.get("features"), list):
            if len(features) != 1:
                raise SetupError(f"{title} holds {len(features)} items; give one for each date")
            document = features[0]
        item = _Item.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise SetupError(f"{title} is not a STAC item: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{title} is not a STAC item, nor even JSON: {error}") from error
    if len(item.assets) > MOST_ASSETS:
        raise SetupError(f"{title} has {len(item.assets):,} assets, and the limit is {MOST_ASSETS}")
    return item


def _wanted(assets: dict[str, _Asset]) -> dict[str, _Asset]:
    """Each band once, and the masks. A ready-made picture serves only where there are no bands."""
    twins = {f"{key}{ending}" for key in assets for ending in ("-jp2", "_jp2")}
    rasters = {key: asset for key, asset in assets.items() if asset.is_raster and key not in twins}
    masks = {key: asset for key, asset in rasters.items() if _is_mask(key)}
    light = {key: asset for key, asset in rasters.items() if not NOT_LIGHT.search(words_of(key))}
    bands = {key: asset for key, asset in light.items() if not _is_picture(key, asset)}
    return (bands or light) | masks if light else {}


def _is_mask(key: str) -> bool:
    return any(f" {words_of(kind)} " in f" {words_of(key)} " for kind in CLOUD_MASKS)


def _is_picture(key: str, asset: _Asset) -> bool:
    return bool({"visual", "overview", "tci", "preview"} & {*asset.roles, *words_of(key).split()})


def _holds_offset(properties: dict[str, Any]) -> bool:
    with suppress(ValueError):
        return float(str(properties.get("s2:processing_baseline") or properties.get("processing:version"))) >= 4
    return False


def _place(asset: _Asset, base: str, title: str) -> str:
    """An item may name web addresses, and one that is a file may name files. It may name nothing else."""
    hrefs = [asset.href, *(other.href for other in asset.alternate.values())]
    for href in (urljoin(base, href) if is_address(base) else href for href in hrefs):
        scheme = urlsplit(href).scheme.lower()
        if scheme in ("http", "https"):
            _check_host(href, base, title)
            return href
        if not is_address(base) and (scheme == "file" or len(scheme) < 2):  # one letter is a drive
            path = Path(base).absolute().parent / (url2pathname(urlsplit(href).path) if scheme == "file" else href)
            if not path.is_file():
                raise SetupError(f"{title} is {path}, which is not a file")
            return str(path)
    allowed = "a web address" if is_address(base) else "a file or a web address"
    raise SetupError(f"{title} is at {without_secrets(asset.href)}, and only {allowed} is read; download it first")


def _check_host(address: str, base: str, title: str) -> None:
    name = urlsplit(address).hostname
    if re.search(r"[\\\s]", urlsplit(address).netloc):  # where GDAL would see another host than Python does
        raise SetupError(f"{title} has a malformed address")
    if is_address(base) and name == urlsplit(base).hostname:
        return
    item_hosts = _hosts(urlsplit(base).hostname) if is_address(base) else [_THIS_MACHINE]
    if not all(may_lead_to(item_hosts, host) for host in _hosts(name)):
        raise SetupError(f"{title} leads into a private network, to {name}; if you trust it, give the files by name")


def _hosts(name: str | None) -> list[Host]:
    """Empty for a name that only a proxy can look up."""
    with suppress(OSError, UnicodeError):
        return [ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(name, None)]
    return []
