import os
import subprocess
import sys

import pytest

from towers.system.startup import quiet_tensorflow

PROGRAM = """
import sys
from towers.system.startup import load_tensorflow
load_tensorflow()
assert not any(name.split(".")[0] == "keras" for name in sys.modules)
import tensorflow as tf
weight = tf.Variable(1.0)
tf.keras.optimizers.SGD(0.25).apply_gradients([(tf.constant(2.0), weight)])
assert weight.numpy() == 0.5
"""


@pytest.mark.slow
def test_keras_is_not_imported_until_a_program_uses_it():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


@pytest.mark.slow
def test_a_missing_gpu_driver_leaves_no_trace_after_the_programs_own_import(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    program = "import tensorflow, towers.system.startup as s; s.load_tensorflow()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert b"Source Location Trace" not in done.stderr


@pytest.mark.parametrize("space", ["", " "])
def test_both_forms_of_the_trace_are_hidden_and_other_lines_stay(space, monkeypatch, capfd):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "3")
    trace = f"=== Source Location Trace: ==={space}\nxla/cuda/cuda_status.cc:50\n\n"
    with quiet_tensorflow():
        os.write(2, f"before\n{trace}after\n".encode())
    assert capfd.readouterr().err == "before\nafter\n"
