"""Run the tests that ship inside tf-slim's wheel, with or without towers' repair.

usage: python benchmarks/slim_suites.py [--unrepaired] [--mend-tests] [--failures] [SUITE ...]

A suite is named like layers.layers_test. By default all those of layers, nets, learning and data
run. slim's test files call removed TensorFlow and NumPy names themselves; `--mend-tests` gives
those back to the test files alone, to show what their failures hide.

With the repair, these 31 fail. With --mend-tests, 27 of them pass.

- learning_test: 20 in TrainTest and TrainBNClassifierTest call `int` on an array, which NumPy 2
  refuses, and two name `ops.IndexedSlices`.
- optimizers_test: the two on gradient noise name `variable_scope.disable_resource_variables`.
- sparse_ops_test: the two on 1-D strings name `np.object`.
- tfexample_decoder_test: the three on raw encoding call `ndarray.tostring`, and
  testDecodeImageWithItemHandlerCallback names `control_flow_ops.case`.
- layers_test: testCreateDropout expects an op name that TensorFlow has changed.
"""

import argparse
import importlib
import os
import pkgutil
import sys
import unittest
from types import ModuleType, SimpleNamespace

DEFAULT_SUITES = ("layers.", "nets.", "learning_test", "data.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", default=DEFAULT_SUITES)
    parser.add_argument("--unrepaired", action="store_true", help="do not import towers.compat")
    parser.add_argument("--mend-tests", action="store_true", help="mend the test files too")
    parser.add_argument("--failures", action="store_true", help="name each failing test")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

    import tensorflow.compat.v1 as tf
    import tf_slim
    from absl import flags

    if not arguments.unrepaired:
        importlib.import_module("towers.compat")
    flags.FLAGS(sys.argv[:1])
    tf.disable_eager_execution()
    tf.logging.set_verbosity(tf.logging.FATAL)

    passed = total = 0
    for found in pkgutil.walk_packages(tf_slim.__path__, "tf_slim."):
        name = found.name.removeprefix("tf_slim.")
        if name.endswith("_test") and name.startswith(tuple(arguments.suites)):
            module = importlib.import_module(found.name)
            if arguments.mend_tests:
                mend(module)
            ran, failures = run(module)
            print(f"{name:36} {ran - len(failures):4} of {ran:4}", flush=True)
            for test, reason in failures.items() if arguments.failures else ():
                print(f"    {test}: {reason}")
            passed, total = passed + ran - len(failures), total + ran
    print(f"{'all':36} {passed:4} of {total:4}")


def mend(module: ModuleType) -> None:
    import numpy as np
    import tensorflow.compat.v1 as tf

    switches = ("disable_resource_variables", "enable_resource_variables")
    removed = {
        "np": {"object": object},
        "ops": {"IndexedSlices": tf.IndexedSlices},
        "control_flow_ops": {"case": tf.case},
        "variable_scope": {name: getattr(tf, name) for name in switches},
    }
    for alias, names in removed.items():
        if hasattr(module, alias):
            setattr(module, alias, SimpleNamespace(**vars(getattr(module, alias)) | names))
    if module.__name__ == "tf_slim.learning_test":
        module.int = lambda array: int(np.asarray(array).item())


def run(module: ModuleType) -> tuple[int, dict[str, str]]:
    """Return how many tests ran, without skipped ones, and why each failure failed."""
    result = unittest.TestResult()
    result.buffer = True
    unittest.defaultTestLoader.loadTestsFromModule(module).run(result)
    failures = {}
    for test, trace in result.errors + result.failures:
        lines = [line for line in trace.splitlines() if "Error" in line and line[0] != " "]
        failures[test.id().removeprefix(f"{module.__name__}.")] = (lines or ["?"])[-1][:160]
    return result.testsRun - len(result.skipped), failures


if __name__ == "__main__":
    main()
