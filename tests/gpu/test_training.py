"""Every way of training, on stand-in GPUs."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import towers
from tests import test_legacy as old_models
from tests.gpu import stand_in
from tests.support import network, runs
from towers import legacy
from towers.compat import is_op_determinism_enabled, slim, tf
from towers.engine.fit import fit
from towers.engine.jobs.task import task_job

pytestmark = pytest.mark.slow

# The most copies to a GPU and to the host, in a step of two rounds on two GPUs. Each copy to the
# host stalls its GPU.
COPIES = {
    "classifier": (24, 15),
    "faster_rcnn": (154, 27),
    "bidaf": (128, 21),
    "fots": (150, 27),
    "ssd": (40, 11),
}
SCALARS = 1024  # Bytes of losses, norms and learning rates.


def train(words):
    """Train on every GPU. Return what the last step but one copied, and more about the run."""
    counts, facts = [], {}

    def size_of(variables):
        return sum(variable.shape.num_elements() * variable.dtype.size for variable in variables)

    def count(step):
        counts.append(stand_in.traffic())
        held = {}
        for variable in step.trainer.model_variables:
            held.setdefault(variable.device, []).append(variable)
        facts["held"] = {device: size_of(variables) for device, variables in held.items()}
        facts["trained"] = size_of(step.trainer.variables)
        facts["deterministic"] = is_op_determinism_enabled()

    quiet = ["--device_type=gpu", "--save_summary_steps=0", "--save_checkpoint_steps=4"]
    result = fit(runs.training_launch(*words[1:], *quiet), task_job, [count])
    before, after = counts[-3:-1]
    copied = {k: stand_in.Traffic(*np.subtract(after[k], before[k]).tolist()) for k in after}
    return SimpleNamespace(step=result.step, **copied, **facts)


def evaluate_and_predict(run, data):
    scores = runs.run("eval", f"--checkpoint_path={run}", f"--eval_data={data}")
    runs.run("predict", f"--checkpoint_path={run}", f"--input={data}", f"--output={run / 'found'}")
    assert stand_in.traffic()["to_host"].copies
    return scores


def gpu_list(count):
    return f"--train_gpu_list={','.join(map(str, range(count)))}"


@pytest.mark.parametrize("name", COPIES)
def test_a_family_resumes_with_few_copies_and_evaluates(name, family_runs, on_gpus, tmp_path):
    family, run = family_runs(name), tmp_path / "run"
    later = shutil.ignore_patterns("model.ckpt-[5-8].*", "checkpoint")
    shutil.copytree(family.short, run, ignore=later)
    found = on_gpus(train, ["train", f"--checkpoint_path={run}", "--restore", gpu_list(2)])
    assert found.step == runs.weights(run)["global_step"] == 8
    assert "validation_loss" in on_gpus(evaluate_and_predict, run, family.held_out, gpus=1)
    # Each round sends the weights to the other GPU, and only the last sends gradients back.
    weights = sum(found.held.values())
    gradients = found.trained * (1.5 if name == "bidaf" else 1)  # Its sparse rows repeat.
    assert found.trained < found.between_gpus.bytes <= 2 * weights + gradients + SCALARS
    assert found.to_gpu.copies <= COPIES[name][0]
    assert found.to_host.copies <= COPIES[name][1]
    assert found.to_host.bytes < found.trained / 2


@pytest.mark.parametrize(
    ("name", "precision", "more"),
    [
        ("bidaf", "float16", ""),
        ("fots", "bfloat16", ""),
        ("ssd", "float16", ""),
        ("mask_head", "bfloat16", "--action_head --small_object_classes=circle"),
    ],
)
def test_a_family_starts_deterministically_in_16_bits(
    name, precision, more, family_runs, on_gpus, tmp_path
):
    flags = ["--deterministic", f"--precision={precision}", "--global_batch_size=2", *more.split()]
    words = family_runs(name).short_command(tmp_path, *flags, "--max_steps=4")
    found = on_gpus(train, words, gpus=1)
    assert (found.step, found.deterministic, found.between_gpus.copies) == (4, True, 0)


def test_eight_gpus_share_the_variables(family_runs, on_gpus, tmp_path):
    family, flags = family_runs("classifier"), ["--global_batch_size=16", "--max_steps=4"]
    words = family.short_command(tmp_path, *flags, "--precision=float16", "--deterministic")
    found = on_gpus(train, words, gpus=8)
    assert sorted(found.held) == [f"/device:GPU:{index}" for index in range(8)]
    assert found.between_gpus.bytes <= 7 * (sum(found.held.values()) + found.trained + SCALARS)
    assert "accuracy" in on_gpus(evaluate_and_predict, tmp_path, family.held_out, gpus=8)


def train_as_worker(join, words):
    if join:
        join()
    return train(words)


def on_two_workers(join, words):
    addresses = network.free_addresses(2)
    variables = [network.tf_config(addresses, index) for index in (0, 1)]
    return stand_in.in_processes([(train_as_worker, (join, words), own) for own in variables])


def test_two_workers_send_each_gradient_through_nccl_once(toy, on_gpus, tmp_path):
    words = ["train", *toy, f"--checkpoint_path={tmp_path}", "--global_batch_size=32"]
    with network.private_network() as join:
        for steps in (4, 8):
            for found in on_gpus(on_two_workers, join, [*words, f"--max_steps={steps}"]):
                assert found.step == steps
                assert found.all_reduced == (1, found.trained + 4)  # With the one loss.
    assert len(runs.rows(tmp_path / "evaluations.jsonl")) == 2


def regression(x, y):
    return tf.reduce_mean(tf.square(slim.fully_connected(x, 1, None) - y))


def fit_with_a_hook_that_runs_the_loss(run, data_kind, steps):
    data = np.ones([16, 3], np.float32), np.ones([16, 1], np.float32)
    losses, hooks = [], []
    if data_kind == "arrays":
        hooks.append(lambda step: losses.append(step.session.run(step.trainer.loss)))
    else:
        data = [data] * 16
    options = {"checkpoint_path": run, "max_steps": steps, "batch_size_per_gpu": 2}
    return towers.fit(regression, data, hooks=hooks, **options).step, len(losses)


@pytest.mark.parametrize(("data_kind", "calls"), [("arrays", 2), ("batches", 0)])
def test_fit_resumes_and_a_hook_may_run_the_loss(data_kind, calls, on_gpus, tmp_path):
    for steps in (2, 4):
        found = on_gpus(fit_with_a_hook_that_runs_the_loss, tmp_path, data_kind, steps)
        assert found == (steps, calls)


def step_the_old_trainers(folder):
    # Their check for NaN is computed on a GPU, so here it never passes.
    tf.raw_ops.Assert = lambda **arguments: tf.no_op()
    config = old_models.settings(optimizer="momentum", device_type="gpu")
    for model in (old_models.Detector, old_models.Reader):
        with tf.Graph().as_default():
            models = old_models.build(model)
            if model is old_models.Detector:
                trainer, batch = legacy.Trainer(models, config), ([0, 1], [1.0, 2.0])
            else:
                trainer, batch = legacy.MultiGPUTrainer(config, models), [(0, 1.0), (1, 2.0)]
            saver = tf.train.Saver()
            with old_models.session() as session:
                trainer.step(session, batch)
                saver.restore(session, saver.save(session, str(folder / model.__name__)))
                trainer.step(session, batch)
    return stand_in.opened_gpus(), stand_in.traffic()["between_gpus"].copies > 0


def test_the_legacy_trainers_step_save_and_restore(on_gpus, tmp_path):
    assert on_gpus(step_the_old_trainers, tmp_path) == ([0, 1], True)


OLD_PROGRAM = """
import json
import tensorflow as tf

