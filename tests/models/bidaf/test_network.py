import numpy as np
import pytest

from towers.compat import tf
from towers.config.training import TrainConfig
from towers.engine.inputs.indexed import load_batch
from towers.engine.replicate import replicate
from towers.engine.trainer import Trainer
from towers.models.bidaf import network
from towers.models.bidaf.network import IMPOSSIBLE, attend, pointer_logits
from towers.models.bidaf.spans import best_span, pointer_loss
from towers.models.bidaf.vocabulary import Vocabulary
from towers.task import Mode


def placeholders(task):
    return {k: tf.placeholder(f.dtype, (None, *f.shape)) for k, f in task.fields().items()}


def test_attention_flows_both_ways_and_skips_padding(graph):
    passage = np.float32([[[1], [3], [9]]])
    question = np.float32([[[2], [6], [9]]])
    similarity = np.log(np.float32([[[1, 3, 99], [1, 1, 99], [99, 99, 99]]]))
    real = np.array([[True, True, False]])
    with tf.Session() as session:
        attended = session.run(attend(passage, question, similarity, real, real))

    # The tokens ask 2/4 + 18/4 = 5 and 4. Their best similarities weigh 3:1, for a gist of 1.5.
    np.testing.assert_allclose(attended[0, :2], [[1, 5, 5, 1.5], [3, 4, 12, 4.5]], rtol=1e-6)


def test_padding_and_neighbours_change_no_logit(graph, make_task):
    task, data = make_task(match_features=True)
    inputs = placeholders(task)
    vocabulary = Vocabulary(**task.metadata["vocabulary"])
    logits = pointer_logits(inputs, vocabulary, task.config, Mode(training=False))
    windows = sorted(task.prepare(data, training=False), key=lambda window: window.size)
    short = windows[0]
    alone, padded = load_batch(task, [short], None), load_batch(task, [short, windows[-1]], None)
    for name in ("words", "keys", "chars"):
        # The worst padding: real tokens, which match those of the other side.
        junk = padded[f"passage_{name}"][:, :3]
        padded[f"question_{name}"] = np.concatenate([padded[f"question_{name}"], junk], 1)
        padded[f"passage_{name}"][0, short.size :] = padded[f"question_{name}"][0, 0]
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        expected, found = (
            np.array(session.run(logits, {inputs[name]: batch[name] for name in inputs}))[:, 0]
            for batch in (alone, padded)
        )

    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(found[:, : short.size], expected, atol=1e-5)
    assert (found[:, short.size :] == np.float32(IMPOSSIBLE)).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_every_weight_has_a_gradient_and_the_tables_sparse_ones(graph, make_task, dtype):
    task, _ = make_task(match_features=True)
    losses = task.losses(placeholders(task), Mode(True, tf.constant([1, 2], tf.int64), dtype))
    variables = tf.trainable_variables()
    gradients = tf.gradients(list(losses.values()), variables)
    by_name = {v.op.name: gradient for v, gradient in zip(variables, gradients, strict=True)}

    assert [loss.dtype for loss in losses.values()] == [tf.float32] * 2
    assert not [name for name, gradient in by_name.items() if gradient is None]
    assert {name for name, g in by_name.items() if isinstance(g, tf.IndexedSlices)} == {
        "bidaf/embedding/trained_words",
        "bidaf/embedding/chars",
    }


@pytest.mark.parametrize(
    ("dropout_on", "zeros"), [("outputs", [0.5, 0.5, 0.5, 0.5]), ("inputs", [0, 0.5, 0.5, 0])]
)
def test_where_dropout_falls(graph, make_task, monkeypatch, dropout_on, zeros):
    """The passage's and the question's first LSTM, the next one, and the attention's passage."""
    read = []

    def recording(function):
        return lambda inputs, *rest: read.append(inputs) or function(inputs, *rest)

    for name in ("bidirectional_lstm", "attend"):
        monkeypatch.setattr(network, name, recording(getattr(network, name)))
    task, data = make_task(dropout=0.5, dropout_on=dropout_on, word_vectors="")
    batch = load_batch(task, task.prepare(data, training=True)[:1] * 100, None)
    tensors = {name: tf.constant(array) for name, array in batch.items()}
    task.losses(tensors, Mode(True, tf.constant([1, 2], tf.int64)))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        passage, question, attention, modeling = session.run(read[:4])

    # Later columns come from the characters, whose ReLU gives zeros of its own.
    found = [np.mean(values[:, :, :3] == 0) for values in (passage, question, modeling, attention)]
    assert found == pytest.approx(zeros, abs=0.06)


