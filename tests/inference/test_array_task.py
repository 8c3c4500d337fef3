"""A loss function's run predicts and exports with none of the user's code."""

import json
from pathlib import Path

import numpy as np
import pytest

import towers
from tests.support import runs
from tests.support.line import X, Y, batches, fit, loss, refusal
from towers.compat import slim, tf

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def normalised_line(features, target, is_training):
    net = slim.batch_norm(features, is_training=is_training, decay=0.5, scope="norm")
    w = tf.Variable([1.0, 1.0], name="w")
    found = tf.reduce_sum(slim.dropout(net, 0.9, is_training=is_training) * w, 1)
    return {"loss": tf.reduce_mean(tf.square(found - target)), "found": towers.Output(found)}


def by_hand(x, path="run", average=""):
    saved = runs.weights(path)
    scaled = (x - saved["norm/moving_mean"]) / np.sqrt(saved["norm/moving_variance"] + 0.001)
    return (scaled + saved[f"norm/beta{average}"]) @ saved[f"w{average}"]


def test_python_and_the_command_predict_with_the_ema_in_inference_mode(capsys):
    fit(5, normalised_line, moving_average_decay=0.5, eval_fraction=0.25)
    x = np.random.default_rng(1).normal(size=(37, 2))
    expected = by_hand(x, average="/ExponentialMovingAverage")
    for path in ("run", "run/best"):
        with towers.load(path, train_gpu_list=[0, 1], device_type="cpu") as model:
            for given in (x, (x,), {"features": x}, list(x), [{"features": row} for row in x]):
                found = [row["found"] for row in model.predict(given)]
                np.testing.assert_allclose(found, expected, atol=1e-5)
            assert model.predict(x[0])[0].found == pytest.approx(expected[0], abs=1e-5)

    np.save("x.npy", x)
    np.savez("x.npz", features=x, target=x[:, 0])
    for name in ("x.npy", "x.npz"):
        result = runs.run("predict", "--checkpoint_path=run", f"--input={name}", "--output=out")
        np.testing.assert_allclose(np.load(result["arrays"])["found"], expected, atol=1e-5)
        rows = json.loads(Path(result["results"]).read_text())
        np.testing.assert_allclose([row["found"] for row in rows], expected, atol=1e-5)

    assert "towers.fit" in refusal(capsys, "eval", "--checkpoint_path=run")
    assert "towers.fit" in refusal(capsys, "train", "--checkpoint_path=run", "--restore")
    np.save("wide.npy", np.ones((3, 5)))
    np.savez("other.npz", images=x)
    Path("cut.npz").write_bytes(Path("x.npz").read_bytes()[:-30])
    for name, said in (("wide.npy", "(2,)"), ("other.npz", "features"), ("cut.npz", "damaged")):
        words = ["--checkpoint_path=run", f"--input={name}", "--output=new"]
        assert said in refusal(capsys, "predict", *words)


@pytest.mark.parametrize("kind", ["saved_model", "onnx", "tflite"])
def test_every_format_exports(kind):
    fit(3, normalised_line)
    result = towers.load("run").export("export", format=kind)
    assert list(result["inputs"]) == ["features"] and list(result["outputs"]) == ["found"]
    assert result["difference_from_predict"]["compared"] > 0
    if kind == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(result["onnx"])
        (found,) = session.run(None, {"features": np.float32(X)})
        np.testing.assert_allclose(found, by_hand(X), atol=1e-5)


def test_the_advice_for_a_run_without_outputs_works():
    def with_output(x, y):
        error = loss(x, y)
        return {"loss": error, "found": towers.Output(x * tf.trainable_variables()[0])}

    fit(2)
    with pytest.raises(towers.InputError, match=r"towers\.Output"):
        towers.load("run")
    assert fit(2, with_output).step == 2
    np.testing.assert_allclose(
        towers.load("run").predict([[1, 1]])[0].found, runs.weights("run")["w"]
    )


def test_text_tables_and_partitioned_variables():
    def model(batch):
        names = tf.lookup.KeyValueTensorInitializer(["a", "b", "c"], [0, 1, 2])
        ids = tf.lookup.StaticHashTable(names, 0).lookup(batch["word"])
        table = tf.get_variable("table", [3], partitioner=tf.fixed_size_partitioner(2))
        found = tf.nn.embedding_lookup(table, ids, partition_strategy="div")
        outputs = {
            "found": towers.Output(found),
            "upper": towers.Output(tf.strings.upper(batch["word"])),
        }
        return {"loss": tf.reduce_mean(tf.square(found - batch["value"])), **outputs}

    fit(2, model, [{"word": np.array(["a", "c"]), "value": np.ones(2)}] * 2)
    found = towers.load("run").predict(np.array(["c", "b"]))
    assert [row.upper for row in found] == ["C", "B"]
    assert [row.found for row in found] == list(runs.weights("run")["table"][[2, 1]])


