"""STAC items and COGs, as files and from a server on this machine."""

import ipaddress
import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import rasterio.shutil
import shapely

from difference import ground, with_block
from jobs import write_raster
from rasters import compare, properties, summary_of, write_area
from tabcap import SetupError
from tabcap_clients.jobs.land.open.items import may_lead_to
from tabcap_clients.jobs.land.open.names import without_secrets
from tabcap_clients.jobs.land.prepare.stack import open_stack
from tabcap_clients.jobs.land.scene import Inputs

BANDS = {"B02": "blue", "B03": "green", "B04": "red", "B08": "nir"}
GROUND = np.dstack([ground(96, 96), ground(96, 96, 1)[..., 0]]).astype(np.uint16) * 10


@pytest.fixture
def served(tmp_path):
    """The folder's address; sent.log gets the size of each answer. GDAL can hold Python's lock, hence the process."""
    with subprocess.Popen([sys.executable, "-c", SERVER], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.terminate()


SERVER = """
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

class Ranges(BaseHTTPRequestHandler):
    def do_GET(self):
        path = Path(self.path.partition("?")[0][1:])
        if not path.is_file():
            return self.send_error(404)
        content, wanted = path.read_bytes(), re.findall(r"\\d+", self.headers.get("Range", ""))
        self.send_response(206 if wanted else 200)
        if wanted:
            first, last = int(wanted[0]), min(int(wanted[1]), len(content) - 1)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            content = content[first : last + 1]
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if self.command == "GET":
            with open("sent.log", "a") as log:
                print(len(content), file=log)
            self.wfile.write(content)
    do_HEAD = do_GET
    def log_message(self, *_):
        pass

server = ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
print(server.server_port, flush=True)
server.serve_forever()
"""


def write_item(folder, day, held, layout, **properties):
    """Its numbers hold an offset of `held`. In the middle lies a cloud, by its mask."""
    (folder / day).mkdir()
    assets = {"thumbnail": {"href": "nothing.jpg", "type": "image/jpeg"}, "aot": {"href": "nothing.tif"}}
    for (name, common), values in zip(BANDS.items(), GROUND.transpose(2, 0, 1), strict=True):
        write_raster(folder / day / f"{name}.tif", values + held, 10)
        assets[common if layout == "1.0" else name] = {"href": f"./{day}/{name}.tif"} | {
            "1.0": {
                "eo:bands": [{"name": name, "common_name": common}],
                "raster:bands": [{"scale": 1e-4, "offset": -0.1}],
            },
            "1.1": {"bands": [{"name": name, "eo:common_name": common}], "raster:scale": 1e-4, "raster:offset": -0.1},
            "bare": {},
        }[layout]
    write_raster(folder / day / "SCL.tif", with_block(np.full((48, 48), 4, np.uint8), (20, 20, 28, 28), level=9), 20)
    assets["scl"] = {"href": f"./{day}/SCL.tif", "type": "image/tiff; application=geotiff"}
    item = {"type": "Feature", "stac_version": "1.0.0", "id": "S2B_14RPU", "assets": assets}
    (folder / f"{layout}-{held}.json").write_text(
        json.dumps(item | {"properties": {"datetime": f"{day}T10:50:00Z", **properties}})
    )
    return folder / f"{layout}-{held}.json"


@pytest.mark.parametrize(
    ("held", "layout", "said", "is_warned"),
    [
        (1000, "1.0", {}, False),
        (1000, "1.1", {}, False),
        (1000, "bare", {"s2:processing_baseline": "05.00"}, False),
        (0, "1.0", {"earthsearch:boa_offset_applied": True}, False),
        (0, "1.0", {"earthsearch:boa_offset_applied": False}, True),
        (1000, "bare", {}, True),
    ],
)
def test_an_items_offset_comes_out_right_whatever_it_says(tmp_path, held, layout, said, is_warned):
    items = write_item(tmp_path, "2021-08-29", 0, "bare"), write_item(tmp_path, "2024-08-23", held, layout, **said)
    with ExitStack() as files:
        stack = open_stack(Inputs(names=list(map(str, items)), align=False), files)
        values = stack.spectra(0, stack.grid.box)
    assert values[:, 0, 0] == pytest.approx(np.tile(GROUND[0, 0] / 10_000, 2), abs=1e-6)
    assert (stack.labels, np.isnan(values[0, 48, 48])) == (["2021-08-29", "2024-08-23"], True)
    assert ["offset" in warning for warning in stack.warnings] == [True] * is_warned


def test_items_at_an_address_are_read_and_their_signature_is_in_no_file(tmp_path, served):
    items = write_item(tmp_path, "2021-08-29", 0, "bare"), write_item(tmp_path, "2024-08-23", 1000, "1.1")
    summary = compare(tmp_path, *(f"{served}/{item.name}?sig=Secret" for item in items), align=False)
    assert (summary.headline, summary_of(tmp_path)["dates"]) == (
        "No change found in the 95% that could be seen", ["2021-08-29", "2024-08-23"],
    )  # fmt: skip
    shared = [path for path in (tmp_path / "out").glob("*.*") if "sqlite" not in path.name]
    assert [path.name for path in shared if b"Secret" in path.read_bytes()] == []


def test_of_a_cog_at_an_address_only_the_area_of_interest_is_read(tmp_path, served):
    land = np.random.default_rng(0).integers(30, 130, (2048, 2048), np.uint8)
    for name, pixels in (("a", land), ("b", with_block(land, (40, 40, 72, 72)))):
        rasterio.shutil.copy(
            write_raster(tmp_path / "plain.tif", pixels),
            tmp_path / f"{name}.tif",
            "COG",
            blocksize=256,
            compress="none",
        )
    area = write_area(tmp_path / "site.geojson", shapely.box(10, 10, 100, 100))
    compare(tmp_path, f"{served}/a.tif", f"{served}/b.tif", aoi=area, align=False)
    assert properties(tmp_path, "box") == [pytest.approx([40, 40, 72, 72], abs=2)]
    assert sum(map(int, (tmp_path / "sent.log").read_text().split())) < 2 * land.size / 5


def test_an_item_cannot_make_the_job_read_what_the_user_would_not_expect(tmp_path, served):
    private = write_raster(tmp_path / "private.tif", GROUND[..., :3], 10)
    rasterio.shutil.copy(private, tmp_path / "disguised.tif", "VRT")
    for is_served, href, cause in [
        (True, private.as_uri(), "only a web address is read"),
        (True, str(private), "cannot be opened"),  # it is a path on the item's own server
        (True, "disguised.tif", "cannot be opened"),
        (False, "disguised.tif", "cannot be opened"),
        (False, f"/vsizip/{tmp_path}/a.zip/a.tif", "which is not a file"),
        (False, f"GTIFF_DIR:1:{private}", "is not a file|only a file or a web address"),
    ]:
        (tmp_path / "item.json").write_text(json.dumps({"assets": {"image": {"href": href, "type": "image/tiff"}}}))
        with pytest.raises(SetupError, match=cause):
            compare(tmp_path, f"{served}/item.json" if is_served else tmp_path / "item.json", private)


def test_an_item_from_outside_may_not_lead_inside():
    """Only the rule is asked, and nothing is connected to."""
    here, office, link = (ipaddress.ip_network(block)[7] for block in ("127.0.0.0/8", "10.0.0.0/8", "fe80::/10"))
    outside = ipaddress.ip_network("2000::/16")[7]
    assert [may_lead_to([outside], host) for host in (outside, office, here, link)] == [True, False, False, False]
    assert [may_lead_to([office], host) for host in (outside, office, here, link)] == [True, True, False, False]
    assert [may_lead_to([here], host) for host in (outside, office, here, link)] == [True, True, True, False]


def test_what_is_no_item_is_refused_with_the_cause(tmp_path, served):
    for text, cause in [
        ('{"features": [{}, {}]}', "holds 2 items"),
        ('{"type": "Collection"}', "is not a STAC item: assets"),
        ('{"assets": {"a": {"href": "a.png"}}}', "no GeoTIFF or JPEG 2000"),
        ("<html>", "nor even JSON"),
        (" " * 17 * 2**20, "over the limit of 16 MiB"),
    ]:
        (tmp_path / "item.json").write_text(text)
        with pytest.raises(SetupError, match=cause):
            compare(tmp_path, f"{served}/item.json", tmp_path / "item.json")
    with pytest.raises(SetupError, match=r"gone\.json answers 404"):
        compare(tmp_path, f"{served}/gone.json?sig=Secret", tmp_path / "item.json")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cut.tif?se=1&sig=Secret, band 1: failed", "cut.tif, band 1: failed"),
        ('"https://u:Secret@host/a.tif?bands=1,2&sig=Secret" is gone', '"https://host/a.tif" is gone'),
        ("https://host/a.tif?sig=Secret,https://host/b.tif?sig=Secret", "https://host/a.tif,https://host/b.tif"),
    ],
)
def test_no_message_passes_on_a_signature(text, shown):
    assert without_secrets(text) == shown
