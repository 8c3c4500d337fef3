"""towers.fit, with each kind of model and data."""

import json
import logging
import subprocess
import sys
import threading

import numpy as np
import pytest

import towers
from tests.support import runs
from tests.support.toy import Toy, ToyConfig, write_points
from towers.cli.main import main
from towers.compat import slim, tf

CPUS = {"train_gpu_list": [0, 1], "device_type": "cpu"}
X = np.random.default_rng(0).normal(size=(64, 2))
Y = X @ [2.0, -3.0]


@pytest.fixture
def warnings():
    seen = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: seen.append(record.getMessage())
    logging.getLogger("towers").addHandler(handler)
    yield seen
    logging.getLogger("towers").removeHandler(handler)


def regression(x, y):
    w = tf.get_variable("w", [2], initializer=tf.zeros_initializer())
    return tf.reduce_mean(tf.square(tf.reduce_sum(x * w, 1) - y))


def shards(start=0):
    for number in range(start, 10**6):
        rows = slice(number * 8 % 64, number * 8 % 64 + 8)
        yield X[rows], Y[rows]


def dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).repeat().batch(8)


def fit(data, folder, steps=60, model=regression, **options):
    settings = {"batch_size_per_gpu": 8, "optimizer": "sgd", "learning_rate": 0.1, **CPUS}
    return towers.fit(model, data, checkpoint_path=folder, max_steps=steps, **settings | options)


@pytest.mark.parametrize("data", [lambda: (X, Y), shards, lambda: shards, dataset, lambda: dataset])
def test_every_kind_of_data_learns(data, tmp_path):
    result = fit(data(), tmp_path, eval_data=(X[:13], Y[:13]))
    np.testing.assert_allclose(runs.weights(result.checkpoint)["w"], [2, -3], atol=0.01)
    assert result.scores["validation_loss"] < 0.01


def test_a_dataset_in_the_users_own_graph(graph, tmp_path):
    fit(dataset(), tmp_path)
    np.testing.assert_allclose(runs.weights(tmp_path)["w"], [2, -3], atol=0.01)


@pytest.mark.parametrize("data", [(X, Y), shards])
def test_arrays_and_sources_with_a_start_resume_exactly(data, tmp_path, warnings):
    fit(data, tmp_path / "straight", 7)
    fit(data, tmp_path / "resumed", 3)
    fit(data, tmp_path / "resumed", 7)
    runs.assert_same_weights(tmp_path / "straight", tmp_path / "resumed")
    assert not warnings


def test_what_cannot_resume_exactly_says_so(tmp_path, warnings):
    def noisy(x, y):
        return regression(slim.dropout(x), y)

    for steps in (1, 2):
        fit(shards(), tmp_path, steps, noisy)
    assert any("stateful random ops" in text for text in warnings)


def test_data_that_ends_is_saved_and_a_readers_error_is_its_own(tmp_path):
    assert fit([(X[:8], Y[:8])] * 7, tmp_path / "short").step == 4

    def failing():
        yield from [(X[:8], Y[:8])] * 5
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        fit(failing(), tmp_path / "failing")
    assert runs.weights(tmp_path / "failing")["global_step"] == 2


@pytest.mark.parametrize("explicit", [False, True])
def test_ragged_and_sparse_feeds(explicit, tmp_path):
    def placeholders():
        return {
            "ids": tf.ragged.placeholder(tf.int64, 1, []),
            "counts": tf.sparse_placeholder(tf.float32, [None, None]),
        }

    def loss(batch):
        table = tf.get_variable("table", [3], initializer=tf.zeros_initializer())
        picked = tf.reduce_sum(tf.gather(table, batch["ids"].flat_values))
        return picked * tf.sparse.reduce_sum(batch["counts"])

    batch = {
        "ids": tf.ragged.constant_value([[0, 2], [2]], np.int64),
        "counts": tf.SparseTensorValue([[0, 1]], np.float32([5]), [2, 4]),
    }
    fit([batch] * 2, tmp_path, 1, loss, placeholders=placeholders if explicit else None)
    np.testing.assert_allclose(runs.weights(tmp_path)["table"], [-0.5, 0, -1])


