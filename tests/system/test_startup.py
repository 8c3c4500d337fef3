import subprocess
import sys

import pytest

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
