"""The flags of a training run that do not depend on the model."""

from dataclasses import dataclass

from towers.config.optimizer import OptimizerConfig
from towers.config.options import (
    Options,
    data,
    launch_only,
    operation,
    training,
)
from towers.errors import InputError

LABEL_FORMAT_HELP = (
    "The format of box labels, where it is not recognised: coco, voc, csv, yolo, labelme, cvat, "
    "tfrecord, npz or masks. masks:NAME also names the class."
)

UNUSABLE_HELP = (
    "Refuse data of which more than this part is unusable, or of classes that the model lacks."
)


@dataclass(frozen=True, kw_only=True)
class DeviceConfig(Options):
    """Where the towers run."""

    train_gpu_list: tuple[int, ...] | None = operation(
        None,
        "One tower on each of these GPUs, as nvidia-smi numbers them. Empty means the CPU; "
        "unset means every visible GPU, or else as many CPU towers as the cores and shards allow.",
        minimum=0,
        common=True,
    )
    device_type: str = operation(
        "gpu",
        "With cpu, the same towers run on CPU devices. With gpu, a machine without one still uses "
        "its CPU, unless --train_gpu_list asks for a GPU.",
        choices=("gpu", "cpu"),
    )
    controller: str = operation(
        "",
        "The device that holds the variables and applies gradients, such as /cpu:0 or /gpu:0 "
        "(the lowest-numbered GPU listed). With spread, the towers share them out by size. The "
        "default is spread on GPUs, and /cpu:0 on the CPU.",
    )
    num_readers: int = operation(
        4, "Threads that read and augment examples.", without_fit="ignored", minimum=1
    )
    intra_op_threads: int = operation(
        0,
        "Threads within one CPU op, for each CPU tower. 0 shares out the cores among the towers.",
        minimum=0,
    )
    onednn: str = operation(
        "auto",
        "Use oneDNN's CPU kernels. auto leaves them off for float32 shards of one or two "
        "examples, where they are slower. TF_ENABLE_ONEDNN_OPTS wins when it is set.",
        without_fit="ignored",
        inherited="without_recipe",
        choices=("auto", "on", "off"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        gpus = self.train_gpu_list or ()
        if len(set(gpus)) < len(gpus):
            raise InputError(f"--train_gpu_list names a GPU twice: {','.join(map(str, gpus))}.")


@dataclass(frozen=True, kw_only=True)
class RunConfig(Options):
    """The run: its batches, its directory, its starting weights and its reports."""

    checkpoint_path: str = launch_only(
        "", "The run directory. One that holds checkpoints is resumed.", common=True
    )
    restore: bool | None = launch_only(
        None, "--restore insists on resuming, and --norestore on a new run.", common=True
    )
    set_aside_old_run: bool = launch_only(
        False, "Rename a run that is in the directory to DIRECTORY.old-N, and start anew."
    )
    branch_from: str = launch_only(
        "",
        "Begin this directory as a copy of another run, its best/ or one of its checkpoints, and "
        "go on from there. Training settings may differ from the source's.",
    )
    batch_size_per_gpu: int = training(
        2,
        "Examples in a shard, which is what one tower takes at a time. 0 cuts "
        "--global_batch_size into one shard per tower.",
        minimum=0,
        common=True,
    )
    global_batch_size: int = training(
        0,
        "Examples in a step. Gradients accumulate when the towers hold fewer. 0 means one shard "
        "per tower.",
        fixed=True,
        without_fit="ignored",
        minimum=0,
    )
    seed: int = training(
        0,
        "Seeds the initial weights, the data order and all sampling.",
        fixed=True,
        departs=False,
        without_fit="ignored",
        minimum=0,
        maximum=2**31 - 1,
    )
    xla: bool = operation(False, "Compile the towers with XLA.", without_fit="refused")
    tf32: bool = operation(
        True, "Train with TF32 on GPUs that have it. Turn it off to compare results with a CPU's."
    )
    deterministic: bool = operation(
        False,
        "Use only GPU kernels that give the same bits every time, so that a resume is exact.",
        without_fit="refused",
    )
    pretrained_model_path: str = training(
        "",
        "Fine-tune from a run directory, whose flags become the defaults, or from a TensorFlow "
        "checkpoint, a safetensors, .npz or .h5 file, or a hub name such as timm/resnet18.a1_in1k.",
        path=True,
        common=True,
        inherited=False,
    )
    pretrained_renames: tuple[str, ...] = training(
        (), "Scopes of those weights to rename, each as THEIRS=OURS.", inherited=False
    )
    pretrained_exclude: tuple[str, ...] = training(
        (), "Scopes of the model that keep their fresh weights.", inherited=False
    )
    ignore_pretrained_conventions: bool = training(
        False,
        "Keep flags such as --backbone_style even if those weights seem to need others.",
        inherited=False,
    )
    use_ema: bool = operation(
        True,
        "Evaluate, and start from, EMA weights where there are any.",
        departs=True,
        inherited=False,
        rescores=True,
    )
    save_checkpoint_steps: int = operation(1000, "Steps between checkpoints. 0 is off.", minimum=0)
    save_checkpoint_secs: float = operation(
        600.0, "Also save when this long has passed without a checkpoint. 0 is off.", minimum=0
    )
    keep_checkpoints: int = operation(5, "Checkpoints to keep. 0 keeps all.", minimum=0)
    log_steps: int = operation(
        20, "Steps between rows of metrics.jsonl.", without_fit="ignored", minimum=1
    )
    save_summary_steps: int = operation(
        100, "Steps between TensorBoard summaries. 0 is off.", without_fit="ignored", minimum=0
    )
    summary_histograms: bool = operation(
        False, "Add histograms of the weights to them.", without_fit="refused"
    )
    profile_steps: tuple[int, ...] = launch_only(
        (),
        "Steps to trace into profile/step-N.json, which Perfetto opens.",
        without_fit="refused",
        minimum=1,
    )
    test_steps: int = operation(
        1000,
        "Steps between evaluations; the last step is scored too. 0 or less is off.",
        without_fit="ignored",
    )
    eval_pictures: int = operation(
        8,
        "Predictions to draw at each evaluation, into pictures/.",
        without_fit="ignored",
        minimum=0,
    )
    best_metric: str = operation(
        "",
        "The score that picks best/ and drives early stopping; by default the model's main one.",
        rescores=True,
        without_fit="refused",
    )
    best_metric_mode: str = operation(
        "auto",
        "Whether that score is best at its max or its min. auto takes what the model declares.",
        rescores=True,
        without_fit="refused",
        choices=("auto", "max", "min"),
    )
    early_stopping_patience: int = operation(
        0,
        "Stop after this many evaluations without a new best. 0 is off.",
        departs=True,
        inherited=False,
        without_fit="refused",
        minimum=0,
    )
    worker_timeout: float = operation(
        600.0,
        "Seconds to wait for the other machines named in TF_CONFIG.",
        without_fit="ignored",
        minimum=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for rename in self.pretrained_renames:
            if "=" not in rename:
                raise InputError(f"--pretrained_renames takes THEIRS=OURS, not {rename!r}.")
        if not self.batch_size_per_gpu and not self.global_batch_size:
            raise InputError("--batch_size_per_gpu must be at least 1 without --global_batch_size.")
        if self.restore and self.set_aside_old_run:
            raise InputError("--restore and --set_aside_old_run contradict each other.")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(DeviceConfig, OptimizerConfig, RunConfig):
    """Everything that `towers.fit` takes. Each field is also a flag of `towers train`."""


@dataclass(frozen=True, kw_only=True)
class HeldOutConfig(Options):
    """Scoring on a part of the training data."""

    eval_fraction: float = data(
        0.0,
        "Hold out this part of --train_data and score on it, instead of --eval_data. The run "
        "stores which examples those are.",
        fixed=True,
        common=True,
        minimum=0,
        maximum=0.9,
    )


@dataclass(frozen=True, kw_only=True)
class DataConfig(HeldOutConfig):
    """Where a `Task` finds its data."""

    train_data: str = data("", "The training labels.", path=True, common=True)
    eval_data: str = data("", "Held-out labels to score.", path=True, common=True)
    train_images: str = data(
        "", "The training images, if they are not in the usual place.", path=True
    )
    eval_images: str = data(
        "", "The held-out images, if they are not in the usual place.", path=True
    )
    generate_data: bool = data(
        False, "Without --train_data, make the model's demo data in the run directory."
    )
    max_unusable_fraction: float = data(0.1, UNUSABLE_HELP, minimum=0, maximum=1)
    label_format: str = data("", LABEL_FORMAT_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eval_fraction and self.eval_data:
            raise InputError("Give --eval_data or --eval_fraction, but not both.")
