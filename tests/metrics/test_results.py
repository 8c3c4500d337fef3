import json
from dataclasses import replace

import pytest

from tests.support import box_formats as fmt
from tests.support.scenes import found, perfect, scene, scene_set, square
from towers.data.formats import read_detection, read_detection_inputs
from towers.errors import InputError
from towers.metrics import coco
from towers.metrics.results import read_results, results

ROW = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 40, 40], "score": 0.9}


def saved(tmp_path, rows):
    (tmp_path / "results.json").write_text(json.dumps(rows))
    return tmp_path / "results.json"


@pytest.mark.parametrize("write", fmt.WRITERS)
def test_results_are_read_back_against_any_format(tmp_path, write):
    truth = write(tmp_path, fmt.pets())
    data = read_detection(truth).with_classes(["ant", "dog", "cat"])
    assert coco.score_files(saved(tmp_path, results(data, perfect(data))), truth)["AP"] == 1


@pytest.mark.parametrize("write", fmt.WRITERS[:5])
def test_results_from_plain_images_are_matched_by_name(tmp_path, write):
    fmt.write_images(tmp_path / "plain", [*fmt.pets(), fmt.sample("d.jpg", [])])
    plain = read_detection_inputs(tmp_path / "plain").with_classes(["cat", "dog"], (), [2, 1])
    truth = write(tmp_path / "labelled", fmt.pets())
    rows = results(plain, [*perfect(read_detection(truth)), found([square(0)])])
    scores = coco.score_files(saved(tmp_path, rows), truth)
    assert (scores["AP"], scores["ignored_results"]) == (1, 1)
    scores = coco.score_files(saved(tmp_path, rows[:1]), truth)
    assert scores["images_without_results"] == len(fmt.pets()) - 1


def test_action_scores_go_there_and_back(tmp_path):
    data = scene_set(scene([square(0)]), actions=("run", "sit"))
    rows = results(data, [found([square(0)], actions=[[0.25, 0.7]])])
    names = {"file_name": "1.jpg", "category_name": "a", "actions": {"run": 0.25, "sit": 0.7}}
    assert rows == [ROW | names]
    (back,), _ = read_results(saved(tmp_path, rows), replace(data, actions=("sit", "fly")))
    assert back.action_scores.tolist() == [[pytest.approx(0.7), 0]]


def test_an_empty_list_scores_zero(tmp_path):
    assert coco.score_files(saved(tmp_path, []), fmt.write_voc(tmp_path, fmt.pets()))["AP"] == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": 1}, "is not COCO results"),
        ([ROW, ROW | {"image_id": 9}], "result 2: .* has no image with the id 9"),
        ([ROW | {"category_id": 9}], "None of the 1 results.*category_id 9"),
        ([ROW | {"bbox": [1, 2]}], r"bbox must be \[x, y, width, height\]"),
        ([ROW | {"score": None}], "score must be a number"),
    ],
)
def test_bad_results_are_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_results(saved(tmp_path, rows), scene_set(scene([square(0)])))
