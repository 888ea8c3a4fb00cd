"""Pascal VOC's boxes: an XML file for each image, under the image's name."""

from pathlib import Path
from xml.etree import ElementTree

from pydantic import BaseModel, Field, ValidationError

from tabcap.errors import SetupError, explain
from tabcap.images import MAX_PIXELS, MAX_SIDE
from tabcap_training.data.labels.instances import Coordinate, Drawing, Instance, corners
from tabcap_training.data.labels.listing import IMAGE_SUFFIXES, by_stem, class_name, of_type
from tabcap_training.data.labels.notes import Notes


class _Size(BaseModel):
    width: float = Field(0, ge=0, le=MAX_SIDE)
    height: float = Field(0, ge=0, le=MAX_SIDE)


class _Box(BaseModel, allow_inf_nan=False):
    xmin: Coordinate
    ymin: Coordinate
    xmax: Coordinate
    ymax: Coordinate
    rotation: float = 0
    """CVAT's."""


def read_voc(folder: Path, files: list[Path], notes: Notes) -> list[Drawing]:
    roots = {path: _parse(path) for path in of_type(files, {".xml"})}
    labels = by_stem(path for path, root in roots.items() if root.tag == "annotation")
    if not labels:
        return []
    images = by_stem(of_type(files, IMAGE_SUFFIXES))
    drawings = []
    for stem, path in labels.items():
        if stem in images:
            drawings.append(_drawing(roots[path], path, images.pop(stem)))
        else:
            notes.add("left out {} with no image of that name", "label file", path.name)
    for image in images.values():
        notes.add("left out {} without an XML file", "image", image.name)
    return drawings


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(path.read_bytes())
    except ElementTree.ParseError as error:
        raise SetupError(f"{path} is damaged or is not XML: {error}") from error


def _drawing(root: ElementTree.Element, path: Path, image: Path) -> Drawing:
    instances, where = [], "size"
    try:
        size = _Size.model_validate({field.tag: field.text or 0 for field in root.iterfind("size/*")})
        for number, element in enumerate(root.iterfind("object"), 1):
            where = f"object {number}: bndbox"
            fields = {field.tag: field.text for field in element.iterfind("bndbox/*")}
            rotation = element.findtext("attributes/attribute[name='rotation']/value") or 0
            box = _Box.model_validate(fields | {"rotation": rotation})
            shape = corners(box.xmin, box.ymin, box.xmax - box.xmin, box.ymax - box.ymin, box.rotation)
            name = class_name(element.findtext("name", ""))
            instances.append(
                Instance(f"{path.name} object {number}", (name,), shape, False, "" if name else "has no name")
            )
    except ValidationError as error:
        raise SetupError(f"{path}: {where}: {explain(error)}") from error
    if size.width * size.height > MAX_PIXELS:
        raise SetupError(f"{path}: size is over the limit of {MAX_PIXELS // 10**6} megapixels")
    known = min(size.width, size.height) >= 1
    return Drawing(image, instances, (round(size.width), round(size.height)) if known else None)
