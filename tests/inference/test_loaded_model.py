"""From one unsplit label file to a scored run, its report and its predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from lxml import html
from PIL import Image

import towers
from tests.support import runs
from tests.support.toy import write_points
from towers.cli.main import main
from towers.data.detection import shapes
from towers.data.formats import read_any
from towers.system.logs import log_to_stderr

TINY = dict(word[2:].split("=") for word in runs.TINY_DETECTOR)
HOSTILE = "<script>$x_{$ 猫"


@pytest.fixture(scope="module")
def labels(made_once):
    def write(folder):
        path = shapes.generate(folder, 20, seed=4)
        path.write_text(path.read_text().replace("circle", HOSTILE))

    return made_once("unsplit-labels", write) / "labels.json"


@pytest.fixture(scope="module")
def run(labels, made_once):
    log_to_stderr(insist=True)  # Or pytest's log handlers would count as the program's own.
    flags = TINY | {"mask_head": True, "mask_head_width": 4, "roi_sampling_ratio": 0}
    flags |= {"train_data": labels, "max_steps": 4, "eval_fraction": 0.25}
    return made_once("unsplit-run", lambda folder: towers.train(**flags, checkpoint_path=folder))


@pytest.fixture(scope="module")
def model(run):
    with towers.load(run, score_threshold=0.01) as loaded:
        yield loaded


@pytest.mark.slow
def test_the_held_out_part_is_stored_and_scored_again(run, model, labels):
    assert len(json.loads((run / "run.json").read_text())["held_out"]) == 5
    last = runs.rows(run / "evaluations.jsonl")[-1]
    assert model.evaluate()["validation_loss"] == pytest.approx(last["validation_loss"])
    assert {"mask_AP", "mask_AP50"} <= last.keys()
    assert f"Read 15 examples from {labels}" in (run / "towers.log").read_text()
    assert runs.summary_steps(run, "eval/AP_per_class/square") == [4]
    assert main(["train", f"--checkpoint_path={run}", "--eval_fraction=0.5"]) == 2


def test_examples_added_later_are_trained_on_and_an_overlap_is_counted(
    toy, labels, tmp_path, capfd
):
    flags = [flag for flag in toy if not flag.startswith("--eval_data")]
    flags += ["--eval_fraction=0.25", f"--checkpoint_path={tmp_path / 'toy'}"]
    runs.run("train", *flags, "--max_steps=1")
    more = write_points(tmp_path / "more.json", 60)
    runs.run("train", *flags, "--max_steps=2", f"--train_data={more}", "--restore")
    assert f"Read 50 examples from {more}" in capfd.readouterr().err
    copy = shutil.copytree(labels.parent, tmp_path / "copy") / labels.name
    assert len({*read_any(copy).digests()} & {*read_any(labels).digests()}) == 20
    Image.new("RGB", (128, 128)).save(copy.with_name("0001.png"))
    assert len({*read_any(copy).digests()} & {*read_any(labels).digests()}) == 19


@pytest.mark.slow
def test_the_report_is_one_page_in_which_names_stay_text(model, labels, tmp_path):
    page = html.parse(model.evaluate(labels, output=tmp_path)["report"])
    assert not page.xpath("//script") and HOSTILE in page.xpath(
        "//table[@class='matrix']//th/text()"
    )
    assert all(source.startswith("data:") for source in page.xpath("//@src"))
    assert len(page.xpath("//figcaption[contains(., '.png')]")) == 12
    assert {"Precision and recall", "Scores per class", "Scores"} <= set(page.xpath("//h2/text()"))


@pytest.mark.slow
def test_paths_images_and_arrays_give_what_the_command_gives(model, run, labels, tmp_path):
    for name in ("day/a.png", "night/a.png", "notes.doc"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(labels.with_name("0001.png"), tmp_path / "in" / name)
    flags = [f"--checkpoint_path={run}", "--score_threshold=0.01", f"--output={tmp_path / 'out'}"]
    assert runs.run("predict", *flags, f"--input={tmp_path / 'in'}")["skipped"] == [
        str(tmp_path / "in/notes.doc")
    ]
    rows = json.loads((tmp_path / "out" / "results.json").read_text())
    assert {row["file_name"] for row in rows} == {"day/a.png", "night/a.png"}
    rows, image = rows[:10], Image.open(tmp_path / "in/day/a.png")
    for result in [*model.predict([image.filename, image]), *model.predict(np.asarray(image))]:
        assert result.names == [row["category_name"] for row in rows]
        np.testing.assert_allclose(
            result.boxes[:, :2], [row["bbox"][:2] for row in rows], atol=1e-3
        )
        assert result.segmentation == [row["segmentation"] for row in rows]
        assert (result.masks.shape, result["masks"].dtype) == ((10, 128, 128), bool)
    with pytest.raises(towers.InputError, match="must be uint8"):
        model.predict(np.zeros((8, 8, 3)))


@pytest.mark.slow
def test_other_flags_do_not_end_a_call_that_is_under_way(run, labels):
    image = labels.with_name("0001.png")
    with towers.load(run, score_threshold=0.01) as model:

        def images_while_other_calls_are_made():
            for threshold in (0.3, 0.5, 0.7):
                model.predict(image, score_threshold=threshold)
            yield image

        assert len(model.predict(images_while_other_calls_are_made())[0].names) == 10


RELEASE = Path(__file__).parents[1] / "fixtures" / "release_0.1.0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "given", "names"),
    [
        ("classifier", np.zeros((40, 50), np.uint8), {"names", "scores", "labels"}),
        ("fots", Image.new("RGB", (64, 64)), {"quads", "scores", "texts"}),
        ("bidaf", ("Who ran?", "Ann ran home."), {"answer"}),
    ],
)
def test_the_other_families_predict_and_report(family, given, names, tmp_path, monkeypatch):
    monkeypatch.chdir(RELEASE)
    data = next(
        w
        for w in json.loads((RELEASE / "expected.json").read_text())[family]["command"]
        if "eval_data" in w
    )
    with towers.load(family) as model:
        (result,) = model.predict(given)
        assert names <= result.keys()
        page = html.parse(model.evaluate(data.partition("=")[2], output=tmp_path)["report"])
    assert bool(page.xpath("//table[@class='matrix']")) == (family != "bidaf")