def test_fan_in_counts_all_inputs_of_a_layer_that_is_stored_in_parts(graph, make_task):
    task, _ = make_task(initializer="fan_in", hidden_size=100, char_size=8, char_filters=100)
    task.predict(placeholders(task))
    variables = {variable.op.name: variable for variable in tf.trainable_variables()}
    inputs = {
        "embedding/chars": variables["bidaf/embedding/chars"].shape[0],
        "embedding/char_conv/weights": 8 * task.config.char_filter_width,
        "modeling_0/fw/lstm_cell/kernel": 900,
        "similarity/product": 600,
        "similarity/passage/weights": 600,
        "start/model/weights": 1000,
    }
    with tf.Session() as session:
        for name, count in inputs.items():
            values = session.run(variables[f"bidaf/{name}"].initial_value)
            assert values.var() == pytest.approx(1 / count, rel=0.25), name


def test_trained_words_start_from_the_given_deviation(graph, make_task):
    task, _ = make_task(word_vectors="", word_init_stddev=2.0)
    task.predict(placeholders(task))
    (table,) = tf.trainable_variables("bidaf/embedding/trained_words")
    with tf.Session() as session:
        assert session.run(table.initial_value).std() == pytest.approx(2, rel=0.1)


@pytest.mark.slow
def test_a_table_of_a_million_rows_is_never_made_dense(graph, make_task):
    task, data = make_task(word_vectors="", word_size=2)
    task.metadata["vocabulary"]["trained_words"][:0] = map(str, range(1_000_000))
    batch = load_batch(task, task.prepare(data, training=True)[:4], None)

    def tower(index):
        tensors = {name: tf.constant(array) for name, array in batch.items()}
        return task.losses(tensors, Mode(True, tf.constant([index, 0], tf.int64)))

    # No EMA: it moves every row by definition.
    config = TrainConfig(
        optimizer="adadelta",
        learning_rate=1.0,
        clip_by_value=1.0,
        clip_by_global_norm=1.0,
        weight_decay=0.01,
        moving_average_decay=0.0,
    )
    trainer = Trainer(replicate(tower, ["/cpu:0"] * 2), config, rounds=2)
    (table,) = tf.trainable_variables("bidaf/embedding/trained_words")
    sizes = []
    with tf.Session() as session:
        trainer.initialize(session)
        before = session.run(table).copy()
        for op in (trainer.accumulate_op, trainer.train_op):
            trace = tf.RunMetadata()
            session.run(op, options=tf.RunOptions(trace_level="FULL_TRACE"), run_metadata=trace)
            sizes += [
                np.prod([axis.size for axis in output.tensor_description.shape.dim])
                for device in trace.step_stats.dev_stats
                for node in device.node_stats
                for output in node.output
            ]
        moved = np.flatnonzero((session.run(table) != before).any(1))

    assert 100 < max(sizes) < 100_000
    assert set(moved) - {0} == {*batch["passage_words"].flat, *batch["question_words"].flat} - {0}


def test_the_loss_leaves_out_windows_without_the_answer(graph):
    logits = np.float32([[0, np.log(3), IMPOSSIBLE], [5, 0, 0]])
    with tf.Session() as session:
        some, none = session.run([pointer_loss(logits, [1, -1]), pointer_loss(logits, [-1, -1])])

    assert (some, none) == (pytest.approx(-np.log(0.75)), 0)


def test_abstaining_is_one_more_choice_with_a_logit_of_zero(graph):
    logits = np.log(np.float32([[2, 5], [1, 2]]))
    with tf.Session() as session:
        loss = session.run(pointer_loss(logits, [1, -1], abstain=True))

    assert loss == pytest.approx(-np.log(5 / 8 * 1 / 4) / 2)


@pytest.mark.parametrize("longest", [1, 3, 50])
def test_the_best_span_is_that_of_an_exhaustive_search(graph, longest):
    start, end = np.random.default_rng(0).normal(size=(2, 40, 9)).astype(np.float32)
    with tf.Session() as session:
        found = session.run(best_span(start, end, longest))

    spans = [(a, b) for a in range(9) for b in range(a, min(a + longest, 9))]
    for row in range(40):
        expected = max((start[row, a] + end[row, b], a, b) for a, b in spans)
        assert (found["score"][row], found["first"][row], found["last"][row]) == expected
