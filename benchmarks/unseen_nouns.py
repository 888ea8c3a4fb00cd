"""How often a thing gets its right name among ten `classes`, when the model was never taught any of them.

python -m benchmarks.unseen_nouns ../shared/data/train [--repository DIR] [--photos training]

Each whole object of the held-back COCO photographs is pasted into the view of a held-back camera. Nouns that the
checkpoint stores are left out. Training knew these objects, at most, as "item", "animal" or "vehicle".
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tabcap.bundled import BUNDLED_CHECKPOINT
from tabcap.images import resize
from tabcap.spec import ModelSpec, OutlinerSpec
from tabcap_cli.connection import open_captioner
from tabcap_training.data.cutouts import Cutout, cut_out, paste, pick
from tabcap_training.data.labelled import Folder, read_folder
from tabcap_training.data.labels.notes import Notes

CAMERAS = ("cameras/ibmtest2", "hard-cameras/pets2001", "hard-cameras/platform")
SIDE, CHOICES = 448, 10
SMALLEST = 1500  # pixels of an object in its photograph


def things(root: Path, held_back: bool) -> dict[str, list[Cutout]]:
    sizes = ModelSpec.read(BUNDLED_CHECKPOINT / "spec.json").architecture
    assert isinstance(sizes, OutlinerSpec)
    photos = [
        image for image in read_folder(Folder(path=root / "photos/coco"), Notes()) if image.held_back == held_back
    ]
    return {noun: found for noun, found in cut_out(photos, SMALLEST).items() if noun not in dict(sizes.nouns)}


def trials(root: Path, held_back: bool, each: int) -> Iterator[tuple[np.ndarray, np.ndarray, str, list[str]]]:
    """The two images, the right name, and the ten to choose from."""
    rng, found = np.random.default_rng(0), things(root, held_back)
    nouns = sorted(found.keys() | things(root, not held_back).keys())
    frames = [frame for name in CAMERAS for frame in read_folder(Folder(path=root / name), Notes())[:10]]
    for noun, cutouts in sorted(found.items()):
        for index in range(each):
            cutout, before = cutouts[index % len(cutouts)], resize(pick(frames, rng).pixels, SIDE)
            height, width = np.array(cutout.rgba.shape[:2]) / max(cutout.rgba.shape[:2]) * SIDE * rng.uniform(0.2, 0.45)
            after = before.astype(np.float32)
            paste(after, cutout.placed(SIDE, tuple(rng.uniform(0.25, 0.75, 2) * SIDE), (width, height)))
            others = rng.choice([other for other in nouns if other != noun], CHOICES - 1, replace=False).tolist()
            yield before, after.astype(np.uint8), noun, sorted([noun, *others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--repository", type=Path)
    parser.add_argument("--photos", choices=["held-back", "training"], default="held-back")
    parser.add_argument("--each", type=int, default=4, help="pairs for each noun")
    arguments = parser.parse_args()
    outcomes, nouns = Counter[str](), set()
    with open_captioner(None, arguments.repository) as captioner:
        for before, after, noun, classes in trials(arguments.root, arguments.photos == "held-back", arguments.each):
            changes = captioner.caption(before, after, classes=classes).changes
            said = max(changes, key=lambda change: change.area).object if changes else None
            wrong = "another name" if said in classes else "none fits" if changes else "not found"
            outcomes["right" if said == noun else wrong] += 1
            nouns.add(noun)
    shares = {name: round(100 * count / outcomes.total(), 1) for name, count in outcomes.most_common()}
    print(json.dumps({"pairs": outcomes.total(), "nouns": len(nouns)} | shares))


if __name__ == "__main__":
    main()
