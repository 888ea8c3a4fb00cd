"""One yard, labelled as each program exports it: a forklift in one corner and a pallet in the other."""

import json

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as rle

import labels
from tabcap import SetupError
from tabcap_training.data.labelled import Folder, read_folder
from tabcap_training.data.labels.notes import Notes
from tabcap_training.data.recipe import Recipe, make_set

YARD = labels.ground(0)[:80, :100]
NUMBERS = np.zeros((80, 100), np.uint16)
NUMBERS[10:40, 10:30], NUMBERS[60:72, 50:90] = 1, 2
NOUNS = ["forklift", "pallet"]
SQUARE = [10, 10, 30, 10, 30, 40, 10, 40]
FORKLIFT_RUNS = {"size": [80, 100], "counts": [810, *[30, 50] * 19, 30, 5640]}
YOLO = "0 0.2 0.3125 0.2 0.375\n1 0.7 0.825 0.4 0.15\n"
VOC = """<annotation><size><width>100</width><height>80</height><depth/></size>
<object><name>Forklift</name><bndbox><xmin>10</xmin><ymin>10</ymin><xmax>30.0</xmax><ymax>40</ymax></bndbox></object>
<object><name>pallet</name><bndbox><xmin>50</xmin><ymin>60</ymin><xmax>90</xmax><ymax>72</ymax></bndbox></object>
</annotation>"""
COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)
LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nForklift:128,0,0::\npallet:0,128,0::\n"


def coco(image=(), first=(), second=(), **lists):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "yard.png", "width": 100, "height": 80, **dict(image)}],
            "categories": [{"id": 1, "name": "Forklift"}, {"id": 2, "name": "pallet"}],
            "annotations": [
                {"id": 11, "image_id": 7, "category_id": 1, "segmentation": [SQUARE], **dict(first)},
                {"id": 12, "image_id": 7, "category_id": 2, "bbox": [50, 60, 40, 12], **dict(second)},
            ],
            **lists,
        }
    )


def plain(*arguments, **keywords):
    return {"images/yard.png": YARD, "instances.json": coco(*arguments, **keywords)}


def yolo(text=YOLO, names="forklift\npallet\n"):
    return {"images/yard.png": YARD, "labels/yard.txt": text, "classes.txt": names}


def paletted():
    image = Image.fromarray(NUMBERS.astype(np.uint8))
    image.putpalette(COLOURS.tobytes())
    return image


