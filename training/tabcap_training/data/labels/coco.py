"""COCO instances as CVAT, Label Studio, VIA and Roboflow write them: lenient in form, and strict in meaning."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, ValidationError, model_validator

from tabcap.errors import SetupError
from tabcap.files import natural_key
from tabcap.images import MAX_PIXELS, MAX_SIDE
from tabcap_training.data.labels.instances import Coordinate, Drawing, Instance, corners
from tabcap_training.data.labels.listing import IMAGE_SUFFIXES, class_name, of_type
from tabcap_training.data.labels.notes import Notes, counted

_ROUNDED_FRACTION = 1.01


def _as_text(value: Any) -> Any:
    """So that 1, 1.0 and "1" are one id."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value).strip() if isinstance(value, int | float | str) else value


def _as_polygons(value: Any) -> Any:
    """A list of flat polygons, from one polygon alone or from points in pairs."""

    def flat(polygon: Any) -> Any:
        paired = isinstance(polygon, list) and all(isinstance(point, list) and len(point) == 2 for point in polygon)
        return [number for point in polygon for number in point] if paired else polygon

    value = flat(value)
    if not isinstance(value, list):
        return value
    return [flat(polygon) for polygon in value] if any(isinstance(part, list) for part in value) else [value]


_Text = Annotated[str, BeforeValidator(_as_text)]
_Side = Annotated[float, Field(ge=0, le=MAX_SIDE)]


class _Lenient(BaseModel, allow_inf_nan=False):
    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v not in (None, "", [], {})} if isinstance(fields, dict) else fields


class _Image(_Lenient):
    id: _Text
    file_name: _Text
    width: _Side = 0
    height: _Side = 0

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if self.width * self.height > MAX_PIXELS:
            raise ValueError(f"width × height is over the limit of {MAX_PIXELS // 10**6} megapixels")
        return self

    @property
    def size(self) -> tuple[int, int] | None:
        return (round(self.width), round(self.height)) if min(self.width, self.height) >= 1 else None


class _Category(_Lenient):
    id: _Text
    name: _Text = ""


class _RunLengths(_Lenient):
    size: tuple[NonNegativeInt, NonNegativeInt]
    counts: list[NonNegativeInt] | str

    @model_validator(mode="after")
    def _fills_its_size(self) -> Self:
        if isinstance(self.counts, list) and sum(self.counts) != self.size[0] * self.size[1]:
            raise ValueError(f"counts add up to {sum(self.counts)}, not to the {self.size[0] * self.size[1]} of size")
        return self


class _Attributes(_Lenient):
    """CVAT's."""

    rotation: float = 0


class _Annotation(_Lenient):
    id: _Text = ""
    image_id: _Text
    category_id: _Text = ""
    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate] | None = None
    polygons: Annotated[list[list[Coordinate]], BeforeValidator(_as_polygons)] = Field([], alias="segmentation")
    runs: _RunLengths | None = Field(None, alias="segmentation (run lengths)")
    iscrowd: bool = False
    attributes: _Attributes | None = None

    @model_validator(mode="before")
    @classmethod
    def _part_shapes(cls, fields: Any) -> Any:
        """A union of the two would report every fault twice."""
        if isinstance(fields, dict) and isinstance(runs := fields.get("segmentation"), dict):
            return fields | {"segmentation": [], "segmentation (run lengths)": runs or None}
        return fields

    @model_validator(mode="after")
    def _has_whole_points(self) -> Self:
        if odd := [len(polygon) for polygon in self.polygons if len(polygon) % 2]:
            raise ValueError(f"segmentation has a polygon of {odd[0]} numbers, which are not pairs of x and y")
        return self


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] | None = None


def read_coco(folder: Path, files: list[Path], notes: Notes) -> list[Drawing]:
    """From `instances*.json`, or failing that from every JSON file that has COCO's lists."""
    candidates = of_type(files, {".json"})
    named = [path for path in candidates if path.name.lower().startswith("instances")]
    named = [path for path in named if path.parent == folder and path.stem.lower() == "instances"] or named
    found = {path: _load(path) for path in named or candidates if named or _may_be_coco(path)}
    images = _Images(folder, of_type(files, IMAGE_SUFFIXES))
    drawings = []
    for path, content in found.items():
        prefix = f"{path.relative_to(folder)} " if len(found) > 1 else ""
        drawings += _drawings(_validate(content, path), path, prefix, images, notes)
    if found:
        for unlisted in sorted(set(images.files) - {drawing.path for drawing in drawings}):
            notes.add("left out {} that the COCO file does not list", "image", unlisted.name)
    return drawings


def _may_be_coco(path: Path) -> bool:
    return b'"file_name"' in path.read_bytes().replace(b"\0", b"")  # also in UTF-16


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise SetupError(f"{path} is damaged or is not JSON: {error}") from error


