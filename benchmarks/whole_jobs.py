"""Whole `raster` and `camera` jobs at their default settings, scored against published labels.

python -m benchmarks.whole_jobs ../shared/data/field --out build/whole-jobs [--only NAME ...] [--repository DIR]

The folder holds land/SET/{A,B,label}/SCENE and clips/ with events.csv; docs/model-card.md describes both. A job that
has finished under --out is only scored again.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from rasterio.features import rasterize
from rasterio.warp import transform_geom

from tabcap.results import centre
from tabcap_clients.jobs.boxes import area

Record = dict[str, Any]
LABELLED = {"oscd": ("building", "road", "bare ground"), "fire": ()}
"""The categories that a set's labels mark, where those are not just buildings. Empty means all."""
RESTING = ("left", "removed", "parked", "departed")
SLACK_S = 5
LOOSEST = 6  # an event whose box is over this many times the true one's area may hold several things


@dataclass(frozen=True)
class Jobs:
    out: Path
    options: list[str]

    def output(self, name: str, file: str, *arguments: object) -> str:
        """The text of one of a job's files, once the job has run to its end."""
        folder, finished = self.out / name, self.out / f"{name}.finished"
        if not finished.exists():
            command = [sys.executable, "-m", "tabcap_cli", *map(str, arguments), "--out", str(folder), *self.options]
            subprocess.run(command, check=True, stdout=sys.stderr)
            finished.touch()
        return (folder / file).read_text(encoding="utf-8")


def overlapping(drawn: np.ndarray, true: np.ndarray) -> int:
    """How many numbered shapes of one map have an IoU over a half with one of the other's."""
    shared = np.zeros((drawn.max() + 1, true.max() + 1), int)
    np.add.at(shared, (drawn, true), 1)
    unions = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return np.count_nonzero((2 * shared > unions)[1:, 1:])


def tally_scene(before: Path, jobs: Jobs) -> Counter[str]:
    folder = before.parents[1]
    text = jobs.output(f"{folder.name}-{before.stem}", "changes.geojson", "raster", before, folder / "B" / before.name)
    wanted = LABELLED.get(folder.name, ("building",))
    polygons = [one for one in json.loads(text)["features"] if not wanted or one["properties"]["category"] in wanted]
    with rasterio.open(before) as scene:
        drawn, changed = np.zeros(scene.shape, np.int32), np.zeros(scene.shape, np.uint8)
        for number, polygon in enumerate(polygons, 1):
            shape = transform_geom("EPSG:4326", scene.crs, polygon["geometry"])
            rasterize([(shape, number)], out=drawn, transform=scene.transform)
    if (label := folder / "label" / before.name).exists():
        with rasterio.open(label) as file:
            changed = np.minimum(file.read(1), 1).astype(np.uint8)
    _, true = cv2.connectedComponents(changed, connectivity=4)
    return Counter(
        polygons=len(polygons),
        true_things=int(true.max()),
        matched=overlapping(drawn, true),
        pixels=np.count_nonzero(drawn) + np.count_nonzero(true),
        shared_pixels=np.count_nonzero(true[drawn > 0]),
    )


def score_land(folder: Path, jobs: Jobs) -> Record:
    total = sum((tally_scene(before, jobs) for before in sorted((folder / "A").iterdir())), Counter[str]())
    if not total["true_things"]:
        return {"polygons": total["polygons"]}
    return {
        "pixel_f1": round(2 * total["shared_pixels"] / total["pixels"], 3),
        "object_f1": round(2 * total["matched"] / (total["polygons"] + total["true_things"]), 3),
        "polygons": total["polygons"],
        "true_things": total["true_things"],
    }


def tells_of(event: Record, label: Record) -> bool:
    """Whether it is the labelled event, at its time and in its place."""
    true_box, (x0, y0, x1, y1) = tuple(map(int, label["box"].split())), event["box"]
    x, y = centre(true_box)
    in_time = float(label["start_s"]) - SLACK_S <= event["start"] <= float(label["end_s"]) + SLACK_S
    in_place = x0 <= x <= x1 and y0 <= y <= y1 and area(event["box"]) <= LOOSEST * area(true_box)
    return event["event"] == label["event"] and in_time and in_place


def score_events(events: list[Record], labels: list[Record], all_vehicles_labelled: bool) -> Record:
    resting = [label for label in labels if label["event"] in RESTING]
    unmatched, found = [event for event in events if event["event"] in RESTING], 0
    for label in resting:
        if event := next((event for event in unmatched if tells_of(event, label)), None):
            unmatched.remove(event)
            found += 1
    false_alarms = [event for event in unmatched if all_vehicles_labelled or event["category"] != "vehicle"]
    passing = [event for event in events if event["event"] not in RESTING]
    if labels[0]["event"] == "none":
        false_alarms += passing
    figures = {"found": found, "labelled": len(resting), "false_alarms": len(false_alarms)}
    if visitors := sum(int(label["count"] or 0) for label in labels):
        told = [one for one in passing if one["event"] in ("passed", "stayed")]
        figures |= {
            "visitors": sum(one["category"] == labels[0]["category"] for one in told),
            "true_visitors": visitors,
        }
    return figures


def score_clip(video: Path, labels: list[Record], jobs: Jobs) -> Record:
    lines = jobs.output(video.stem, "events.jsonl", "camera", video, "--dwell", labels[0]["dwell"]).splitlines()
    events = [event for event in map(json.loads, lines) if event["event"]]
    return score_events(events, labels, all_vehicles_labelled=not video.name.startswith("pklot"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="sets and clips")
    parser.add_argument("--repository")
    arguments = parser.parse_args()
    jobs = Jobs(arguments.out, ["--repository", arguments.repository] if arguments.repository else [])

    for folder in sorted(arguments.folder.glob("land/*/")):
        if not arguments.only or folder.name in arguments.only:
            print(json.dumps({"set": folder.name} | score_land(folder, jobs)), flush=True)
    clips = defaultdict(list)
    for table in arguments.folder.glob("clips/events.csv"):
        for label in csv.DictReader(table.read_text(encoding="utf-8").splitlines()):
            if label["event"] != "unlabelled":
                clips[table.with_name(label["clip"])].append(label)
    for video, labels in clips.items():
        if not arguments.only or video.stem in arguments.only:
            print(json.dumps({"clip": video.stem} | score_clip(video, labels, jobs)), flush=True)


if __name__ == "__main__":
    main()
