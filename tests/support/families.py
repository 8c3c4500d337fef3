"""A tiny model of each family. tests/test_families.py gives every row the same tests."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support import exports, learnable, reading, runs, toy
from towers.config.options import as_flags


@dataclass(frozen=True, kw_only=True)
class Family:
    """In the flags, `{data}` stands for the folder that `write_data` filled."""

    write_data: Callable
    held_out: str
    """The path, in that folder, of a few labelled examples."""
    smallest: str
    """The flags of the smallest model, with all its augmentation, sampling and dropout."""
    learning: str
    """The flags of a whole run that learns the data."""
    least_scores: dict[str, float]
    """What that run must reach on the held-out examples."""
    score: Callable
    """Scores the folder that `towers predict` wrote against the held-out examples."""
    compare_export: Callable


def scored_by(metric, results):
    def score(predictions, data):
        paths = [f"--predictions={predictions / results}", f"--eval_data={data}"]
        return runs.run("score", f"--metric={metric}", *paths)

    return score


# `towers score` has no metric for classes, so these two count by hand.
def score_class_folders(predictions, data):
    rows = exports.read_json(predictions / "predictions.json")
    return {"accuracy": np.mean([row["class"] == Path(row["image"]).parent.name for row in rows])}


def score_points(predictions, data):
    logits = [row["logits"] for row in exports.read_json(predictions / "predictions.json")]
    truth = [point["class"] == "right" for point in exports.read_json(data)]
    return {"accuracy": np.mean(np.argmax(logits, 1) == truth)}


FOTS_SIZES = {
    "backbone": "resnet18",
    "backbone_width": 8,
    "backbone_stages": 2,
    "fusion_channels": (16,),
    "recognizer_channels": (8, 16, 24),
    "recognizer_units": 8,
    "batch_norm_decay": 0.8,
    "score_loss": "both",
    "spacing_weight": 1.0,
    "input_size": 64,
}
TINY_FOTS = " ".join(as_flags(FOTS_SIZES))
TINY_BIDAF = " ".join(as_flags(reading.TINY))
TINY_DETECTOR = " ".join(runs.TINY_DETECTOR)
TWO_TOWERS = " ".join(runs.TWO_TOWERS)
DEMO_DETECTOR = f"""--recipe=demo --train_data={{data}}/train/labels.json --input_size=96
    --backbone_stages=2 --batch_size_per_gpu=2 --global_batch_size=4 {TWO_TOWERS}"""

FAMILIES = {
    "toy": Family(
        write_data=learnable.write_points,
        held_out="held_out.json",
        smallest=toy.MODEL,
        learning=f"""{toy.MODEL} --train_data={{data}}/train.json --batch_size_per_gpu=4
            --learning_rate=0.1 --max_steps=80 {TWO_TOWERS}""",
        least_scores={"accuracy": 0.85},
        score=score_points,
        compare_export=exports.compare_logits,
    ),
    "classifier": Family(
        write_data=learnable.write_colours,
        held_out="colours/val",
        smallest="--recipe=resnet20_cifar10 --backbone=resnet8 --backbone_width=4 --input_size=16",
        learning=f"""--recipe=classifier_cpu --train_data={{data}}/colours --backbone=resnet8
            --backbone_width=4 --input_size=8 --max_steps=50 --warmup_steps=5 --decay_steps=3600
            --batch_size_per_gpu=6 --global_batch_size=12 {TWO_TOWERS}""",
        least_scores={"accuracy": 1},
        score=score_class_folders,
        compare_export=exports.compare_classes,
    ),
    "bidaf": Family(
        write_data=learnable.write_questions,
        held_out="dev.json",
        smallest=f"--recipe=bidaf_squad {TINY_BIDAF} --input_size=8",
        learning=f"""--recipe=bidaf_cpu --train_data={{data}}/train.json {TINY_BIDAF}
            --max_steps=80 --decay_steps=1800 --learning_rate=0.03 --spare_vectors=0
            --batch_size_per_gpu=8 --global_batch_size=16 {TWO_TOWERS}""",
        least_scores={"f1": 0.91},
        score=scored_by("squad", "predictions.json"),
        compare_export=exports.compare_answers,
    ),
    "fots": Family(
        write_data=learnable.write_words,
        held_out="words",  # It learns the two pictures by heart.
        # With its usual epsilon, Adam magnifies the rounding error of a gradient near 0.
        smallest=f"""--recipe=fots_r50_icdar2015 --pretrained_model_path= {TINY_FOTS}
            --painted_words=1 --scale_range=0.3,0.6 --test_scale=0.5 --epsilon=0.001""",
        learning=f"""--model=fots --train_data={{data}}/words {TINY_FOTS} --optimizer=adam
            --learning_rate=0.01 --scale_range=0.5,0.5 --test_scale=0.5 --moving_average_decay=0.9
            --max_rotation=0 --max_stretch=1 --color_jitter=0 --recognizer_dropout=0
            --max_steps=200""",
        least_scores={"hmean": 1, "end_to_end_hmean": 1},
        score=scored_by("icdar", ""),
        compare_export=exports.compare_words,
    ),
    "ssd": Family(
        write_data=learnable.write_squares,
        held_out="held_out/labels.json",
        smallest="""--recipe=ssd640_r50_coco --pretrained_model_path= --backbone=resnet18
            --backbone_width=4 --input_size=64 --max_detections=10 --backbone_levels=2,3
            --extra_layers=halve --prior_scales=0.2,0.3,0.5,0.7 --aspect_ratios=1,1,1""",
        # These flags override some of the YAML file's values.
        learning="""--config={data}/tiny.yaml --backbone_width=4 --optimizer=adam --max_steps=120
            --learning_rate=0.005 --moving_average_decay=0.9 --batch_norm_decay=0.7""",
        least_scores={"AP50": 0.81},
        score=scored_by("coco", "results.json"),
        compare_export=exports.compare_boxes,
    ),
    "faster_rcnn": Family(
        write_data=learnable.write_shapes,
        held_out="held_out/labels.json",
        smallest=f"""--recipe=faster_rcnn_r50_fpn_coco --pretrained_model_path= {TINY_DETECTOR}
            --warmup_steps=0 --action_head""",
        learning=f"""{DEMO_DETECTOR} --max_steps=240 --decay_steps=240 --warmup_steps=30
            --action_head --small_object_classes=circle""",
        least_scores={"AP50": 0.81, "action_mAP": 0.81},
        score=scored_by("coco", "results.json"),
        compare_export=exports.compare_boxes,
    ),
    "mask_head": Family(
        write_data=learnable.write_shapes,
        held_out="held_out/labels.json",
        smallest=" ".join([TINY_DETECTOR, *runs.TINY_MASK_HEAD]),
        learning=f"{DEMO_DETECTOR} --max_steps=300 --mask_head --mask_head_width=16",
        # A box filled with mask has an IoU of 0.5 with a triangle, and of 0.79 with a circle.
        least_scores={"mask_AP50": 0.81, "mask_AP": 0.61},
        score=scored_by("coco", "results.json"),
        compare_export=exports.compare_boxes,
    ),
}