def test_validation_counts_each_example_once_in_inference_mode(tmp_path):
    def loss(x, y, is_training):
        return {"fit": regression(x, y), "training": towers.Metric(tf.constant(float(is_training)))}

    result = fit((X, Y), tmp_path, 1, loss, learning_rate=0.0, eval_data=(X[:13], Y[:13]))
    assert result.scores["validation_loss"] == pytest.approx(np.mean(Y[:13] ** 2))
    assert (result.values["training"], result.scores["validation_training"]) == (1, 0)
    assert result.values["loss"] == result.values["fit"]


def test_a_hook_sees_each_step_and_can_stop_the_run(tmp_path):
    seen = []

    def hook(step):
        seen.append((step.number, step.session.run(step.trainer.global_step)))
        return step.number == 3

    assert fit((X, Y), tmp_path, hooks=[hook]).checkpoint.name == "model.ckpt-3"
    assert seen == [(1, 1), (2, 2), (3, 3)]


def test_early_stopping_and_the_best_weights_survive_a_resume(tmp_path):
    # Held-out targets are the opposite, so the first evaluation stays the best.
    options = {"eval_data": (X, -Y), "test_steps": 2, "early_stopping_patience": 3}
    assert fit((X, Y), tmp_path, 4, **options).step == 4
    for _ in range(2):
        result = fit((X, Y), tmp_path, 100, **options)
        assert (result.step, result.best["step"]) == (8, 2)
    assert runs.weights(tmp_path / "best")["global_step"] == 2


def test_an_unfinished_evaluation_is_redone(tmp_path):
    options = {"eval_data": (X, Y), "test_steps": 2}
    fit((X, Y), tmp_path, 4, **options)
    history = (tmp_path / "evaluations.jsonl").read_text()
    (tmp_path / "evaluations.jsonl").write_text(history[:-9])
    fit((X, Y), tmp_path, 4, **options)
    assert (tmp_path / "evaluations.jsonl").read_text() == history
    assert runs.summary_steps(tmp_path, "eval/validation_loss") == [2, 4]


def test_summaries_do_not_change_the_weights(tmp_path):
    def loss(x, y):
        tf.summary.scalar("mine", tf.reduce_mean(y))
        return regression(slim.batch_norm(x, scope="norm"), y)

    for every in (0, 2):
        fit(
            (X, Y),
            tmp_path / str(every),
            6,
            loss,
            save_summary_steps=every,
            summary_histograms=True,
        )
    runs.assert_same_weights(tmp_path / "0", tmp_path / "2")
    for tag in ("tower_0/mine", "loss", "w"):
        assert runs.summary_steps(tmp_path / "2", tag) == [2, 4, 6]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "card_lists"),
    [
        ("toy", ["0,1,2,3", "0,1", "0"]),
        ("detector", ["0,1,2,3", "0,1", "0"]),
    ],
)
def test_towers_and_accumulation_agree(model, card_lists, toy, shapes, tmp_path):
    detector = [*runs.TINY_DETECTOR, *runs.TINY_MASK_HEAD, f"--train_data={shapes}"]
    words = toy if model == "toy" else detector
    words = [*words, "--batch_size_per_gpu=2", "--global_batch_size=8", "--max_steps=1"]
    words += ["--device_type=cpu", "--test_steps=0", "--weight_decay=0.01"]
    for cards in card_lists:
        runs.run(
            "train", *words, f"--train_gpu_list={cards}", f"--checkpoint_path={tmp_path / cards}"
        )
        runs.assert_same_weights(tmp_path / cards, tmp_path / card_lists[0], 1e-5)
    assert any(v.any() for k, v in runs.weights(tmp_path / "0").items() if "moving_mean" in k)


def test_a_resume_reads_nothing_from_before_its_step(tmp_path):
    points = write_points(tmp_path / "points.json", count=4000)
    tasks = [Toy(ToyConfig()), Toy(ToyConfig())]
    for task, steps in zip(tasks, (50, 52), strict=True):
        towers.fit(task, points, checkpoint_path=tmp_path / "run", max_steps=steps, num_readers=1)
    assert 4 <= len(tasks[1].loaded) < 20
    assert not set(tasks[0].loaded[:100]) & set(tasks[1].loaded)


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        ({"x": [float("nan")] * 3}, 1, "NaN or infinity in the loss `entropy`"),
        ({"unreadable": True}, 2, "is unreadable"),
    ],
)
def test_a_bad_example_is_named_and_its_step_never_saved(
    toy, tmp_path, capsys, fault, status, said
):
    points = json.loads(write_points(tmp_path / "points.json").read_text())
    points[17] |= fault
    (tmp_path / "points.json").write_text(json.dumps(points))
    words = [f"--train_data={tmp_path / 'points.json'}", f"--checkpoint_path={tmp_path / 'run'}"]
    words += ["--save_checkpoint_steps=1", "--batch_size_per_gpu=2", "--global_batch_size=8"]
    assert main(["train", *toy, *words]) == status
    message = capsys.readouterr().err.splitlines()[-1]
    assert said in message
    assert "point-17" in message
    assert message.count("point-") <= 2
    saved = runs.weights(tmp_path / "run")
    assert all(np.isfinite(value).all() for value in saved.values())
    assert status == 2 or f"Step {saved['global_step'] + 1} " in message


