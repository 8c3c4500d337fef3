"""Images with labelled boxes: what every detection reader returns."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from towers.data.detection_check import check_detection
from towers.data.images import ImageError, ImageSource, probe_image
from towers.errors import InputError, some_of
from towers.task import Dataset, Json, Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class Scene:
    """One image and its K objects.

    Sizes and boxes are in pixels of the upright image, after EXIF. A box is (x1, y1, x2, y2) in
    continuous coordinates, inside the image and of positive area.
    """

    id: int | str
    """The user's own id, which results carry."""
    image: ImageSource
    width: int
    height: int
    boxes: np.ndarray
    """float32 [K, 4]."""
    labels: np.ndarray
    """int32 [K], indices into the set's `classes`."""
    crowd: np.ndarray
    """bool [K]."""
    difficult: np.ndarray
    """bool [K]."""
    actions: np.ndarray
    """bool [K, A], columns as in the set's `actions`."""
    areas: np.ndarray | None = None
    """float64 [K], where the labels state areas, as COCO does of its masks."""

    def __str__(self) -> str:
        return str(self.image)


@dataclass(kw_only=True)
class DetectionSet(Dataset):
    """Scenes with the names behind their labels. `classes` and `actions` are sorted by name."""

    examples: Sequence[Scene]
    classes: tuple[str, ...]
    category_ids: tuple[int | str, ...]
    """The user's own id of each class."""
    actions: tuple[str, ...] = field(default=())
    source: str = "the data"
    """The path that was read, for messages."""
    states_ids: bool = False
    """Whether `category_ids` come from the labels. If not, they count from 1."""

    def with_classes(
        self,
        classes: Sequence[str],
        actions: Sequence[str] = (),
        category_ids: Sequence[int | str] | None = None,
    ) -> "DetectionSet":
        """Return the same scenes, labelled by a run's classes and actions, matched by name.

        Objects of other classes are left out, and reported in `problems`, a list that both sets
        share. A class keeps this set's id if it has one, and else takes the run's `category_ids`.
        """
        counts = self.class_counts()
        used = [name for name, count in counts.items() if count]
        if used and not set(used) & set(classes):
            raise InputError(
                f"{self.source} has no class in common with the model. Its classes are "
                f"{some_of(used)}; the model's are {some_of(classes)}."
            )
        unknown = [
            Problem(self.source, "class unknown to the model", f"{name}: {counts[name]} left out")
            for name in used
            if name not in classes
        ]
        unknown += [
            Problem(self.source, "action unknown to the model", name)
            for name in self.actions
            if actions and name not in actions
        ]
        self.problems.extend(problem for problem in unknown if problem not in self.problems)
        scenes = self.examples
        if (tuple(classes), tuple(actions)) != (self.classes, self.actions):
            labels, columns = _positions(self.classes, classes), _positions(actions, self.actions)
            scenes = [_relabel(scene, labels, columns) for scene in scenes]
        return replace(
            self,
            examples=scenes,
            classes=tuple(classes),
            actions=tuple(actions),
            category_ids=self._ids_of(classes, category_ids or range(1, len(classes) + 1)),
        )

    def class_counts(self) -> dict[str, int]:
        """Return the number of objects of each class, crowds and difficult ones included."""
        labels = np.concatenate([np.zeros(0, np.int32), *(s.labels for s in self.examples)])
        counts = np.bincount(labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def check(self, output: Path | None) -> Json:
        """Count objects, measure boxes, decode every image, and draw samples into `output`."""
        return check_detection(self, output)

    def _ids_of(self, classes: Sequence[str], wishes: Sequence[int | str]) -> tuple[int | str, ...]:
        ids = dict(zip(self.classes, self.category_ids, strict=True)) if self.states_ids else {}
        taken = set(map(str, ids.values()))
        for name, wish in zip(classes, wishes, strict=True):
            if name not in ids:
                offers = itertools.chain([wish], itertools.count(1))
                ids[name] = next(offer for offer in offers if str(offer) not in taken)
                taken.add(str(ids[name]))
        return tuple(ids[name] for name in classes)


@dataclass(frozen=True, slots=True)
class Detections:
    """What a detector found in one scene, best first, in the scene's coordinates."""

    boxes: np.ndarray
    """float32 [D, 4]."""
    scores: np.ndarray
    """float32 [D]."""
    labels: np.ndarray
    """int32 [D]."""
    action_scores: np.ndarray | None = None
    """float32 [D, A]."""


def unlabelled(paths: Sequence[Path]) -> DetectionSet:
    """Return scenes without objects or classes. An id is the path below the images' common folder.

    An image that cannot be used is a problem, unless none can.
    """
    root = os.path.commonpath([path.absolute().parent for path in paths])
    scenes, errors, problems = [], [], []
    for path in paths:
        try:
            header = probe_image(ImageSource(path))
        except ImageError as error:
            errors.append(error)
            problems.append(error.problem(path))
            continue
        scenes.append(
            Scene(
                id=path.absolute().relative_to(root).as_posix(),
                image=ImageSource(path),
                width=header.width,
                height=header.height,
                boxes=np.zeros((0, 4), np.float32),
                labels=np.zeros(0, np.int32),
                crowd=np.zeros(0, bool),
                difficult=np.zeros(0, bool),
                actions=np.zeros((0, 0), bool),
            )
        )
    if not scenes:
        raise errors[0]
    return DetectionSet(
        format="images",
        examples=scenes,
        problems=problems,
        classes=(),
        category_ids=(),
        source=root,
    )


def _positions(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    index = {name: position for position, name in enumerate(among)}
    return np.array([index.get(name, -1) for name in names], np.int32)


def _relabel(scene: Scene, labels: np.ndarray, columns: np.ndarray) -> Scene:
    new_labels = labels[scene.labels]
    keep = new_labels >= 0
    # An action that this set lacks has column -1: the one that is added here.
    actions = np.column_stack([scene.actions, np.zeros(len(keep), bool)])
    return replace(
        scene,
        boxes=scene.boxes[keep],
        labels=new_labels[keep],
        crowd=scene.crowd[keep],
        difficult=scene.difficult[keep],
        actions=actions[keep][:, columns],
        areas=None if scene.areas is None else scene.areas[keep],
    )