@pytest.mark.parametrize(
    ("output", "said"),
    [
        (tf.reduce_sum, "one row per example"),
        (slim.dropout, "random numbers"),
        (slim.batch_norm, "other examples of its batch"),
        (lambda x: slim.batch_norm(x, fused=False), "other examples of its batch"),
        (lambda x: tf.py_func(np.abs, [x], tf.float32, stateful=False), "PyFunc"),
    ],
)
def test_an_output_that_cannot_be_stored_is_refused_before_training(output, said):
    with pytest.raises(towers.InputError, match=said):
        fit(1, lambda x, y: {"loss": loss(x, y), "found": towers.Output(output(x))})
    assert not Path("run").exists()


def test_a_fixed_batch_size_is_named_as_the_cause_and_the_run_is_saved():
    def fixed(features, target):
        return loss(tf.reshape(features, [8, 2]), target)

    data, held_out = (
        (np.ones((16, 2), "f"), np.ones(16, "f")),
        (np.ones((3, 2), "f"), np.ones(3, "f")),
    )
    options = {"batch_size_per_gpu": 8, "max_steps": 4, "test_steps": 2, "checkpoint_path": "run"}
    with pytest.raises(towers.InputError, match=r"fixed batch size.*6 values"):
        towers.fit(fixed, data, eval_data=held_out, **options)
    assert runs.weights("run")["global_step"] == 2


def test_a_downloaded_graph_cannot_write_files():
    fit(1, normalised_line)
    stored = tf.MetaGraphDef.FromString(Path("run/inference.meta").read_bytes())
    stored.graph_def.node.add(name="write", op="WriteFile")
    Path("run/inference.meta").write_bytes(stored.SerializeToString())
    with pytest.raises(towers.InputError, match="WriteFile"):
        towers.load("run")


def test_eval_fraction_keeps_copies_together_and_its_split_when_the_data_grows():
    twice = np.tile(X[:16], (2, 1)), np.tile(Y[:16], 2)
    scores = fit(1, data=twice, eval_fraction=0.25).scores
    assert (scores["examples"], scores["trained_on"]) == (8, 0)
    assert fit(2, eval_fraction=0.25, restore=True).scores["trained_on"] == 0


@pytest.mark.parametrize("data", [(X, Y), batches(), batches])
def test_epochs_count_passes_and_resume(data):
    options = {"batch_size_per_gpu": 4, "optimizer": "sgd", "shuffle": False}
    for epochs in (1.5, 3):
        result = towers.fit(loss, data, epochs=epochs, checkpoint_path="run", **options)
    towers.fit(loss, batches() * 3, max_steps=24, checkpoint_path="plain", **options)
    assert result.step == 24
    runs.assert_same_weights("run", "plain", 1e-6)


def test_fit_and_train_return_the_same_kind_of_result(toy):
    flags = dict(flag[2:].split("=") for flag in toy)
    trained = towers.train(**flags, checkpoint_path="task", max_steps=4, log_steps=1, test_steps=2)
    fitted = fit(4, eval_data=(X, Y), log_steps=1, test_steps=2)
    for result in (trained, fitted):
        assert isinstance(result, towers.Result) and result["step"] == result.step == 4
        assert [row["step"] for row in result.history if "loss" in row] == [1, 2, 3, 4]
        assert result.history[-1]["validation_loss"] == result["validation_loss"]
        assert result.best["step"] == result["best_step"]
        assert "Learning rate" in result["report"].read_text()


@pytest.mark.slow
def test_a_recurrent_network_exports_to_onnx():
    def model(x, y):
        states, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.BasicLSTMCell(3), x[:, :, None], dtype=x.dtype)
        found = slim.fully_connected(states[:, -1], 1, None)[:, 0]
        return {"loss": tf.losses.mean_squared_error(y, found), "found": towers.Output(found)}

    fit(2, model)
    assert towers.load("run").export("model.onnx")["difference_from_predict"]["compared"] > 0
