import json

import pytest

from tests.support import box_formats as fmt
from towers.config.splits import choose_split
from towers.data import formats
from towers.data.formats import read_any, read_detection, read_detection_inputs
from towers.data.splits import find_splits
from towers.errors import InputError

QUESTION = {"id": "1", "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}]}
SQUAD = json.dumps({"data": [{"paragraphs": [{"context": "Ann ran.", "qas": [QUESTION]}]}]})


@pytest.mark.parametrize(
    ("write", "name"),
    list(
        zip(
            fmt.WRITERS,
            ["coco", "voc", "csv", "npz", "tfrecord", "tfrecord", "yolo", "labelme", "cvat"],
            strict=True,
        )
    ),
)
def test_a_file_or_the_folder_that_holds_it(tmp_path, write, name):
    assert read_any(write(tmp_path, fmt.pets())).format == read_any(tmp_path).format == name


@pytest.mark.parametrize(
    ("file", "text", "given", "message"),
    [
        ("a.json", '[{"image": "a.jpg", "annotations": [{"coordinates": {}}]}]', ".", "CreateML"),
        ("a.txt", "0 0.1 0.1 0.5 0.2 0.4 0.6 0.0 0.5\n", ".", "rotated YOLO.*--label_format=yolo"),
        ("a.txt", "0 0.5 0.5 0.2 0.2 45\n", ".", "rotated YOLO.*no score.*=yolo"),
        ("a.xml", "<annotations><track/></annotations>", ".", "CVAT's XML for video"),
        ("a.json", "[]", "a.json", "a list, as results are"),
        ("a.txt", "a\nb\n", "a.txt", r"lists 2 names.*no \.xml or \.npz"),
        ("a.md", "hello", ".", r"no labels.*3 \.jpg, 1 \.md"),
        ("a.md", "hello", "a.jpg", "an image, not labels"),
        ("a.md", "hello", "absent.json", "does not exist"),
        ("a.md", "hello", "*.record", "matches no file"),
        ("a.csv", 'x1,y1,x2,y2,x3,y3,x4,y4,text\n"1","1",9,1,9,9,1,9,"hi"', ".", "ICDAR"),
        ("a.json", SQUAD, "a.json", "questions, which --model=bidaf reads and --metric=squad"),
        ("gt_a.txt", "1,1,9,1,9,9,1,9,hi\n", ".", "ICDAR text labels, which --model=fots reads"),
    ],
)
def test_what_is_not_boxes_is_refused_by_name(tmp_path, file, text, given, message):
    fmt.write_images(tmp_path, fmt.pets())
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=message):
        read_detection(tmp_path / given)


def test_an_empty_folder_and_a_choice_of_files(tmp_path):
    with pytest.raises(InputError, match="holds no files"):
        read_any(tmp_path)
    fmt.write_coco(tmp_path, fmt.pets())
    fmt.write_csv(tmp_path, fmt.pets())
    with pytest.raises(InputError, match=r"Name the one to read: .*labels\.json, .*labels\.csv"):
        read_any(tmp_path)


def test_the_other_families_are_reached(tmp_path):
    (tmp_path / "dev.json").write_text(SQUAD)
    for folder in ("text", "pets/cat", "pets/dog"):
        fmt.write_images(tmp_path / folder, fmt.pets()[:1])
    (tmp_path / "text/a.txt").write_text("1,1,30,1,30,19,1,19,hi\n")
    sets = [read_any(tmp_path / name) for name in ("dev.json", "text", "pets")]
    assert [len(data.examples) for data in sets] == [1, 1, 2]
    assert len({data.format for data in sets}) == 3


def test_inputs_are_plain_images_or_labels_that_need_no_boxes(tmp_path):
    path = fmt.write_coco(tmp_path, fmt.pets(), {"images": [{"id": 5, "file_name": "b.jpg"}]})
    assert [scene.id for scene in read_detection_inputs(path).examples] == [5]
    plain = read_detection_inputs(tmp_path / "images")
    assert [scene.id for scene in plain.examples] == ["a.jpg", "b.jpg", "c.jpg"]


def test_priorities_decide_between_formats_and_the_tables_order_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", formats.FORMATS[::-1])
    fmt.write_coco(tmp_path, fmt.pets())
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.25 0.125\n")
    assert read_any(tmp_path).format == "coco"
    fmt.write_voc(tmp_path, fmt.pets())
    assert read_any(tmp_path).format == "voc"


def test_a_flag_names_the_format_where_another_would_win(tmp_path):
    fmt.write_coco(tmp_path, fmt.pets())
    fmt.write_cvat(tmp_path, fmt.pets()[:1])
    assert read_any(tmp_path, label_format="cvat").format == "cvat"
    with pytest.raises(InputError, match="nothing that looks like labelme"):
        read_any(tmp_path, label_format="labelme")


@pytest.mark.parametrize(
    ("files", "train", "held_out"),
    [
        ("train/a.xml valid/b.xml test/c.xml", "train", "valid"),
        ("Annotations/train/a.xml Annotations/val/b.xml", "Annotations/train", "Annotations/val"),
        (
            "ImageSets/Main/trainval.txt ImageSets/Main/test.txt ImageSets/Main/dog_train.txt",
            "ImageSets/Main/trainval.txt",
            "ImageSets/Main/test.txt",
        ),
        (
            "train_labels.csv test_labels.csv train/a.jpg test/b.jpg",
            "train_labels.csv",
            "test_labels.csv",
        ),
        (
            "annotations/instances_train2017.json annotations/captions_train2017.json "
            "annotations/instances_val2017.json",
            "annotations/instances_train2017.json",
            "annotations/instances_val2017.json",
        ),
        (
            "train.record-0-of-2 train.record-1-of-2 val.record-0-of-1",
            "train.record*",
            "val.record*",
        ),
        ("train_1.json train_2.json test_1.json", "", ""),
        ("train/a.xml bus/b.xml", "", ""),
        ("train/cat/a.jpg test/cat/b.jpg", "", ""),
    ],
)
def test_training_and_evaluation_take_their_own_splits(files, train, held_out, tmp_path):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    chosen = [choose_split(tmp_path, find_splits(tmp_path), training) for training in (True, False)]
    assert chosen == [tmp_path / train, tmp_path / held_out]