def test_an_unreadable_example_costs_no_step(tmp_path):
    class Failing(Toy):
        def load(self, example, rng):
            return super().load(example, rng) if len(self.loaded) < 20 else 1 / 0

    points = write_points(tmp_path / "points.json")
    with pytest.raises(ZeroDivisionError):
        towers.fit(Failing(ToyConfig()), points, checkpoint_path=tmp_path / "run", num_readers=1)
    towers.fit(Toy(ToyConfig()), points, checkpoint_path=tmp_path / "calm", max_steps=10)
    runs.assert_same_weights(tmp_path / "run", tmp_path / "calm")


@pytest.mark.slow
def test_running_out_of_memory_names_the_flags(tmp_path):
    def huge(x, y):
        side = tf.cast(tf.reduce_max(tf.abs(y)) > 0, tf.int64) * 2**23
        return regression(x, y) + tf.reduce_sum(tf.fill([side, side], y[0]))

    with pytest.raises(towers.RunError, match="Lower --batch_size_per_gpu"):
        fit((X, Y), tmp_path, 1, huge)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--precision=float16", "--precision=bfloat16", "--xla"])
def test_other_precisions_and_xla_learn(toy, tmp_path, flag):
    result = runs.run("train", *toy, f"--checkpoint_path={tmp_path}", "--max_steps=80", flag)
    assert result["accuracy"] >= 0.85
    assert runs.weights(tmp_path)["body/weights"].dtype == np.float32


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_precision_that_the_model_ignores_is_refused(tmp_path, precision):
    def ignoring(x, y, mode):
        return tf.reduce_mean((x[:, 0] * tf.get_variable("w", []) - y) ** 2)

    def in_a_loop(x, y, mode):
        rounded = tf.map_fn(lambda row: tf.cast(tf.cast(row, mode.dtype) * 2, tf.float32), x)
        return ignoring(rounded, y, mode)

    options = {"checkpoint_path": tmp_path / "run", "max_steps": 1, "precision": precision}
    with pytest.raises(towers.InputError, match=f"never computes in {precision}"):
        towers.fit(ignoring, (X, Y), batch_size_per_gpu=4, **options)
    assert not list(tmp_path.iterdir())
    assert towers.fit(in_a_loop, (X, Y), batch_size_per_gpu=4, **options).step == 1


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(towers.InputError, match="Did you mean learning_rate"):
        towers.fit(regression, (X, Y), learning_rat=1)


@pytest.mark.slow
def test_importing_defines_no_flags_and_leaves_eager_mode_alone():
    program = (
        "import sys, towers; assert 'tensorflow' not in sys.modules\n"
        "for name in towers.__all__: getattr(towers, name)\n"
        "from towers.compat import tf\n"
        "tf.app.flags.DEFINE_float('learning_rate', 1, ''); assert tf.executing_eagerly()"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_an_endless_generator_leaves_no_thread_behind(tmp_path):
    before = set(threading.enumerate())
    fit(shards, tmp_path, 2)
    for thread in set(threading.enumerate()) - before:
        if "read_ahead" in thread.name:
            thread.join(10)
            assert not thread.is_alive()


def test_a_list_of_equally_shaped_arrays_gives_the_arguments(tmp_path):
    def loss(x, y, is_training):
        return tf.reduce_mean(tf.get_variable("w", initializer=0.0) * (x - y))

    fit(([np.full(8, 3.0), np.ones(8)] for _ in range(2)), tmp_path, 1, loss)
    assert runs.weights(tmp_path)["w"] == pytest.approx(-0.1 * 2)
