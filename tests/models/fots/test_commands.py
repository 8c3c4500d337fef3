"""A tiny FOTS learns two pictures by heart, and then goes through every command."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow
from PIL import Image, ImageDraw, ImageFont

from towers.cli.main import main
from towers.compat import tf
from towers.models.fots.maps import find_words

WORDS = {"one": [("AX", 4, 4), ("XO", 20, 36)], "two": [("OA", 16, 6), ("XA", 6, 34)]}
CPU = ["--device_type=cpu", "--train_gpu_list=0"]


@pytest.fixture(scope="module")
def train(tiny, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for name, words in WORDS.items():
        # At twice the size that the network sees, so that every command must scale its boxes.
        image = Image.new("RGB", (128, 128), "white")
        lines = []
        for text, x, y in words:
            left, top, right, bottom = 2 * x, 2 * y, 2 * x + 72, 2 * y + 44
            ImageDraw.Draw(image).text((left + 4, top - 8), text, 0, ImageFont.load_default(48))
            lines.append(f"{left},{top},{right},{top},{right},{bottom},{left},{bottom},{text}\n")
        image.save(data / f"{name}.png")
        (data / f"gt_{name}.txt").write_text("".join(lines))
    flags = [
        *(f"--{name}={','.join(map(str, np.ravel(value)))}" for name, value in tiny.items()),
        *("--model=fots", f"--train_data={data}", "--optimizer=adam", "--learning_rate=0.01"),
        *("--scale_range=0.5,0.5", "--test_scale=0.5", "--moving_average_decay=0.9"),
    ]

    def run(folder, *extra):
        assert main(["train", f"--checkpoint_path={folder}", *flags, *CPU, *extra]) == 0
        return folder

    run.data = data
    return run


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    still = ("--max_rotation=0", "--max_stretch=1", "--color_jitter=0", "--recognizer_dropout=0")
    return train(tmp_path_factory.mktemp("run"), "--max_steps=200", *still)


def result(capsys, *words):
    capsys.readouterr()
    assert main([*words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_eval_and_the_score_of_predicted_files_agree(train, trained, tmp_path, capsys):
    run = [f"--checkpoint_path={trained}", *CPU]
    scores = result(capsys, "eval", *run, f"--eval_data={train.data}")
    assert (scores["hmean"], scores["end_to_end_hmean"]) == (1, 1)
    assert (
        result(capsys, "predict", *run, f"--input={train.data}", f"--output={tmp_path}")["words"]
        == 4
    )
    assert Image.open(tmp_path / "pictures/one.jpg").width >= 128
    assert zipfile.ZipFile(tmp_path / "results.zip").namelist() == ["res_one.txt", "res_two.txt"]
    for results in (tmp_path, tmp_path / "results.zip"):
        files = [f"--predictions={results}", f"--eval_data={train.data}"]
        assert result(capsys, "score", "--metric=icdar", *files)["end_to_end_hmean"] == 1


def test_export_finds_and_reads_in_plain_tensorflow(train, trained, tmp_path):
    assert main(["export", f"--checkpoint_path={trained}", f"--output={tmp_path / 'model'}"]) == 0
    loaded = tensorflow.saved_model.load(str(tmp_path / "model"))
    model = loaded.signatures["serving_default"]
    image = tf.constant((train.data / "one.png").read_bytes())
    maps = model(image=image, quads=tf.zeros([0, 4, 2]))
    boxes, _ = find_words(maps["score_map"].numpy(), maps["geometry"].numpy())
    quads = boxes[np.argsort(boxes[:, 0, 1])] * maps["scale"].numpy()
    np.testing.assert_allclose(quads[:, 0], [[8, 8], [40, 72]], atol=6)
    texts = model(image=image, quads=tf.constant(quads, tf.float32))["texts"]
    assert texts.numpy().tolist() == [b"AX", b"XO"]


@pytest.mark.slow
def test_resume_is_exact_with_augmentation_and_dropout(train, tmp_path):
    flags = ("--save_checkpoint_steps=2", "--painted_words=1", "--scale_range=0.3,0.6")
    train(tmp_path / "straight", "--max_steps=4", *flags)
    without_the_end = shutil.ignore_patterns("model.ckpt-4.*", "checkpoint")
    shutil.copytree(tmp_path / "straight", tmp_path / "resumed", ignore=without_the_end)
    train(tmp_path / "resumed", "--max_steps=4", "--restore", *flags)
    straight, resumed = (
        tf.train.load_checkpoint(str(tmp_path / name / "model.ckpt-4"))
        for name in ("straight", "resumed")
    )
    for name in straight.get_variable_to_shape_map():
        np.testing.assert_array_equal(straight.get_tensor(name), resumed.get_tensor(name), name)


def test_east_starts_from_a_fots_run_and_writes_no_text(train, trained, tmp_path, capsys):
    start = f"--pretrained_model_path={trained}"
    east = train(tmp_path / "east", "--norecognizer", start, "--max_steps=1", "--learning_rate=0")
    run = [f"--checkpoint_path={east}", *CPU]
    result(capsys, "predict", *run, f"--input={train.data}/one.png", f"--output={tmp_path}/out")
    lines = (tmp_path / "out/res_one.txt").read_text().split()
    assert [len(line.split(",")) for line in lines] == [8, 8]


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_steps(train, tmp_path, precision):
    train(tmp_path, f"--precision={precision}", "--max_steps=1", "--log_steps=1")
    row = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert 0 < row["detector"] < 20
    assert 0 < row["recognizer"] < 200
