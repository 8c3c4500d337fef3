"""A trained model in a Session of its own, ready to predict."""

from collections.abc import Sequence
from typing import Any

from towers.config.training import DeviceConfig
from towers.engine.devices import most_cpu_towers, place
from towers.engine.evaluation.scoring import TaskRunner
from towers.inference.trained import Trained
from towers.task import Json


class Predictor:
    def __init__(self, trained: Trained, devices: DeviceConfig) -> None:
        self.task = trained.task
        self.runner = TaskRunner(self.task, place(devices, most_cpu_towers()), with_losses=False)
        self.runner.inference.load(trained.weights.values, trained.weights.source)

    def predict(self, inputs: Sequence[Any]) -> tuple[list[Json], list[tuple[Any, Any]]]:
        """Return a result for each input, and the (example, prediction) pairs behind them."""
        data = self.task.wrap_inputs(inputs)
        examples = self.task.prepare(data, training=False)
        predictions, _ = self.runner.run(examples)
        pairs = list(zip(examples, predictions, strict=True))
        return self.task.results(data, examples, predictions), pairs

    def close(self) -> None:
        self.runner.inference.close()
