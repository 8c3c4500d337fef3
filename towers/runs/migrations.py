"""Everything that lets today's code open the runs of earlier releases.

Migration N turns a record of format N into one of format N + 1. It works in memory, and the files
change only when the run trains another step. The tables here state what old code did, so they must
not refer to today's options or recipes.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from towers.config.options import as_flags
from towers.runs.record import FORMAT_VERSION, Record
from towers.task import Json

# What the code did before each of these flags existed: in every training run, and by model.
_TRAINING_BEFORE_FORMAT_2 = {
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "best_metric_mode": "auto",
    "decayed_variables": "weights",
    "eval_fraction": 0.0,
    "label_format": "",
    "max_unusable_fraction": 1.0,
    "moving_average_warmup": True,
    "scaled_lengths": [],
    "schedule_steps": 0,
}
_MODELS_BEFORE_FORMAT_2: dict[str, Json] = {
    "bidaf": {
        "count_per_question": False,
        "max_question_tokens": 0,
        "dropout_on": "outputs",
        "initializer": "glorot",
        "word_init_stddev": 0.1,
    },
    "classifier": {"shift_fill": "mirror", "subtract_mean_image": False},
    "faster_rcnn": {
        "anchor_matching": "stable",
        "anchor_offset": 0.5,
        "drop_crowds": False,
        "input_size_step": 1,
        "mask_head": False,
        "mask_head_width": 256,
        "pad_with_zeros": False,
        "roi_canonical_size": 0.0,
        "roi_sampling_ratio": 2,
        "skip_empty_images": False,
    },
    "fots": {"scale_choices": []},
}
# Architecture flags that recipes came to set differently. Naming the recipe keeps the run's value.
_CHANGED_IN_RECIPES = (
    "anchor_offset",
    "pad_with_zeros",
    "roi_sampling_ratio",
    "subtract_mean_image",
)
_DATA_FLAGS = ("label_format", "max_unusable_fraction")
_LAUNCH_FLAGS = ("checkpoint_path", "restore", "set_aside_old_run", "profile_steps")
_BACKGROUND = re.compile(r"_*(background|bg|ignore)_*", re.IGNORECASE)


def _from_format_1(record: Json) -> Json:
    """Releases 0.1.0 and 0.2.0 both wrote format 1, so go by the keys that are missing."""
    flags = {name: value for name, value in record["flags"].items() if name not in _LAUNCH_FLAGS}
    is_imported = "max_steps" not in flags  # `towers import` stores only the model's flags.
    assumed = _MODELS_BEFORE_FORMAT_2.get(flags.get("model", ""), {})
    if not is_imported:
        assumed = assumed | _TRAINING_BEFORE_FORMAT_2
    if "train_data" not in flags:  # A loss function has no flags for its data.
        assumed = {k: v for k, v in assumed.items() if k not in _DATA_FLAGS}
    flags = assumed | flags

    first, *later = record.get("history") or [{"first_step": None, "flags": flags}]
    paths = {split: flags.get(f"{split}_data") for split in ("train", "eval")}
    by_path = {split: fingerprint_of_path(path) for split, path in paths.items() if path}
    devices = record.get("devices", {})
    kept = {name: flags[name] for name in _CHANGED_IN_RECIPES if name in flags}
    return record | {
        "first_format_version": 1,
        "flags": flags,
        "history": [first | {"flags": assumed | first["flags"]}, *later],
        "fingerprints": by_path | record.get("fingerprints", {}),
        "devices": {"gpus" if name == "cards" else name: devices[name] for name in devices},
        "recipe": {"name": "" if is_imported else None, "arguments": as_flags(kept)},
    }


_MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _from_format_1}


def migrate_record(record: Json) -> Json:
    for version in range(record["format_version"], FORMAT_VERSION):
        record = _MIGRATIONS[version](record) | {"format_version": version + 1}
    return record


def fingerprint_of_path(path: str) -> str:
    """Release 0.1.0 stored no fingerprints, so its runs know their data by the path alone."""
    return f"path:{Path(path).resolve()}"


def migrate_metadata(record: Record, described: Json) -> Json:
    """Keep the run's scale for 16-bit images, and the classes that it made of placeholders.

    A run without `bit_depth`, as all were before release 0.3.0, reads the high byte. Earlier
    releases made a class of an unused background category, and of labelme's reserved names.
    """
    if "bit_depth" in record.metadata:
        described = {"bit_depth": record.metadata["bit_depth"]} | described
    else:
        described = {name: value for name, value in described.items() if name != "bit_depth"}
    stored, found = record.metadata.get("classes"), described.get("classes")
    if record.first_format_version > 1 or not stored or not found or stored == found:
        return described
    real = [name for name in stored if name in found or not _BACKGROUND.fullmatch(str(name))]
    return described | record.metadata if real == found else described


def migrate_variables(
    record: Record | None, values: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Add each `tf.Variable` under its own name. Release 0.1.0 put `tower_0/` before it.

    A TensorFlow 1 program, which leaves no record, does the same.
    """
    if record and record.first_format_version > 1:
        return dict(values)
    return {name.removeprefix("tower_0/"): value for name, value in values.items()} | dict(values)
