"""`towers reproduce` from its words to its report."""

import base64
import itertools
import json
import re
from pathlib import Path

import pytest
from PIL import Image

from tests.support import official, reading, runs
from towers.cli.main import main
from towers.compat import slim, tf
from towers.config import flagfiles
from towers.models.classifier import network

TINY_RECIPE = """# A paper of four steps.
# published: 61.5 accuracy
# source: <Someone> & co
# weights: none
# differences: It is tiny.
# verified: no
# data: cifar10
# compare: accuracy=0.615
# tolerance: 0.01
--model=classifier
--backbone=resnet20
--backbone_width=4
--batch_size_per_gpu=2
--global_batch_size=2
--max_steps=4
--weight_decay=10
--log_steps=1
--test_steps=2
"""
SHALLOW_FOTS = ["--backbone_stages=2", "--fusion_channels=8", "--recognizer_units=8"]
NO_WEIGHTS = ["--pretrained_model_path=", "--backbone=resnet18", "--backbone_width=4"]


def linear(images, classes, config, mode):
    """Stands in for the ResNet, whose graph would take most of these tests' time to build."""
    colours = tf.reduce_mean(tf.cast(images, tf.float32), [1, 2]) / 255
    return slim.fully_connected(colours, classes, None, scope="linear")


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """The words that reproduce a tiny paper on its whole data, into runs/tiny."""
    (tmp_path / "tiny.flags").write_text(TINY_RECIPE)
    monkeypatch.setattr(flagfiles, "recipes", lambda: [flagfiles.Recipe(tmp_path / "tiny.flags")])
    monkeypatch.setattr(network, "logits", linear)
    monkeypatch.chdir(tmp_path)
    official.shrink(monkeypatch, "cifar10", training=15)
    return ["reproduce", "tiny", f"--data_root={official.write_cifar(tmp_path / '<b>é$')}"]


def files_of(result):
    page = Path(result["report"])
    return page.read_text(encoding="utf-8"), json.loads(page.with_suffix(".json").read_text())


def test_a_shortened_run_says_so_first_and_goes_on_to_a_whole_one(tiny):
    page, report = files_of(runs.run(*tiny, "--max_steps=1", "--test_steps=0", status=4))
    assert report["verdict"] == "not comparable"
    assert report["departures"] == ["The run ended at step 1; the recipe ends at 4."]
    assert page.index("not a reproduction of the published figure: a shortened") < page.index(
        "<h1>"
    )
    assert report["figures"]["accuracy"]["measured"] is not None

    result = runs.run(*tiny, "--seed=0", "--num_readers=1", status=3)
    page, report = files_of(result)
    assert (result["warning"], result["departures"], result["step"]) == (None, [], 4)
    assert "not a reproduction" not in page
    measured = runs.run("eval", "--checkpoint_path=runs/tiny")["accuracy"]
    assert result["figures"]["accuracy"] == {
        "measured": measured,
        "published": 0.615,
        "difference": pytest.approx(measured - 0.615, abs=1e-6),
        "tolerance": 0.01,
        "within_tolerance": False,
    }
    assert result["verdict"] == report["verdict"] == "not reproduced"
    assert "Verdict: not reproduced." in page
    assert re.search(rf">{100 * measured:.2f}</td>\s*<td[^>]*>61.50<", page)
    rows, curves = runs.rows("runs/tiny/metrics.jsonl"), report["curves"]
    losses = {row["step"]: row["cross_entropy"] for row in rows}
    assert dict(curves["Loss"]["loss"]) == pytest.approx(losses, abs=1e-4)
    assert not curves["Component losses"]  # The only one is the loss itself.
    assert curves["Regularisation"]["regularization"][0][1] == rows[0]["regularization"] > 1
    assert [step for step, _ in report["curves"]["Scores"]["accuracy"]] == [1, 2, 4]
    assert "--backbone_width=4\n" in page
    assert f"<td>{report['versions']['tensorflow']}</td>" in page

    links = re.findall(r'(?:src|href)="(.*?)"', page)
    assert [link.partition(",")[0] for link in links] == ["data:image/svg+xml;base64"] * 4
    assert b"accuracy, published" in base64.b64decode(links[0].partition(",")[2])
    assert "&lt;Someone&gt; &amp; co" in page
    assert "&lt;b&gt;é$" in page
    assert "<b>" not in page

    Path("tiny.flags").write_text(TINY_RECIPE.replace("tolerance: 0.01", "tolerance: 0.7"))
    again = runs.run(*tiny)
    assert (again["verdict"], again["figures"]["accuracy"]["measured"]) == ("reproduced", measured)


def test_the_terminal_shows_figures_and_tolerances_in_percent(tiny, capsys):
    assert main([*tiny, "--max_steps=1"]) == 4
    shown = capsys.readouterr().out
    assert re.search(r"^accuracy +\d+\.\d\d +61\.50 +-?\d+\.\d\d +1\.00$", shown, re.MULTILINE)
    assert shown.count("a shortened run") == 1
    assert main(["recipes"]) == 0
    assert "tolerance: 1.0 points" in capsys.readouterr().out


