"""YOLO's text files, one for each image: boxes, turned boxes, polygons and poses, in fractions of the image."""

from pathlib import Path

import yaml

from tabcap.errors import SetupError
from tabcap_training.data.labels.instances import Drawing, Instance, corners
from tabcap_training.data.labels.listing import IMAGE_SUFFIXES, class_name, of_type, read_lines
from tabcap_training.data.labels.notes import Notes

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
_OVERHANG = 0.5  # a box may reach past the image's edge


def read_yolo(folder: Path, files: list[Path], notes: Notes) -> list[Drawing]:
    """An image's file lies beside it, or in `labels/` where the image is in `images/`."""

    def key(path: Path) -> tuple[str, ...]:
        parts = path.relative_to(folder).with_suffix("").parts
        return tuple("images" if part.lower() == "labels" else part.lower() for part in parts)

    texts = {key(path): path for path in of_type(files, {".txt"}) if path.name.lower() not in _NAME_LISTS}
    images = of_type(files, IMAGE_SUFFIXES)
    labelled = {texts[key(image)] for image in images if key(image) in texts}
    if not labelled:
        return []
    label_folders = {path.parent for path in labelled}
    for path in texts.values():
        if path not in labelled and path.parent in label_folders:
            notes.add("left out {} with no image of that name", "label file", path.name)
    names, has_keypoints = _read_names(files)
    image_folders = {image.parent for image in images if key(image) in texts}
    drawings = []
    for image in images:
        if key(image) in texts:
            drawings.append(Drawing(image, _read_instances(texts[key(image)], folder, names, has_keypoints)))
        elif image.parent in image_folders:
            notes.add("took {} without a label file to show no object", "image", image.name)
            drawings.append(Drawing(image, []))
        else:
            notes.add("left out {} whose folder has no labels", "image", image.relative_to(folder))
    return drawings


def _read_names(files: list[Path]) -> tuple[dict[str, str], bool]:
    """Each class's name by its number, and whether keypoints follow each box."""
    for path in of_type(files, {".yaml", ".yml"}):
        try:
            settings = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all is text, so that a class may be called "no"
        except yaml.YAMLError as error:
            raise SetupError(f"{path} is not YAML: {error}") from error
        if isinstance(settings, dict) and isinstance(names := settings.get("names"), list | dict):
            numbered = names.items() if isinstance(names, dict) else enumerate(names)
            return {str(number): class_name(str(name)) for number, name in numbered}, "kpt_shape" in settings
    for path in files:
        if path.name.lower() in _NAME_LISTS:
            numbered = enumerate(filter(None, read_lines(path)))
            return {str(number): class_name(name) for number, name in numbered}, False
    return {}, False


def _read_instances(path: Path, folder: Path, names: dict[str, str], has_keypoints: bool) -> list[Instance]:
    instances = []
    for number, line in enumerate(read_lines(path), 1):
        if not line or line.startswith("#"):
            continue
        try:
            label, shape = _parse(line, has_keypoints)
        except ValueError as error:
            raise SetupError(f'{path}, line {number}: "{line[:60]}" {error}') from None
        origin = f"{path.relative_to(folder)} line {number}"
        if names.get(label):
            instances.append(Instance(origin, (names[label], label), shape, in_fractions=True))
        else:
            nameless = f"has class {label}, which no classes.txt, obj.names or data.yaml names"
            instances.append(Instance(origin, (label,), shape, in_fractions=True, nameless=nameless))
    return instances


def _parse(line: str, has_keypoints: bool) -> tuple[str, list[list[float]]]:
    try:
        # Fields are parted by spaces, so a comma is a decimal one.
        label, *values = (float(field.rstrip(",").replace(",", ".")) for field in line.split())
    except ValueError:
        raise ValueError("is not numbers with spaces between them") from None
    if not label.is_integer() or label < 0:
        raise ValueError("does not start with a class's number")
    is_box = len(values) in (4, 5) or (has_keypoints and len(values) > 4)  # a fifth value is a detector's confidence
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise ValueError("is neither CLASS X Y WIDTH HEIGHT nor a class and a polygon's points")
    values = values[:4] if is_box else values
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values):
        raise ValueError("has a value that is not a fraction of the image, from 0 to 1")
    if not is_box:
        return str(int(label)), [values]
    x, y, width, height = values
    return str(int(label)), corners(x - width / 2, y - height / 2, width, height)