def read(folder, files, **classes):
    """The folder's images, with their objects read, and what was said of them."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content, "utf-8")
        elif isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            image = Image.fromarray(content) if isinstance(content, np.ndarray) else content
            image.save(folder / name, exif=image.getexif())
    images = read_folder(Folder(path=folder, classes=classes), notes := Notes())
    assert all(image.objects for image in images)
    return images, "\n".join(notes.lines())


EXPORTS = {
    "COCO": plain(),
    "sizes as floats and text": plain({"width": 100.0, "height": "80"}),
    "no sizes": plain({"width": None, "height": 0}),
    "VIA": plain(first={"image_id": "7", "category_id": "1", "segmentation": SQUARE}, second={"image_id": 7.0}),
    "points in pairs": plain(first={"segmentation": [np.reshape(SQUARE, (4, 2)).tolist()]}),
    "an unused category without a name": plain(
        categories=[{"id": "1", "name": "forklift"}, {"id": 2, "name": " Pallet"}, {"id": 3, "name": None}]
    ),
    "compressed runs": plain(
        first={"segmentation": {"size": [80, 100], "counts": rle.frPyObjects([SQUARE], 80, 100)[0]["counts"].decode()}}
    ),
    "CVAT, with a turned box": {
        "images/default/yard.png": YARD,
        "annotations/instances_default.json": coco(
            second={"segmentation": [], "bbox": [64, 46, 12, 40], "attributes": {"rotation": 90.0}}
        ),
    },
    "Label Studio": {"images/yard.png": YARD, "result.json": coco({"file_name": "..\\media\\upload\\3\\Yard.png"})},
    "Label Studio's local files": {
        "images/my yard.png": YARD,
        "result.json": coco({"file_name": "/data/local-files/?d=my%20yard.png"}),
    },
    "Roboflow": {"train/yard.png": YARD, "train/_annotations.coco.json": coco()},
    "YOLO": yolo(),
    "YOLO from Windows": yolo("\ufeff" + YOLO.replace(".", ",").replace("\n", "\r\n\r\n"), "\ufeffForklift\r\npallet"),
    "YOLO with confidences": yolo(YOLO.replace("\n", " 0.93\n")),
    "YOLO polygons": yolo("0 .1 .125 .3 .125 .3 .5 .1 .5\n1 .5 .75 .9 .75 .9 .9 .5 .9"),
    "Darknet": {"obj_train_data/yard.png": YARD, "obj_train_data/yard.txt": YOLO, "obj.names": "forklift\npallet"},
    "Ultralytics poses": {
        "images/train/yard.png": YARD,
        "labels/train/yard.txt": YOLO.replace("\n", " 0.5 0.5 2 0.6 0.6 2\n"),
        "data.yaml": "kpt_shape: [2, 3]\nnames:\n  0: forklift\n  1: pallet\n",
        "train.txt": "images/train/yard.png",
    },
    "VOC boxes": {"JPEGImages/yard.png": YARD, "Annotations/yard.xml": VOC},
    "VOC colours": {
        "JPEGImages/yard.png": YARD,
        "SegmentationClass/yard.png": COLOURS[NUMBERS],
        "labelmap.txt": LABELMAP,
    },
    "VOC's palette": {"images/yard.png": YARD, "masks/yard.png": paletted(), "labelmap.txt": LABELMAP},
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_objects(export, tmp_path):
    (image,), said = read(tmp_path, EXPORTS[export])
    assert (image.objects[1], said) == (NOUNS, "")
    np.testing.assert_array_equal(image.objects[0], NUMBERS)


@pytest.mark.parametrize(
    "files",
    [
        plain(categories=[{"id": 1, "name": "forklift"}, {"id": 2, "name": "Cafe\u0301\xa0table"}]),
        yolo(YOLO.encode("utf-16"), "forklift\r\nCafé  table".encode("cp1252")),
        {"yard.png": YARD, "yard.xml": VOC.replace("pallet", "cafe\u0301\n  table")},
        EXPORTS["VOC colours"] | {"labelmap.txt": LABELMAP.replace("pallet", "café\xa0table").encode("utf-16")},
    ],
)
def test_a_class_is_found_by_its_name_however_that_was_stored(files, tmp_path):
    (image,), _ = read(tmp_path, files, **{"café table": "table"})
    np.testing.assert_array_equal(image.objects[0], NUMBERS == 2)


@pytest.mark.parametrize(
    ("files", "note"),
    [
        (
            plain(first={"segmentation": FORKLIFT_RUNS, "iscrowd": 1, "attributes": {"occluded": False}}),
            "took 1 annotation with iscrowd 1 for one object",
        ),
        (
            plain(
                first={"segmentation": [], "bbox": [0.1, 0.125, 0.2, 0.375]}, second={"bbox": [0.5, 0.75, 0.4, 0.15]}
            ),
            "read 2 labels as fractions",
        ),
        (plain() | {"images/shed.png": YARD}, "left out 1 image that the COCO file does not list: shed.png"),
        (yolo() | {"labels/shed.txt": YOLO}, "left out 1 label file with no image of that name: shed.txt"),
    ],
)
def test_what_had_to_be_assumed_is_said(files, note, tmp_path):
    (image,), said = read(tmp_path, files)
    assert note in said
    np.testing.assert_array_equal(image.objects[0], NUMBERS)


MASKED = {"images/yard.png": YARD, "masks/yard.png": COLOURS[NUMBERS]}


@pytest.mark.parametrize(
    ("files", "classes", "note"),
    [
        (plain(second={"iscrowd": 1}), {}, "1 annotation whose iscrowd marks a crowd, not one object: annotation 12"),
        (plain(second={"image_id": 8}), {}, '1 annotation whose image_id is not in "images": annotation 12'),
        (plain(second={"bbox": []}), {}, "1 annotation with neither a bbox nor a polygon"),
        (plain(second={"bbox": [200, 0, 9, 9]}), {}, "1 label with no area, outside the image or under"),
        (plain(), {"forklift": "forklift"}, "1 label to which --class gives no noun: pallet (1)"),
        (plain(second={"category_id": None}), {"forklift": "forklift"}, "annotation 12 has no category"),
        (yolo(), {"0": "forklift"}, "1 label to which --class gives no noun: pallet (1)"),
        (
            MASKED | {"masks/yard.png": NUMBERS},
            {"1": "forklift"},
            "the value 2, to which --class gives no noun, in 1 mask",
        ),
        (MASKED, {"128,0,0": "forklift"}, "left out the value 128"),
        (MASKED | {"labelmap.txt": LABELMAP}, {"forklift": "forklift"}, '"pallet"'),
    ],
)
def test_a_label_that_is_left_out_is_counted_with_its_reason(files, classes, note, tmp_path):
    (image,), said = read(tmp_path, files, **classes)
    assert note in said and image.objects[1][0] == "forklift"
    np.testing.assert_array_equal(image.objects[0], NUMBERS == 1)


@pytest.mark.parametrize(
    ("files", "note"),
    [
        (plain(), 'merged 2 classes into "load", as --class asks: forklift, pallet'),
        (MASKED, 'merged 2 colours into "load"'),
    ],
)
def test_classes_that_become_one_are_named(files, note, tmp_path):
    (image,), said = read(tmp_path, files, **{"*": "load"})
    assert note in said and image.objects[1] == ["load", "load"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (plain(second={"bbox": [1, 2, "wide", 4]}), r'annotation 12: bbox\[2\]: .*number.*, not "wide"'),
        (plain(second={"bbox": [1, 2, 3, 1e9]}), r"annotation 12: bbox\[3\]: .*less than"),
        (plain(first={"image_id": None, "id": None}), "annotation number 1 in the file: image_id: is missing"),
        (plain(first={"segmentation": [SQUARE[:7]]}), "annotation 11: segmentation has a polygon of 7 numbers"),
        (plain(first={"segmentation": FORKLIFT_RUNS | {"counts": [5]}}), "annotation 11: segmentation.*add up to 5,"),
        (plain(first={"segmentation": FORKLIFT_RUNS | {"size": [100, 80]}}), "annotation 11: segmentation.size"),
        (plain(second={"category_id": None}), "annotation 12 has no category"),
        (plain(categories=[]), "annotation 11 has category 1, which is not in the list of categories"),
        (plain(categories=[{"id": 1, "name": "a"}, {"id": "1", "name": "b"}]), 'category 1: id is also that of "a"'),
        (plain({"file_name": "shed.png"}), 'image 7: file_name "shed.png" is nowhere under'),
        (plain({"width": 60_000, "height": 60_000}), "image 7: .*128 megapixels"),
        ({"a/1/yard.png": YARD, "a/2/yard.png": YARD, "result.json": coco()}, "could be .*1/yard.png or .*2/yard.png"),
        (plain() | {"instances.json": "[]"}, "not a COCO instances file"),
        (yolo("0 20 25 20 30"), "yard.txt, line 1: .*not a fraction"),
        (yolo(YOLO + "pallet 0.1 0.1 0.1 0.1"), "yard.txt, line 3: .*not numbers"),
        (yolo() | {"data.yaml": "names:\n  0: forklift\n  1:"}, "yard.txt line 2 has class 1, which no classes.txt"),
        (yolo(names="forklift"), "yard.txt line 2 has class 1, which no classes.txt"),
        ({"yard.png": YARD, "yard.xml": VOC.replace("<xmin>50</xmin>", "")}, "yard.xml: object 2: bndbox: xmin"),
        ({"yard.png": YARD, "annotations.xml": "<annotations/>"}, "COCO, YOLO, Pascal VOC.*export as COCO"),
        (MASKED | {"images/yard.jpg": YARD}, "have one name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_by_its_label_and_field(files, message, tmp_path):
    with pytest.raises(SetupError, match=message):
        read(tmp_path, files)


def test_two_colours_of_one_value_are_not_taught_as_one_though_they_never_meet(tmp_path):
    files = {"images/a.png": YARD, "images/b.png": YARD}
    files |= {"masks/a.png": COLOURS[NUMBERS % 2], "masks/b.png": COLOURS[NUMBERS & 2]}
    with pytest.raises(SetupError, match=r"2 colours share the value 128.*128,0,0 and 0,128,0"):
        read(tmp_path, files, **{"128": "forklift"})


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 120) | st.floats() | st.text("01a.", max_size=3),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.sampled_from(["size", "counts", "rotation"]), inner),
    max_leaves=12,
)
FIELDS = st.sampled_from(["id", "image_id", "category_id", "bbox", "segmentation", "iscrowd", "attributes"])


@given(st.dictionaries(FIELDS, JUNK, max_size=2))
def test_any_annotation_is_drawn_noted_or_refused_by_name(tmp_path_factory, fields):
    try:
        (image,), said = read(tmp_path_factory.mktemp("junk"), plain(second=fields))
    except SetupError as error:
        assert "annotation" in error.message
    else:
        assert image.objects[0].max() == 2 or "left out 1" in said


def tagged(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return image


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("files", [plain(), MASKED | {"labelmap.txt": LABELMAP}], ids=["COCO", "masks"])
def test_labels_on_the_stored_pixels_are_turned_with_the_photograph(files, orientation, tmp_path):
    (image,), said = read(tmp_path, files | {"images/yard.png": tagged(YARD, orientation)})
    assert "turned the labels of 1 image by the EXIF orientation" in said
    np.testing.assert_array_equal(image.objects[0], ImageOps.exif_transpose(tagged(NUMBERS, orientation)))


@pytest.mark.parametrize(
    ("files", "orientation", "unsure"), [(plain(), 6, False), (plain(), 3, True), (yolo(), 6, True)]
)
def test_labels_on_the_upright_photograph_stay_with_a_warning_if_that_cannot_be_told(
    files, orientation, unsure, tmp_path
):
    stored = np.rot90(YARD, {6: 1, 3: 2}[orientation])
    (image,), said = read(tmp_path, files | {"images/yard.png": tagged(stored, orientation)})
    assert ("EXIF orientation" in said) == unsure
    np.testing.assert_array_equal(image.objects[0], NUMBERS)


@pytest.mark.parametrize("places", [("A/0.tif", "B/0.tif"), ("images/0.tif", "images/1.tif")])
def test_deep_images_that_are_compared_share_a_stretch(places, tmp_path):
    cold = 3500 + 3 * YARD[..., 0].astype(np.uint16)
    for place, counts in zip(places, (cold, cold + 700 * (NUMBERS == 1).astype(np.uint16)), strict=True):
        (tmp_path / place).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / place, counts)
    images, _ = read(tmp_path, {f"masks/{place[-5]}.png": NUMBERS for place in places})
    before, after = images[0].pixels, images[0].later if len(images) == 1 else images[1].pixels
    np.testing.assert_array_equal((before != after).any(axis=2), NUMBERS == 1)
    assert np.ptp(after) > 250


def test_making_a_set_says_why_no_object_is_left(tmp_path, capsys):
    read(tmp_path, plain(first={"iscrowd": 1}, second={"iscrowd": 1}))
    recipe = Recipe(folders={"f": {"path": tmp_path}}, sources=[{"kind": "objects", "folders": ["f"], "scenes": 1}])
    with pytest.raises(SetupError, match="no object"):
        make_set(recipe, tmp_path / "out")
    assert "left out 2 annotations whose iscrowd" in capsys.readouterr().err
