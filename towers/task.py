"""The contract between a model and everything that trains, scores and exports it."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from towers.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

    from towers.metrics.analysis import Analysis

Tensor: TypeAlias = Any
"""A graph tensor. TensorFlow ships no types for `tf.compat.v1`."""

Arrays: TypeAlias = dict[str, np.ndarray]
Tensors: TypeAlias = dict[str, Tensor]
Json: TypeAlias = dict[str, Any]
Predict: TypeAlias = Callable[[Sequence[Any]], list[Arrays]]
"""Runs `Task.predict` on examples that `Task.load` takes, and returns each one's outputs."""

TO_CONVERT = "to_convert"
"""The collection that marks a graph as built for ONNX or LiteRT."""

HIGHER_IS_BETTER = (
    *("AP", "AP50", "mAP", "precision", "recall", "hmean", "end_to_end_hmean"),
    *("exact_match", "f1", "accuracy"),
)
"""The scores that towers defines. The direction of any other score has to be declared."""


@dataclass(frozen=True)
class Field:
    """One input of one example. Axes of size None are padded to a shard's longest."""

    dtype: str
    shape: tuple[int | None, ...] = ()
    padding: float = 0


@dataclass(frozen=True)
class Metric:
    """Marks a scalar among a tower's losses as one to report but not to minimise.

    `best` is "min" or "max". It is needed to choose the best checkpoint by this metric.
    """

    value: Tensor
    best: str | None = None

    def __post_init__(self) -> None:
        if self.best not in (None, "min", "max"):
            raise InputError(f'A Metric\'s `best` is "min" or "max", not {self.best!r}.')


@dataclass(frozen=True)
class Output:
    """Marks a tensor that a loss function returns as a prediction, with one row per example.

    The run then stores the graph that computes it, and predicts and exports without the function.
    """

    value: Tensor


@dataclass(frozen=True)
class Rows:
    """What the entries along one axis of a variable stand for, such as the classes of logits.

    Each name covers `block` entries, and the whole list may repeat. A number stands for an entry
    without a name, such as the background.
    """

    names: Sequence[str | int]
    axis: int = -1
    block: int = 1


class State:
    """Tensors that a shard carries from one step to the next, such as an RNN's state.

    This base class carries nothing, and is what evaluation gets.
    """

    def get(self, name: str, initial: Any) -> Any:
        """Return what the last step set, or at first `initial`, which is any nest of tensors."""
        return initial

    def set(self, name: str, value: Any) -> None:
        """Give the next step's `get` this value."""


@dataclass(frozen=True)
class Mode:
    """How to build a tower.

    `dtype` is the type to compute in; variables asked for in it are stored as float32. `seed` is
    an int64 pair that follows from the run's seed, the step and the shard alone.
    """

    training: bool
    seed: Tensor = None
    dtype: str = "float32"
    state: State = field(default_factory=State, repr=False, compare=False)
    _draws: Iterator[int] = field(
        default_factory=itertools.count, init=False, repr=False, compare=False
    )

    def next_seed(self) -> Tensor:
        """Return a seed for one stateless random op, different at each call."""
        from towers.compat import tf

        with tf.device(getattr(self.seed, "device", "")):  # Random kernels read it from the host.
            return self.seed + np.array([0, next(self._draws)], np.int64)


@dataclass(frozen=True)
class Problem:
    """A bad record. `where` is a file with its line or id; problems are counted by `kind`."""

    where: str
    kind: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.where}: {self.kind}" + (f" ({self.detail})" if self.detail else "")


@dataclass(kw_only=True)
class Dataset:
    """What a path holds: light records whose heavy parts, such as pixels, are loaded later."""

    format: str
    examples: Sequence[Any]
    problems: list[Problem] = field(default_factory=list)
    unusable: int = 0
    """How many examples the input lists or holds that were dropped, since they cannot be used."""

    def check(self, output: Path | None) -> Json:
        """Describe the data for `towers check`, and draw samples into `output` if it is given.

        An override may look deeper than reading did, and appends what it finds to `problems`.
        """
        return {"format": self.format, "examples": len(self.examples)}

    def content(self, training: bool) -> Any:
        """Return what identifies the data, from which a resume tells whether it has changed."""
        return len(self.examples), self.examples

    def split(self, training: bool) -> "Dataset":
        """Return the part to train on or to score, for a set that was read with all its parts."""
        return self

    def coverage(self) -> Json:
        """Say what a score on this data covers. Only a run knows what was `trained_on`."""
        # A user's plain Dataset that gives no count has dropped each record with a problem.
        unusable = self.unusable or (len(self.problems) if type(self) is Dataset else 0)
        return {"examples": len(self.examples), "unusable": unusable, "trained_on": None}

    def keys(self) -> Sequence[str]:
        """Name the examples, for --eval_fraction. Those with one name are never parted."""
        return list(map(str, range(len(self.examples))))

    def digests(self) -> Sequence[int] | None:
        """Identify each example's input by its content, so that a renamed copy is recognised.

        By default, all that an example holds is hashed, including the files that it names.
        """
        return None


