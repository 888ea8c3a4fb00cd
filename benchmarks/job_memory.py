"""Peak memory of a small and a large `batch` and `raster` job, and how quick the large batch's report is.

    python benchmarks/job_memory.py [FOLDER]

The tests' pixel-difference captioner stands in for the model, whose memory does not depend on the size of the job.
Each job runs in a process of its own. The exit status is 1 if a large job needs over 1.25 times the small one's memory.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from difference import DifferenceCaptioner, ground, with_block

SIZES = {"batch": (1_000, 10_000), "raster": (2_000, 20_000)}
MOST_GROWTH = 1.25
PIECE = 512


def write_batch(folder: Path, pairs: int) -> None:
    """Every pair has files of its own, and every other pair has a change."""
    scene = ground(128, 128)
    for name, pixels in (("same.jpg", scene), ("changed.jpg", with_block(scene, (32, 64, 64, 96)))):
        Image.fromarray(pixels).save(folder / name)
    for side in "AB":
        (folder / side).mkdir()
        for index in range(pairs):
            original = "changed.jpg" if side == "B" and index % 2 else "same.jpg"
            shutil.copy(folder / original, folder / side / f"{index}.jpg")


def write_raster(folder: Path, side: int) -> None:
    """Tiled RGB GeoTIFFs at 0.5 m, with one change in each 512-pixel square."""
    import rasterio
    from rasterio.windows import Window

    land = np.asarray(Image.fromarray(ground(16, 16)).resize((PIECE, PIECE), Image.Resampling.NEAREST))
    place = {"crs": "EPSG:32614", "transform": rasterio.Affine(0.5, 0, 600_000, 0, -0.5, 3_360_000)}
    for name, piece in (("before.tif", land), ("after.tif", with_block(land, (200, 200, 240, 240)))):
        bands = np.ascontiguousarray(piece.transpose(2, 0, 1))
        layout = {"tiled": True, "compress": "zstd", "zstd_level": 1}
        with rasterio.open(folder / name, "w", "GTiff", side, side, 3, dtype="uint8", **place, **layout) as raster:
            for y in range(0, side, PIECE):
                for x in range(0, side, PIECE):
                    part = bands[:, : side - y, : side - x]
                    raster.write(part, window=Window(x, y, part.shape[2], part.shape[1]))


def job(command: str, folder: Path) -> None:
    """Prints the peak resident memory in MiB."""
    from tabcap_clients.jobs.job import run_job
    from tabcap_clients.jobs.pairs.batch import BatchSource

    captioner = DifferenceCaptioner()
    if command == "batch":
        summary = run_job(BatchSource(folder), captioner, folder / "out")
    else:
        from tabcap_clients.jobs.land import open_rasters

        with open_rasters(str(folder / "before.tif"), str(folder / "after.tif"), captioner.info()) as source:
            summary = run_job(source, captioner, folder / "out")
    # getrusage would count the parent's memory at the time of the fork.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(int(peak.split()[1]) / 1024, summary.headline)


def time_report(report: Path, chromium: str) -> str:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy() -> float:
            """Processor time of the page's main thread, which other work on the machine does not inflate."""
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        page.goto(report.as_uri())
        page.wait_for_selector(".card")
        opened = busy()
        page.fill("#search", "9999")
        page.wait_for_selector(".card >> text=B/9999.jpg")
        searched = busy()
    size = report.stat().st_size / 2**20
    return f"{size:.1f} MiB, opens in {opened:.2f} s, searches in {searched - opened:.2f} s"


def main(root: Path) -> int:
    worst = 0.0
    for command, write in (("batch", write_batch), ("raster", write_raster)):
        peaks = []
        for size in SIZES[command]:
            folder = root / f"{command}-{size}"
            folder.mkdir(parents=True)
            write(folder, size)
            output = subprocess.check_output([sys.executable, __file__, "--job", command, folder], text=True)
            peak, headline = output.strip().split(" ", 1)
            peaks.append(float(peak))
            print(f"{command} {size:>6,}: {peaks[-1]:4.0f} MiB, {peaks[-1] / peaks[0]:.2f}×  ({headline})", flush=True)
        worst = max(worst, peaks[1] / peaks[0])
        if command == "batch" and (chromium := shutil.which("chromium")):
            print(f"its report: {time_report(folder / 'out/report.html', chromium)}", flush=True)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        job(sys.argv[2], Path(sys.argv[3]))
    else:
        with nullcontext(sys.argv[1]) if sys.argv[1:] else tempfile.TemporaryDirectory() as root:
            sys.exit(main(Path(root).resolve()))
