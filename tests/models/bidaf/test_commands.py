"""BiDAF through the engine and the commands."""

import json
import shutil

import numpy as np
import pytest

from tests.support import reading
from towers.cli.main import main
from towers.compat import tf

TINY = [f"--{name}={value}" for name, value in reading.TINY.items()]


def train(folder, run, *flags, towers=2):
    devices = [f"--train_gpu_list={','.join(map(str, range(towers)))}", "--device_type=cpu"]
    paths = [f"--train_data={folder / 'train.json'}", f"--checkpoint_path={run}"]
    assert main(["train", *paths, *devices, *flags]) == 0
    reader = tf.train.load_checkpoint(str(run))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    """A trained run that was moved, whose data is gone, and which stores no spare vectors."""
    data = shutil.copytree(folder, tmp_path_factory.mktemp("run") / "data")
    flags = [
        "--max_steps=80",
        "--learning_rate=0.03",
        "--batch_size_per_gpu=8",
        "--spare_vectors=0",
    ]
    train(data, data / "run", "--recipe=bidaf_cpu", *TINY, *flags, "--global_batch_size=16")
    moved = (data / "run").rename(data.parent / "moved")
    shutil.rmtree(data)
    return moved


@pytest.fixture
def command(capsys):
    def command(*words):
        capsys.readouterr()
        assert main([*words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return command


def test_eval_and_the_leaderboard_file_agree(run, folder, command, tmp_path):
    dev = folder / "dev.json"
    scores = command("eval", f"--checkpoint_path={run}", f"--eval_data={dev}")
    command("predict", f"--checkpoint_path={run}", f"--input={dev}", f"--output={tmp_path}")
    answers = tmp_path / "predictions.json"
    again = command("score", "--metric=squad", f"--predictions={answers}", f"--eval_data={dev}")

    assert list(json.loads(answers.read_text())) == [f"q{number}" for number in range(20)]
    assert scores["f1"] == again["f1"] > 0.9


def test_a_long_passage_is_read_to_its_end(run, command, tmp_path):
    passage = reading.filler(5000) + " Jade"
    (tmp_path / "passage.txt").write_text(passage)
    asked = [f"--question={reading.QUESTION}", f"--input={tmp_path / 'passage.txt'}"]
    found = command("predict", f"--checkpoint_path={run}", f"--output={tmp_path}", *asked)

    assert (found["answer"], found["end"]) == ("Jade", len(passage))


@pytest.mark.parametrize("order", [1, -1])
def test_a_word_first_met_at_prediction_uses_its_vector(run, folder, command, order):
    first, second = (reading.LATER_GEM, reading.LATER_FILLER)[::order]
    asked = [
        "--question=Which gem?",
        f"--passage=we saw {first} by the road and {second} by a hill",
    ]
    vectors = f"--word_vectors={folder / 'glove.txt'}"

    assert command("predict", f"--checkpoint_path={run}", vectors, *asked)["answer"] == "topazes"


def test_the_export_answers_from_raw_text(run, command, tmp_path):
    command("export", f"--checkpoint_path={run}", f"--output={tmp_path / 'model'}")
    model = tf.saved_model.load_v2(str(tmp_path / "model"))
    found = model.signatures["serving_default"](
        question=tf.constant([reading.QUESTION] * 2),
        passage=tf.constant(["we saw  Opal, and trees", reading.filler(900) + " ruby"]),
    )

    assert found["answer"].numpy().tolist() == [b"Opal", b"ruby"]
    assert found["start"].numpy()[0] == 8


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(folder, tmp_path):
    flags = ["--recipe=bidaf_squad", *TINY, "--input_size=8", "--global_batch_size=20"]
    unbroken = train(folder, tmp_path / "a", *flags, "--max_steps=8")
    train(folder, tmp_path / "b", *flags, "--max_steps=3")
    resumed = train(folder, tmp_path / "b", "--restore", "--max_steps=8")

    assert resumed["global_step"] == 8
    np.testing.assert_equal(resumed, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--batch_size_per_gpu=10", "--dropout=0"])
def test_the_paper_model_takes_the_same_steps_on_any_number_of_towers(flag, folder, tmp_path):
    """The recipe gives each tower one shard, and dropout's masks follow the shards."""
    flags = ["--recipe=bidaf_squad", "--max_steps=2", flag]
    one, *others = (train(folder, tmp_path / str(n), *flags, towers=n) for n in (1, 2, 3))

    assert one["bidaf/end_lstm/fw/lstm_cell/kernel"].shape == (1400 + 100, 400)
    assert one["bidaf/embedding/trained_words/Adadelta"].any()
    for other in others:
        assert other.keys() == one.keys()
        for name, value in one.items():
            np.testing.assert_allclose(other[name], value, atol=1e-6, err_msg=name)