with tf.device("/cpu:0"):
    step = tf.train.create_global_step()
losses = []
for gpu in range(2):
    with tf.device("/gpu:%d" % gpu), tf.variable_scope("model", reuse=gpu > 0):
        losses.append(tf.reduce_mean(tf.layers.conv2d(tf.random_normal([2, 8, 8, 3]), 4, 3)))
train_op = tf.train.AdamOptimizer().minimize(sum(losses), step, colocate_gradients_with_ops=True)
with tf.train.MonitoredTrainingSession(checkpoint_dir="out", save_summaries_steps=0) as session:
    for _ in range(3):
        session.run(train_op)
    print(json.dumps([int(session.run(step)), len(session.run(losses))]))
"""


def test_towers_run_puts_an_old_program_on_the_gpus_and_resumes(libraries, tmp_path):
    (tmp_path / "train.py").write_text(OLD_PROGRAM)
    variables = os.environ | stand_in.environment(libraries) | {"CUDA_VISIBLE_DEVICES": "0,1"}
    command = [sys.executable, "-m", "towers", "run", "train.py"]
    for steps in (3, 6):
        printed = subprocess.check_output(
            command, cwd=tmp_path, env=variables, timeout=stand_in.TIMEOUT
        )
        assert json.loads(printed) == [steps, 2]
