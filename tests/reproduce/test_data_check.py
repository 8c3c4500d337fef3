import gzip
import shutil

import pytest

from tests.support import official
from towers import InputError
from towers.reproduce.baseline import Baseline
from towers.reproduce.data_check import check_data


def check(recipe, root, **flags):
    flags["data_root"] = str(root)
    return check_data(Baseline.named(recipe), flags, flags.keys())


def refusal(recipe, root, **flags):
    with pytest.raises(InputError) as caught:
        check(recipe, root, **flags)
    return str(caught.value)


@pytest.mark.parametrize("from_above", [False, True])
@pytest.mark.parametrize(
    ("recipe", "layout", "write", "folder", "training"),
    [
        ("faster_rcnn_r50_fpn_coco", "coco2017", official.write_coco, "coco", 3),
        ("ssd300_vgg16_voc", "voc0712", official.write_voc, "VOCdevkit", 6),
        ("fots_r50_icdar2015", "icdar2015", official.write_icdar, "icdar2015", 3),
        ("bidaf_squad", "squad1.1", official.write_squad, "squad", 3),
        ("resnet20_cifar10", "cifar10", official.write_cifar, "cifar-10-batches-bin", 15),
        ("faster_rcnn_surveillance", "actev", official.write_actev, "actev", 3),
    ],
)
def test_a_whole_set_passes(
    recipe, layout, write, folder, training, from_above, tmp_path, monkeypatch
):
    official.shrink(monkeypatch, layout, training)
    root = write(tmp_path / "données [1]" / folder)
    (root / "vgg_16.ckpt").touch()
    data = check(recipe, root.parent if from_above else root)
    assert (data.gaps, data.training.examples, data.held_out.examples) == ([], training, 3)


def test_everything_that_is_absent_is_named_at_once_with_its_download(tmp_path):
    said = refusal("ssd640_r50_coco", tmp_path / "nowhere", partial_data=True)
    assert said.splitlines()[:4] == [
        f"{tmp_path}/nowhere is not a folder. It should hold COCO 2017.",
        "  Missing: annotations/instances_train2017.json, annotations/instances_val2017.json. "
        "Source: http://images.cocodataset.org/annotations/annotations_trainval2017.zip",
        "  Missing: train2017. Source: http://images.cocodataset.org/zips/train2017.zip",
        "  Missing: val2017. Source: http://images.cocodataset.org/zips/val2017.zip",
    ]
    assert "--partial_data" not in said


def test_a_slice_in_the_right_layout_is_not_the_data_set(tmp_path):
    said = refusal("ssd640_r50_coco", official.write_coco(tmp_path))
    assert "train2017 split has 3 usable examples, and the official one has 118,287." in said
    assert "val2017 split has 3 usable examples, and the official one has 5,000." in said
    assert "--partial_data" in said
    assert len(check("ssd640_r50_coco", tmp_path, partial_data=True).gaps) == 2


def test_lost_images_are_counted_by_kind(tmp_path, monkeypatch):
    official.shrink(monkeypatch, "coco2017")
    official.write_coco(tmp_path)
    (tmp_path / "train2017" / "b.jpg").unlink()
    (tmp_path / "train2017" / "c.jpg").write_bytes(b"")
    said = refusal("ssd640_r50_coco", tmp_path)
    assert "Lost: missing image (1), empty image file (1); the first is " in said
    assert "b.jpg" in said
    assert "val2017 split" not in said


def test_a_set_of_no_official_size_is_short_when_a_listed_frame_is(tmp_path):
    official.write_actev(tmp_path)
    assert check("faster_rcnn_surveillance", tmp_path).gaps == []
    next(tmp_path.glob("v1-validate_0*/*.npz")).unlink()
    assert "Lost: missing label file (1)" in refusal("faster_rcnn_surveillance", tmp_path)


def test_one_year_of_voc_is_partial_data(tmp_path):
    shutil.rmtree(official.write_voc(tmp_path) / "VOC2012")
    said = refusal("ssd300_vgg16_voc", tmp_path)
    assert "VOCtrainval_11-May-2012.tar" in said
    assert "Missing: vgg_16.ckpt, for --pretrained_model_path" in said
    assert check("ssd300_vgg16_voc", tmp_path, partial_data=True).training.examples == 3


def test_a_needed_file_is_found_beside_the_data_unless_it_is_given(tmp_path, monkeypatch):
    official.shrink(monkeypatch, "icdar2015")
    lexicon = official.write_icdar(tmp_path) / "vocabularies" / "GenericVocabulary.txt"
    assert check("fots_r50_icdar2015", tmp_path).flags["lexicon"] == str(lexicon)
    assert "lexicon" not in check("fots_r50_icdar2015", tmp_path, lexicon="mine.txt").flags
    lexicon.unlink()
    assert "Missing: GenericVocabulary.txt" in refusal("fots_r50_icdar2015", tmp_path)
    assert check("east_r50_icdar2015", tmp_path).gaps == []
    stored = {"data_root": str(tmp_path), "lexicon": "/elsewhere/GenericVocabulary.txt"}
    assert check_data(Baseline.named("fots_r50_icdar2015"), stored, ["data_root"]).gaps == []


def test_other_data_stands_in_only_on_request(tmp_path, shapes, monkeypatch):
    official.shrink(monkeypatch, "coco2017")
    official.write_coco(tmp_path)
    assert "add --partial_data" in refusal("ssd640_r50_coco", tmp_path, train_data=str(shapes))
    data = check("ssd640_r50_coco", tmp_path, train_data=str(shapes), partial_data=True)
    assert data.gaps == [f"{shapes} stands in for the train2017 split."]
    assert (data.flags["train_data"], data.training.examples) == (str(shapes), 12)


@pytest.mark.parametrize(
    ("recipe", "folder", "sizes"),
    [("ssd640_r50_coco", "coco_slice", (50, 50)), ("bidaf_squad", "squad", (11_877, 1_190))],
)
def test_real_slices(recipe, folder, sizes, real_data):
    data = check(recipe, real_data / folder, partial_data=True)
    assert (data.training.examples, data.held_out.examples) == sizes


def test_a_gzipped_copy_of_squad_is_read_and_declared(tmp_path, monkeypatch):
    official.shrink(monkeypatch, "squad1.1")
    root = official.write_squad(tmp_path / "squad")
    plain, packed = root / "train-v1.1.json", root / "train-v1.1.json.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert check("bidaf_squad", root).gaps == []

    plain.unlink()
    assert "add --partial_data" in refusal("bidaf_squad", root)
    data = check("bidaf_squad", root, partial_data=True)
    assert (data.flags["train_data"], data.training.examples) == (str(packed), official.SIZE)
    (gap,) = data.gaps
    assert gap.startswith(f"{packed} is not the published file")
    assert "offsets may have been recovered" in gap
