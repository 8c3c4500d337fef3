"""A `Task` and the paths of its data, as a job for the engine."""

import functools
import logging

from towers.config.training import DataConfig, TrainConfig
from towers.engine.evaluation.scoring import TaskScorer
from towers.engine.inputs.fingerprint import example_digests, fingerprint
from towers.engine.inputs.indexed import Examples, PlannedInputs, load_batch
from towers.engine.inputs.task_data import RunData, check_usable, coverage, prepare
from towers.engine.jobs import Job
from towers.errors import InputError
from towers.runs.launch import Launch
from towers.runs.migrations import migrate_metadata
from towers.runs.record import DataDescription
from towers.task import Task, is_built_in

logger = logging.getLogger(__name__)


def task_job(launch: Launch, task: Task | None = None) -> Job:
    """Read the data and tell the task what it holds. By default, the task is --model's."""
    task, earlier = task or launch.settings.create_task(), launch.earlier
    config, paths = launch.settings.part(TrainConfig), launch.settings.part(DataConfig)
    if config.precision not in task.precisions:
        raise InputError(
            f"--precision={config.precision}: this model computes only in "
            f"{' or '.join(task.precisions)}."
        )
    stored_keys = earlier.held_out if earlier else []
    source = RunData(task, paths, stored_keys, launch.folder_for_generated_data)
    data = source.read_training()
    fingerprints = {"train": fingerprint(data.content(training=True))}
    task.metadata = task.describe(data)
    if earlier:
        task.metadata = migrate_metadata(earlier, task.metadata)
    training = prepare(task, data, source.train_name, training=True)
    check_usable(task, data.split(True), source.train_name, paths.max_unusable_fraction)
    trained_on = launch.add_training_examples(example_digests(data.split(True)))

    scorer = None
    if config.test_steps > 0 and source.eval_name:
        held_out = source.read_evaluation()
        fingerprints["eval"] = fingerprint(held_out.content(training=False))
        scored = prepare(task, held_out, source.eval_name, training=False)
        check_usable(task, held_out.split(False), source.eval_name, paths.max_unusable_fraction)
        covered = coverage(held_out.split(False), trained_on)
        scorer = functools.partial(TaskScorer, task, held_out, scored, covered)
    elif config.test_steps > 0:
        logger.info(
            "Nothing will be scored. To get a score, give --eval_data or --eval_fraction=0.2."
        )
    examples = Examples(
        count=len(training),
        fields=task.fields(),
        load=lambda indices, rng: load_batch(task, [training[int(i)] for i in indices], rng),
        name=lambda index: str(training[index])[:200],
        sizes=task.sizes(training),
    )
    return Job(
        tower=task.losses,
        inputs=lambda layout: PlannedInputs(examples, layout, config.seed, config.num_readers),
        data=DataDescription(
            metadata=task.metadata,
            fingerprints=fingerprints,
            held_out=source.held_out,
            examples=examples.count,
        ),
        is_users_model=not is_built_in(task),
        named_rows=task.named_rows,
        scorer=scorer,
        initial_values=task.initial_values,
    )