class Task(ABC):
    """A model: how to read its examples, its losses on one tower, and optionally its predictions.

    A run calls `read`, `describe` and `prepare`, in that order, before it builds any graph.
    Later commands skip `describe` and find `metadata` as the run stored it.
    """

    metadata: Json
    """What `describe` returned. It is set before `prepare` or any graph method is called."""

    main_score: str = "validation_loss"
    """The key of `score`'s result that picks the best checkpoint."""

    eval_batch_size: int = 32
    """Examples that one tower predicts at a time. Use 1 if padding would change predictions."""

    precisions: tuple[str, ...] = ("float32",)
    """The values of `Mode.dtype` that `losses` honours."""

    thresholds: tuple[str, ...] = ()
    """The flags that hide weak detections. To check an export that finds nothing, they become 0."""

    label_format: str = ""
    """The user's --label_format, for a model that reads several. It is set before `read`."""

    def splits(self, path: Path) -> Mapping[str, Path]:
        """Return the paths of the parts that `path` holds, by names such as train and val."""
        return {}

    @abstractmethod
    def read(self, path: Path, images: Path | None = None) -> Dataset:
        """Read labelled data. `images` is given only where they are not in the usual place."""

    def describe(self, data: Dataset) -> Json:
        """Return what the model depends on in its training data, such as the classes, for run.json.

        A resume whose data gives another answer is refused. Only a key that ends in `_path`, which
        says where a file was found, may change.
        """
        return {}

    def named_rows(self, metadata: Json) -> Mapping[str, Rows]:
        """Describe the variables with one row per class or word, by a pattern for their names.

        A warm start matches those rows by name, and also calls this with its source's `metadata`.
        By default, the model's last layer is taken to have one output for each of the `classes`.
        """
        return {}

    def count_unknown(self, data: Dataset) -> tuple[int, int]:
        """Return how many of the data's labels are of classes that the model lacks, and of all."""
        return 0, len(data.examples)

    def prepare(self, data: Dataset, training: bool) -> Sequence[Any]:
        """Return the examples that `load` takes. `str(example)` names one in a message.

        Problems that only `metadata` reveals are appended to `data.problems`.
        """
        return data.examples

    def sizes(self, examples: Sequence[Any]) -> Sequence[float] | np.ndarray | None:
        """Return one key per example, if each batch should hold examples with similar keys."""
        return None

    @abstractmethod
    def fields(self) -> Mapping[str, Field]:
        """Describe the arrays that `load` returns."""

    @abstractmethod
    def load(self, example: Any, rng: np.random.Generator | None) -> Mapping[str, Any]:
        """Turn one example into arrays. Runs on many threads at once.

        All augmentation draws from `rng`, which is None outside training.
        """

    @abstractmethod
    def losses(self, batch: Tensors, mode: Mode) -> Mapping[str, Tensor]:
        """Build one tower and return its named scalar losses, whose sum is minimised.

        Variables come from `tf.get_variable`, and randomness from `mode.next_seed()`. The engine
        adds regularisation and runs the ops in `tf.GraphKeys.UPDATE_OPS`.
        """

    def initial_values(self) -> Mapping[str, np.ndarray]:
        """Return values, by variable name, that a new run starts from, such as word vectors."""
        return {}

    def predict(self, batch: Tensors) -> Tensors:
        """Build one inference tower. Every output has the batch as its first axis."""
        raise self._lacks("predict")

    def decode(self, example: Any, outputs: Arrays) -> Any:
        """Turn one example's rows of `predict`'s outputs into its prediction. Runs on threads."""
        return outputs

    def score(self, data: Dataset, examples: Sequence[Any], predictions: Sequence[Any]) -> Json:
        """Score one prediction for each of `prepare`'s examples. Scores are fractions of 1.

        A value is a number, or a table such as `per_class`: name -> number, or -> {column: number}.
        """
        return {}

    def score_direction(self, name: str) -> str | None:
        """Say whether one of `score`'s results is best at its "max" or at its "min"."""
        return "max" if name in HIGHER_IS_BETTER else None

    def draw(self, example: Any, prediction: Any) -> "Image | None":
        """Return a picture of a prediction, if the model has one to show."""
        return None

    def compare(self, example: Any, prediction: Any) -> "Image | None":
        """Return a picture of a prediction with the truth, for a labelled example."""
        return self.draw(example, prediction)

    def analyse(
        self, data: Dataset, examples: Sequence[Any], predictions: Sequence[Any]
    ) -> "Analysis | None":
        """Return what the report of `towers eval` shows about the errors."""
        return None

    def list_inputs(self, given: Any) -> list[Any]:
        """Cut what `model.predict` is given into inputs, if a plain list of them would not do."""
        raise self._lacks("list_inputs")

    def wrap_inputs(self, inputs: Sequence[Any]) -> Dataset:
        """Turn what `model.predict` is given, or a video's frames, into unlabelled data."""
        return Dataset(format="python", examples=inputs)

    def results(
        self, data: Dataset, examples: Sequence[Any], predictions: Sequence[Any]
    ) -> list[Json]:
        """Return one dict for each of `wrap_inputs`' inputs."""
        return [found if isinstance(found, dict) else {"value": found} for found in predictions]

    def read_inputs(self, path: Path | None) -> Dataset:
        """Read what `towers predict` is given as `--input`, which need not have labels."""
        if path is None:
            raise InputError("--input is needed: what to run the model on.")
        return self.read(path)

    def write_predictions(
        self,
        data: Dataset,
        examples: Sequence[Any],
        predictions: Sequence[Any],
        output: Path | None,
    ) -> Json:
        """Write results into the folder `output`, which exists, and return a summary to print."""
        if output is None:
            raise InputError("--output is needed: the folder for the predictions.")
        results = output / "predictions.json"
        text = json.dumps(list(predictions), default=lambda array: array.tolist())
        results.write_text(text, encoding="utf-8")
        return {"examples": len(examples), "results": str(results)}

    def serve(self) -> tuple[Tensors, Tensors]:
        """Build the graph to export, and return its named placeholders and outputs.

        By default these are those of `fields` that `predict` uses, and its outputs.
        """
        from towers.compat import tf

        inputs = {
            name: tf.placeholder(spec.dtype, (None, *spec.shape), name)
            for name, spec in self.fields().items()
        }
        outputs = self.predict(inputs)
        return {name: tensor for name, tensor in inputs.items() if tensor.consumers()}, outputs

    def compare_export(
        self, export: Callable[..., Arrays], predict: Predict, examples: Sequence[Any]
    ) -> list[tuple[Json, Json]]:
        """Return pairs of what `predict` and the graph of `serve` give, under the same names.

        Define this if `serve` has inputs or outputs of its own. `export` takes its inputs as
        keywords. `examples` are a few held-out ones as `read` gave them, or none if the data is
        gone. A task that can `draw` and `wrap_inputs` gets images instead, and gives a pair each.
        """
        raise self._lacks("compare_export")

    def serve_pixels(self, pixels: Tensor) -> Tensors:
        """Give `serve`'s outputs for one image, uint8 [1, H, W, 3], without decoding or loops."""
        raise self._lacks("serve_pixels")

    def fixed_image_size(self) -> tuple[int, int] | None:
        """Return the width and height at which `serve_pixels` resizes nothing, if there are any."""
        return None

    def generate(self, folder: Path) -> tuple[Path, Path]:
        """Make demo data in `folder`, the same every time; return the training and held-out paths.

        The folder is empty, or holds all or part of an earlier call's result.
        """
        raise self._lacks("generate")

    def can(self, method: str) -> bool:
        """Say whether this task defines an optional method."""
        return getattr(type(self), method) is not getattr(Task, method)

    def _lacks(self, method: str) -> InputError:
        return InputError(f"This needs a `{method}` method, and {type(self).__name__} has none.")


@dataclass(frozen=True)
class Weights:
    """Arrays under slim's variable names, with kernels in TensorFlow's axis order.

    `conventions` holds the model flags without which the arrays mean something else, such as
    `{"backbone_style": "timm"}`. A new run adopts them. `run_flags` holds all the flags of the
    towers run that the arrays came from, if they did. `metadata` is that run's too, and
    `trained_on` has the digests of its training examples.
    """

    source: str
    values: Mapping[str, np.ndarray]
    conventions: Mapping[str, Any] = field(default_factory=dict)
    run_flags: Mapping[str, Any] = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    trained_on: frozenset[int] | None = None


def is_built_in(task: Task) -> bool:
    """Say whether the task is one of the models that come with towers."""
    return type(task).__module__.startswith("towers.models.")