def _validate(content: Any, path: Path) -> _Coco:
    try:
        return _Coco.model_validate(content)
    except ValidationError as error:
        first, *others = error.errors()
    cause = first["msg"].removeprefix("Value error, ").replace("Field required", "is missing")
    if len(first["loc"]) < 2:
        raise SetupError(f'{path} is not a COCO instances file, which has the lists "images" and "annotations"')
    part, index, *keys = first["loc"]
    entry, kind = content[part][index], {"categories": "category"}.get(str(part), str(part)[:-1])
    if first["type"] == "model_type":
        cause = "Input should be an object"
    if keys and first["type"] != "missing":
        cause += f", not {json.dumps(first['input'])[:60]}"
    field = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    where = _origin(kind, entry.get("id") if isinstance(entry, dict) else None, int(index))
    more = f" (and {counted(len(others), 'other fault')})" if others else ""
    raise SetupError(f"{path}: {': '.join(filter(None, (where, field, cause)))}{more}")


def _origin(kind: str, id: object, index: int) -> str:
    return f"{kind} number {index + 1} in the file" if id in (None, "") else f"{kind} {id}"


def _drawings(coco: _Coco, path: Path, prefix: str, images: "_Images", notes: Notes) -> list[Drawing]:
    names: dict[str, str] = {}
    for category in coco.categories or ():
        if names.setdefault(category.id, name := class_name(category.name)) != name:
            raise SetupError(f'{path}: category {category.id}: id is also that of "{names[category.id]}"')
    instances: dict[str, list[Instance]] = {}
    for image in coco.images:
        if image.id in instances:
            raise SetupError(f"{path}: image {image.id}: id is given to two images, one of them {image.file_name}")
        instances[image.id] = []
    seen = set()
    for index, annotation in enumerate(coco.annotations):
        origin = _origin("annotation", annotation.id, index)
        origin = prefix + (f"{origin} (number {index + 1} in the file)" if origin in seen else origin)
        seen.add(origin.removeprefix(prefix))
        if annotation.image_id not in instances:
            notes.add('left out {} whose image_id is not in "images"', "annotation", origin)
        elif instance := _instance(annotation, origin, names, notes):
            instances[annotation.image_id].append(instance)
    shapes = [instance.shape for found in instances.values() for instance in found]
    if all(isinstance(shape, list) and max(map(max, shape)) <= _ROUNDED_FRACTION for shape in shapes):
        for found in instances.values():
            found[:] = (replace(instance, in_fractions=True) for instance in found)
            for instance in found:
                notes.add("read {} as fractions of the image, since no coordinate is over 1", "label", instance.origin)
    listed = sorted(coco.images, key=lambda image: natural_key(image.file_name))
    paths = [images.find(image, path) for image in listed]
    if missing := [image for image, found in zip(listed, paths, strict=True) if found is None]:
        raise SetupError(
            f'{path}: image {missing[0].id}: file_name "{missing[0].file_name}" is nowhere under {images.folder} '
            f"({len(missing)} of {counted(len(listed), 'image')} missing)"
        )
    return [Drawing(at, instances[image.id], image.size) for image, at in zip(listed, paths, strict=True) if at]


def _instance(annotation: _Annotation, origin: str, names: dict[str, str], notes: Notes) -> Instance | None:
    if annotation.iscrowd and annotation.attributes is None:
        notes.add("left out {} whose iscrowd marks a crowd, not one object", "annotation", origin)
        return None
    if annotation.iscrowd:
        notes.add("took {} with iscrowd 1 for one object each, since CVAT marks every mask so", "annotation", origin)
    shape: list[list[float]] | dict[str, Any] = [polygon for polygon in annotation.polygons if len(polygon) >= 6]
    if annotation.runs:
        shape = annotation.runs.model_dump(mode="json")
    elif not shape and annotation.bbox:
        shape = corners(*annotation.bbox, annotation.attributes.rotation if annotation.attributes else 0)
    elif not shape:
        notes.add("left out {} with neither a bbox nor a polygon of three points", "annotation", origin)
        return None
    key = annotation.category_id
    if names.get(key):
        return Instance(origin, (names[key],), shape)
    if not key:
        nameless = "has no category in category_id"
    else:
        nameless = f"has category {key}, which " + (
            "has no name" if key in names else "is not in the list of categories"
        )
    return Instance(origin, (key,), shape, nameless=nameless)


class _Images:
    """A `file_name` may say where the labelling program kept the image. The file whose path ends most alike is it."""

    def __init__(self, folder: Path, files: list[Path]) -> None:
        self.folder, self.files = folder, files
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in files:
            parts = [part.casefold() for part in path.relative_to(folder).parts]
            for start in range(len(parts)):
                self._by_ending[tuple(parts[start:])].append(path)

    def find(self, image: _Image, listing: Path) -> Path | None:
        subset = listing.stem.removeprefix("instances_")
        for base in (self.folder / "images", self.folder / "images" / subset, listing.parent):
            if (base / image.file_name).is_file():
                return base / image.file_name
        for name in (image.file_name, unquote(image.file_name)):
            parts = re.split(r"[/\\]|\?d=", name.casefold())  # Label Studio serves local files as ?d=PATH
            for start in range(len(parts)):
                if len(alike := self._by_ending.get(tuple(parts[start:]), [])) > 1:
                    raise SetupError(
                        f'{listing}: image {image.id}: file_name "{image.file_name}" could be {alike[0]} or {alike[1]}'
                    )
                if alike:
                    return alike[0]
        return None
