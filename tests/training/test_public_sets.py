import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

import needs
from tabcap.errors import SetupError
from tabcap_training.data.pairs import read_pairs
from tabcap_training.data.public import READERS, convert


def lay_out(root, documents, images=(), size=(480, 320)):
    for name in (*documents, *images):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, document in documents.items():
        (root / name).write_text(json.dumps(document))
    for name in images:
        Image.new("RGB", size).save(root / name)


def converted(name, root, **options):
    convert(name, root, root / "out", **options)
    return {pair.id: pair for pair in read_pairs(root / "out")}


def test_spot_the_diff_joins_a_records_sentences_and_gathers_the_records_of_an_id(tmp_path):
    shutil.copytree(needs.shared("data/annotations/spot-the-diff"), tmp_path / "annotations")
    lay_out(tmp_path, {}, [f"resized_images/{id}{end}.png" for id in (256, 187) for end in ("", "_2")], (8, 8))
    entries = list(READERS["spot-the-diff"](tmp_path))
    records = json.loads((tmp_path / "annotations/test.json").read_bytes())
    assert sum(len(entry.captions) for entry in entries if entry.split == "test") == sum(
        any(map(str.strip, record["sentences"])) for record in records
    )
    assert len({entry.id for entry in entries}) == len(entries)

    pairs = converted("spot-the-diff", tmp_path, skip_missing=True)
    assert pairs["256"].captions[0] == (
        "person with umbrella is gone. person with red coat is moved. car up at top to left is now missing."
    )
    assert pairs["256"].changed and pairs["256"].after.endswith("256_2.png")
    assert not pairs["187"].changed  # "i see no differences between the two images"
    single = next(entry for entry in READERS["spot-the-diff-single"](tmp_path) if entry.id == "256")
    assert single.captions[:2] == ("person with umbrella is gone", "person with red coat is moved")


def test_clevr_change_has_the_published_79606_pairs_and_turns_boxes_into_corners(tmp_path):
    shutil.copytree(needs.shared("data/annotations/clevr-change"), root := tmp_path / "set")
    root.chmod(0o755)
    names = [f"CLEVR_default_{number:06d}.png" for number in range(40000)]
    documents = {
        "change_captions.json": dict.fromkeys(names, ("changed",)),
        "no_change_captions.json": dict.fromkeys(names, ("same",)),
        "change_captions_with_bbox.json": {"16000": {"bbox_before": [], "bbox_after": [450, 20, 60, 40]}},
    }
    lay_out(root, documents)
    entries = {entry.id: entry for entry in READERS["clevr-change"](root)}
    assert Counter(entry.split for entry in entries.values()) == {"train": 67660, "val": 3976, "test": 7970}
    (change,) = entries["016000"].pair("", (480, 320), (480, 320)).changes
    assert (change.event, change.before, change.after.box) == ("appeared", None, (450, 20, 480, 60))
    assert entries["016000"].after == root / "sc_images/CLEVR_semantic_016000.png"
    assert entries["016000_n"].after == root / "nsc_images/CLEVR_nonsemantic_016000.png"
    assert (entries["016000_n"].changes, entries["016000_n"].captions) == ((), ("same",))


def test_levir_cc_keeps_five_references_and_the_change_flag(tmp_path):
    sample = needs.shared("data/annotations/levir-cc")
    (tmp_path / "images").symlink_to(sample / "images")
    captions = json.loads((sample / "captions.json").read_bytes())["test_000001"]
    sentences = [{"raw": f" {caption} .", "tokens": caption.split()} for caption in captions]
    records = [
        {
            "filepath": "train",
            "filename": f"train_{n:06d}.png",
            "split": "train",
            "changeflag": f,
            "sentences": sentences,
        }
        for n, f in ((16, 0), (51, 1), (52, 1))
    ]
    lay_out(tmp_path, {"LevirCCcaptions.json": {"images": records}})
    with pytest.raises(SetupError, match=r"train_000052.*does not exist.*--skip-missing"):
        converted("levir-cc", tmp_path)
    pairs = converted("levir-cc", tmp_path, skip_missing=True)
    assert [(p.changed, p.size, p.captions) for p in pairs.values()] == [
        (changed, (256, 256), tuple(captions)) for changed in (False, True)
    ]


def test_open_images_reverses_an_add_and_scales_boxes_to_the_after_image(tmp_path):
    removal = {
        "label": "Palm tree",
        "path_bef": "/elsewhere/images_and_masks/a.png",
        "path_aft": "/elsewhere/inpainted/a.png",
        "crop_path_bef": "images_and_masks/a_crop.png",
        "crop_path_aft": "inpainted/a_crop.png",
        "bbox_original": [20, 20, 60, 40],
        "bbox_crop_bef": [10, 10, 30, 20],
        "bbox_crop_aft": [10, 10, 30, 20],
    }
    documents = {
        "metadata.json": {"1": removal, "4": removal},
        "splits.json": {"test": ["1", "4"]},
        "test_type_mapping.json": {"1": "drop", "4": "add"},
    }
    lay_out(tmp_path, documents, ["images_and_masks/a.png", "inpainted/a.png"], (200, 100))
    lay_out(tmp_path, {}, ["images_and_masks/a_crop.png", "inpainted/a_crop.png"], (100, 50))
    pairs = converted("openimages-i", tmp_path)
    assert "inpainted" in pairs["1"].after and "the palm tree is gone" in pairs["1"].captions
    assert "inpainted" in pairs["4"].before and "the palm tree has appeared" in pairs["4"].captions
    for pair in (pairs["1"], pairs["4"]):
        assert ("crop" in pair.before) != ("crop" in pair.after)
        assert pair.changes[0].before == pair.changes[0].after
    assert pairs["1_n"].before == pairs["1_n"].after and not pairs["1_n"].changed


def test_clevr_multi_change_gives_a_pair_for_each_sentence_of_a_scene_in_five_wordings(tmp_path):
    said = ["A small red metal cube shows up.", "A large blue metal cube replaced the small gray rubber sphere."]
    names = [f"CLEVR_new_000005{end}" for end in ("", "_change0_add", "_change1_add_replace")]
    record = {"image_id": "CLEVR_new_000005.png", "change_captions": said}
    lay_out(tmp_path, {"change_caption.json": [record]}, [f"images/{name}.png" for name in names])
    one, two = converted("clevr-multi-change", tmp_path).values()
    assert [Path(path).stem for path in (one.before, one.after, two.after)] == names and two.before == one.before
    assert [(change.event, change.object) for change in two.changes] == [
        ("appeared", "small red metal cube"),
        ("replaced", "small gray rubber sphere"),
    ]
    assert len(set(one.captions)) == 5 and "someone added a small red metal cube." in one.captions
    assert any("the small gray rubber sphere was replaced by a large blue metal cube." in text for text in two.captions)

    lay_out(tmp_path, {"change_caption.json": [record | {"change_captions": ["A cube melted."]}]})
    with pytest.raises(SetupError, match=r'000005\.png: "A cube melted\." fits none'):
        converted("clevr-multi-change", tmp_path)


@pytest.mark.parametrize("name", READERS)
def test_a_folder_of_another_layout_is_told_which_file_it_lacks(name, tmp_path):
    with pytest.raises(SetupError, match=r"\.json does not exist"):
        converted(name, tmp_path)


def test_a_record_of_another_shape_names_the_key(tmp_path):
    lay_out(tmp_path, {"annotations/val.json": [{"img_id": 1, "sentences": ["a"]}, {"img_id": 2}]})
    with pytest.raises(SetupError, match=r"val\.json .* at 1\.sentences"):
        converted("spot-the-diff", tmp_path)