def test_a_trial_that_is_resumed_as_the_recipe_says_stays_marked(tiny):
    batch = Path("<b>é$/data_batch_5.bin")
    batch.rename("aside")
    assert main(tiny) == 2
    assert not Path("runs").exists()
    result = runs.run(*tiny, "--partial_data", "--max_steps=2", "--batch_size_per_gpu=1", status=4)
    assert "the recipe's 4 steps take about" in Path("runs/tiny/towers.log").read_text()
    assert result["warning"].endswith("a shortened run, partial data, departures from the recipe.")
    assert "cifar-10-binary.tar.gz" in result["departures"][1]

    Path("aside").rename(batch)
    assert main(tiny) == 2
    result = runs.run(*tiny, "--restore", status=4)
    assert result["warning"].endswith("figure: departures from the recipe.")
    assert result["departures"][-1] == (
        "Steps 0 to 2: --batch_size_per_gpu=1, where the recipe has --batch_size_per_gpu=2."
    )
    assert runs.run(*tiny, "--set_aside_old_run", status=3)["warning"] is None
    assert len(runs.rows("runs/tiny.old-1/reproduce.jsonl")) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "write", "words", "scores"),
    [
        (
            "faster_rcnn_surveillance",
            official.write_actev,
            [*runs.TINY_DETECTOR, *NO_WEIGHTS, "--max_input_size=96"],
            {"AP50": None, "action_mAP": None},
        ),
        (
            "ssd300_vgg16_voc",
            official.write_voc,
            ["--backbone_width=4"],
            {"mAP_11_point": 0.772},
        ),
        (
            "fots_r50_icdar2015",
            official.write_icdar,
            [*NO_WEIGHTS, "--input_size=64", "--painted_words=0", *SHALLOW_FOTS],
            {"end_to_end_hmean": 0.608, "hmean": None},
        ),
        (
            "bidaf_squad",
            official.write_squad,
            [f"--{name}={value}" for name, value in reading.TINY.items()],
            {"exact_match": 0.677, "f1": 0.773},
        ),
    ],
)
def test_each_family_is_scored_as_its_paper_is(recipe, write, words, scores, tmp_path):
    root = write(tmp_path / "data")
    paths = [f"--data_root={root}", f"--checkpoint_path={tmp_path / 'run'}", "--partial_data"]
    short = ["--max_steps=1", "--batch_size_per_gpu=1", "--global_batch_size=1"]
    _, report = files_of(
        runs.run("reproduce", *paths[:2], recipe, paths[2], *short, *words, status=4)
    )
    assert {name: figure["published"] for name, figure in report["figures"].items()} == scores
    assert all(0 <= figure["measured"] <= 1 for figure in report["figures"].values())
    needed = {"lexicon": "GenericVocabulary.txt", "word_vectors": "glove.6B.100d.txt"}
    for flag in needed.keys() & report["flags"].keys():
        assert Path(report["flags"][flag]).name == needed[flag]
        is_departure = any(flag in departure for departure in report["departures"])
        assert is_departure == (flag == "word_vectors")  # Only GloVe has a published checksum.


@pytest.mark.slow
def test_the_report_names_the_word_vectors_that_stood_in(tmp_path):
    root = official.write_squad(tmp_path / "data")
    other = (root / "glove.6B.100d.txt").rename(root / "glove.small.txt")
    words = [f"--data_root={root}", f"--checkpoint_path={tmp_path / 'run'}", "--partial_data"]
    words += [f"--{name}={value}" for name, value in reading.TINY.items()]
    result = runs.run("reproduce", "bidaf_squad", *words, "--max_steps=1", status=4)
    assert f"The run used {other} instead of glove.6B.100d.txt." in result["departures"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "A recipe is needed. Write `towers reproduce RECIPE"),
        ("demo --data_root=.", "demo follows no paper"),
        ("bidaf_sqad --data_root=.", "Did you mean bidaf_squad?"),
        ("bidaf_squad", "--data_root is needed: the folder that holds SQuAD 1.1."),
        ("--recipe=bidaf_squad --data_root .", "Missing: dev-v1.1.json. Source: https://"),
        ("bidaf_squad --data_root=. --restore", "there is no checkpoint in runs/bidaf_squad"),
        ("bidaf_squad --data_root=. extra", "'extra' is not a flag"),
    ],
)
def test_mistakes(words, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["reproduce", *words.split()]) == 2
    assert said in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("suffix", "status"), [("png", 3), ("jpg", 2)])
def test_cifar_as_class_folders_must_be_lossless(suffix, status, tiny, monkeypatch, capsys):
    official.shrink(monkeypatch, "cifar10", training=2, held_out=2)
    for split, name in itertools.product(("train", "test"), ("black", "white")):
        Path("folders", split, name).mkdir(parents=True)
        Image.new("RGB", (32, 32), name).save(Path("folders", split, name, f"a.{suffix}"))
    assert main([*tiny, "--data_root=folders"]) == status
    assert ("not PNG" in capsys.readouterr().err) == (status == 2)
