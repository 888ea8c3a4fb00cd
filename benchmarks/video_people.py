"""How well the boxes cover the people who came, went or moved between frames of PETS 2009 that lie 5 s apart.

python -m benchmarks.video_people ../shared/data/video [--repository DIR]
"""

import argparse
import json
from pathlib import Path
from xml.etree import ElementTree

import av

from tabcap_cli.connection import open_captioner

GAP, STRIDE = 50, 15  # frames, at 10 a second
LARGEST = 0.2  # boxes over this share of the frame cover nobody, and count against precision


def read_people(file: Path) -> list[dict[str, tuple[float, ...]]]:
    """For each frame, identity → centre x, centre y, width."""
    return [
        {
            person.attrib["id"]: tuple(float(person[0].attrib[key]) for key in ("xc", "yc", "w"))
            for person in frame.iter("object")
        }
        for frame in ElementTree.parse(file).getroot()
    ]


def changed_centres(
    first: dict[str, tuple[float, ...]], second: dict[str, tuple[float, ...]]
) -> list[tuple[float, ...]]:
    """Everyone's place in either frame, but for those who stayed within half their own width."""
    still = {
        key
        for key in first.keys() & second.keys()
        if max(abs(first[key][i] - second[key][i]) for i in (0, 1)) < first[key][2] / 2
    }
    return [person[:2] for frame in (first, second) for key, person in frame.items() if key not in still]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repository", type=Path)
    arguments = parser.parse_args()
    people = read_people(arguments.folder / "PETS2009-S2L1.xml")
    with av.open(str(arguments.folder / "vtest.avi")) as video:
        frames = {i: frame.to_ndarray(format="rgb24") for i, frame in enumerate(video.decode(video=0)) if i % 5 == 0}
    starts, covered, useful = range(0, len(people) - GAP, STRIDE), [], []
    with open_captioner(None, arguments.repository) as captioner:
        for start in starts:
            result = captioner.caption(frames[start], frames[start + GAP])
            centres = changed_centres(people[start], people[start + GAP])
            hits = [
                [
                    x0 <= x < x1 and y0 <= y < y1 and (x1 - x0) * (y1 - y0) <= LARGEST * result.size[0] * result.size[1]
                    for x, y in centres
                ]
                for x0, y0, x1, y1 in (change.box for change in result.changes)
            ]
            covered += [any(box[index] for box in hits) for index in range(len(centres))]
            useful += [any(box) for box in hits]
    shares = {"recall": sum(covered) / len(covered), "precision": sum(useful) / len(useful)}
    print(
        json.dumps(
            {"pairs": len(starts), "people": len(covered), "boxes": len(useful)}
            | {k: round(100 * v, 1) for k, v in shares.items()}
        )
    )


if __name__ == "__main__":
    main()
