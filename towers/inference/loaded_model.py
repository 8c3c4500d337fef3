"""What `towers.load` returns: a trained model for Python programs."""

import dataclasses
import functools
import gc
import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL.Image import Image

from towers.config.commands import EvalConfig, ExportConfig
from towers.config.training import DeviceConfig
from towers.data.identity import file_names
from towers.data.images import ImageSource, list_images
from towers.errors import UnreadableExample
from towers.inference.exporting import export_to
from towers.inference.outputs import write_results
from towers.inference.prediction import Prediction
from towers.inference.trained import Trained
from towers.task import Json

if TYPE_CHECKING:
    from towers.inference.predictor import Predictor


logger = logging.getLogger(__name__)

_KEPT_PREDICTORS, _GROUP = 3, 128


class LoadedModel:
    """`metadata` holds the run's classes or its vocabulary. Threads may predict at once."""

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self._predictors: dict[str, Predictor] = {}
        self._lock = threading.Lock()
        self.metadata, self.step = trained.task.metadata, trained.step

    def __repr__(self) -> str:
        return f"<The model of {self._trained.run}, at step {self.step}>"

    @property
    def class_names(self) -> list[str]:
        """The classes, in the order of a prediction's `labels`."""
        return list(self.metadata.get("classes", []))

    def predict(self, inputs: Any, **flags: Any) -> list[Prediction]:
        """Return one `Prediction` per input, also for a single input.

        An image is a path, encoded bytes, a PIL image or a uint8 RGB array. A folder or a glob
        stands for its images, of which those that cannot be read are logged and left out. BiDAF
        takes (question, passage) pairs, and a loss function's run takes its arrays.

        `flags` are the model's own, such as `score_threshold`, and hold for this call only.
        """
        predictor, task = self._predictor_with(flags), self._trained.task
        if task.can("draw") and isinstance(inputs, str | os.PathLike):
            path = Path(inputs).expanduser()
            if not path.is_file():
                return _predict_folder(predictor, list_images(path))
        items = task.list_inputs(inputs) if task.can("list_inputs") else self._as_list(inputs)
        return _predict(predictor, items, [_name_of(item) for item in items])

    def export(self, output: Any, format: str = "auto", image_size: Sequence[int] = ()) -> Json:
        """Do what `towers export` does, and return its result."""
        config = ExportConfig(output=output, format=format, image_size=tuple(image_size))
        return export_to(config, lambda: self._trained)

    def evaluate(self, path: Any = "", images: Any = "", output: Any = "") -> Json:
        """Score labelled data, by default the run's own. `output` is a folder for the report."""
        from towers.inference.evaluation import evaluate

        config = self._trained.settings.part(EvalConfig)
        config = dataclasses.replace(config, eval_data=path, eval_images=images)
        work = functools.partial(evaluate, self._trained, config)
        return write_results("eval", os.fspath(output), work)

    def close(self) -> None:
        while self._predictors:
            self._predictors.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _predictor_with(self, flags: Json) -> "Predictor":
        """Flags are part of the graph, so each set needs its own. The last few are kept."""
        from towers.inference.predictor import Predictor

        key = repr(sorted(flags.items()))
        with self._lock:
            if key not in self._predictors:
                if len(self._predictors) >= _KEPT_PREDICTORS:
                    # Closing it could break another thread's call. Collecting it cannot.
                    del self._predictors[next(iter(self._predictors))]
                    gc.collect()
                trained = self._trained.with_flags(**flags) if flags else self._trained
                self._predictors[key] = Predictor(trained, trained.settings.part(DeviceConfig))
            return self._predictors[key]

    def _as_list(self, inputs: Any) -> list[Any]:
        takes_images = self._trained.task.can("draw")
        is_one = (
            isinstance(inputs, str | bytes | bytearray | memoryview | Mapping | Image)
            or not isinstance(inputs, Iterable)
            or (takes_images and isinstance(inputs, np.ndarray) and inputs.ndim < 4)
            or (not takes_images and isinstance(inputs, tuple) and set(map(type, inputs)) == {str})
        )
        return [inputs] if is_one else list(inputs)


def _predict(predictor: "Predictor", items: list[Any], names: list[str | None]) -> list[Prediction]:
    if not items:
        return []
    task, (results, pairs) = predictor.task, predictor.predict(items)
    if not task.can("draw") or len(pairs) != len(results):
        return list(map(Prediction, results))
    return [
        Prediction({"file_name": name, **found}, decoded, functools.partial(task.draw, example))
        for name, found, (example, decoded) in zip(names, results, pairs, strict=True)
    ]


def _predict_folder(predictor: "Predictor", files: list[Path]) -> list[Prediction]:
    """Go by small groups, so that a bad file makes only its own group run again."""
    names = dict(zip(files, file_names([ImageSource(file) for file in files]), strict=True))
    errors: list[UnreadableExample] = []

    def predict(group: list[Path]) -> list[Prediction]:
        try:
            return _predict(predictor, group, [names[file] for file in group])
        except UnreadableExample as error:
            if len(group) > 1:
                return [found for file in group for found in predict([file])]
            logger.warning("%s", error)
            errors.append(error)
            return []

    groups = (files[start : start + _GROUP] for start in range(0, len(files), _GROUP))
    if not (predictions := [found for group in groups for found in predict(group)]):
        raise errors[0]
    return predictions


def _name_of(item: Any) -> str | None:
    return Path(item).name if isinstance(item, str | os.PathLike) else None
