"""What towers adds to a bare ordered step of ResNet-20 on two towers of 32.

usage: python benchmarks/overhead.py [STEPS]

A hook takes one bare step after each of towers' own, so that both meet the same machine.
"""

import statistics
import sys
import tempfile
import time

import numpy as np

import towers
from towers.system.startup import load_tensorflow

load_tensorflow(onednn_gains=True)

from towers.compat import tf  # noqa: E402
from towers.engine.step.moving_average import MovingAverage  # noqa: E402
from towers.models.classifier import ClassifierConfig, create_task  # noqa: E402


def bare_step(task, config, batch):
    """Gradients, their mean, the update, the EMA and the step: no check, report, input or save."""
    placement = towers.place(config)
    with tf.Graph().as_default():
        held = {name: tf.Variable(array, trainable=False) for name, array in batch.items()}
        built = towers.replicate(lambda _: task.losses(held, towers.Mode(True)), placement.towers)
        step, optimizer = tf.train.create_global_step(), tf.train.MomentumOptimizer(0.01, 0.9)
        pairs = towers.average_gradients(
            [
                optimizer.compute_gradients(
                    t.losses["cross_entropy"], colocate_gradients_with_ops=True
                )
                for t in built
            ]
        )
        average = MovingAverage(tf.trainable_variables(), 0.997)
        with tf.control_dependencies([optimizer.apply_gradients(pairs), *built[0].updates]):
            averaged = average.update(step)
        with tf.control_dependencies([averaged]):
            train_op = step.assign_add(1, read_value=False)
        session = tf.Session(config=placement.session_config())
        session.run(tf.global_variables_initializer())
    return session.make_callable(train_op)


def main(steps=100):
    rng = np.random.default_rng(0)
    data = {"image": rng.integers(256, size=(640, 32, 32, 3), dtype=np.uint8)}
    data["label"] = rng.integers(10, size=640, dtype=np.int32)
    task = create_task(ClassifierConfig(backbone="resnet20"))
    task.metadata = {"classes": list("0123456789")}
    config = towers.TrainConfig(train_gpu_list=(0, 1), device_type="cpu", batch_size_per_gpu=32)
    bare = bare_step(task, config, {name: array[:32] for name, array in data.items()})
    marks = []

    def hook(step):
        began = time.perf_counter()
        bare()
        marks.append((began, time.perf_counter()))

    with tempfile.TemporaryDirectory() as folder:
        towers.fit(task.losses, data, config, hooks=[hook], checkpoint_path=folder, max_steps=steps)
    began, ended = np.array(marks[5:]).T
    full, plain = began[1:] - ended[:-1], (ended - began)[1:]
    low, median, high = statistics.quantiles(full / plain - 1, n=4)
    print(f"towers {full.mean() * 1e3:.1f} ms, bare {plain.mean() * 1e3:.1f} ms a step")
    print(f"overhead {full.sum() / plain.sum() - 1:.1%} in all; median {median:.1%}")
    print(f"quartiles {low:.1%} and {high:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
