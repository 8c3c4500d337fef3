"""One run, from its settings to its result. Every way of training comes through `fit`."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence

from towers.compat import deterministic_ops
from towers.config.training import TrainConfig
from towers.engine.checks.agreement import check_workers_agree
from towers.engine.checks.length import check_ended_data, check_learning_rate, check_length
from towers.engine.cluster import Cluster
from towers.engine.devices import HOST
from towers.engine.evaluation.evaluator import Evaluator
from towers.engine.failures import explaining_disk_errors
from towers.engine.graph import TrainingGraph
from towers.engine.inputs.queues import running_queues
from towers.engine.jobs import Job
from towers.engine.layout import resolve_layout
from towers.engine.loop import Hook, Loop
from towers.engine.reporting.reports import Reports
from towers.engine.reporting.status import keeping_status
from towers.engine.step.saving import describe_weights
from towers.errors import InputError
from towers.runs import starting_weights
from towers.runs.checkpoints.names import name_at
from towers.runs.directory import RunDirectory
from towers.runs.launch import Launch
from towers.runs.result import Result
from towers.system.logs import keeping_run_log

logger = logging.getLogger(__name__)


@keeping_run_log()
@explaining_disk_errors()
def fit(
    launch: Launch,
    read_job: Callable[[Launch], Job],
    hooks: Sequence[Hook] = (),
    on_begin: Callable[[int], None] = lambda step: None,
    can_accumulate: bool = True,
) -> Result:
    """Train or resume. `on_begin` is called with the first step, once the run may be written to."""
    with launch.holding_run(), contextlib.ExitStack() as stack:
        # 1. Resolve what the flags leave to the devices and to the starting weights.
        config = launch.settings.part(TrainConfig)
        placement, layout = resolve_layout(launch, can_accumulate)
        if config.deterministic:
            stack.enter_context(deterministic_ops())
        cluster = Cluster(launch.workers, config.worker_timeout, placement.variable_devices[0])
        launch.check_flags()
        if weights := starting_weights.for_launch(launch):
            launch.settings = launch.settings.with_pretrained_flags(weights)

        # 2. Read the data. Its size turns the schedule's epochs into steps.
        job = read_job(launch)
        launch.check_data(job.data, devices={**vars(placement), "workers": cluster.size})
        config = launch.settings.part(TrainConfig).in_steps(launch.record.steps_per_epoch)
        config = dataclasses.replace(config, controller=HOST)

        # 3. Build the graph, and restore or initialise it.
        logger.info("Training on %s. A step is %s.", placement, layout)
        description = describe_weights(launch.settings, job.data.metadata)
        graph = TrainingGraph(
            job, config, placement, layout, cluster, launch.found.newest_step, description
        )
        trainer, inputs = graph.trainer, graph.inputs
        session = stack.enter_context(contextlib.closing(graph.open_session()))
        all_reduce_max = functools.partial(graph.all_reduce_max, session)
        step = trainer.restore(session, launch, weights, job.initial_values, job.named_rows)
        del weights  # They are as large as the model.

        # 4. Check all that is left to check.
        launch.check_graph(graph.loss_names, graph.fingerprints)
        if graph.has_outputs and job.inference_graph:
            launch.inference_graph = job.inference_graph()
        if launch.workers:
            launch.workers.wait_until_ready(config.worker_timeout)
            check_workers_agree(launch, cluster, layout, inputs.first_batch, all_reduce_max)
            step = graph.take_chief_weights(session)
        launch.compare_scores_after(step)
        evaluator = None
        if job.scorer and config.test_steps > 0 and cluster.is_chief:
            scorer = job.scorer(placement)
            stack.callback(scorer.inference.close)
            evaluator = Evaluator(scorer, trainer, config, launch, step)
            evaluator.check_metric(session)
        elif config.early_stopping_patience and cluster.is_chief:
            raise InputError("--early_stopping_patience needs evaluation data and --test_steps.")
        if not check_length(launch, config, step, bool(evaluator and evaluator.out_of_patience)):
            check_learning_rate(launch, config, trainer, session, step)
            stack.enter_context(running_queues(session))
            stack.callback(inputs.close)
            inputs.start(session, step)
            if inputs.has_ended:
                check_ended_data(launch, step)

        # 5. Nothing has been refused, so the run directory may now be written to.
        trainer.begin(session, launch, step)
        on_begin(step)
        if scores := evaluator.scores if evaluator else None:
            scores.begin(step)
        evaluated = scores is None or scores.has_scored(step)
        reports = Reports(config, launch.run, step, evaluated, graph)
        refresh = stack.enter_context(keeping_status(launch.run, scores))
        stack.callback(reports.close)

        # 6. Train.
        step, values = Loop(
            config=config,
            layout=layout,
            session=session,
            graph=graph,
            reports=reports,
            evaluator=evaluator,
            hooks=[lambda step: refresh(), *hooks],
            after_first_step=functools.partial(launch.write_record, step),
        ).run(step)
        return _finish(launch.run, step, values, evaluator)


def _finish(
    run: RunDirectory | None, step: int, values: dict[str, float], evaluator: Evaluator | None
) -> Result:
    checkpoint = run.path / name_at(step) if run else None
    if run is None or evaluator is None or not evaluator.scores.history:
        return Result(run, step, checkpoint, values)
    best = evaluator.scores.best or {}
    if not evaluator.out_of_patience:
        return Result(run, step, checkpoint, values, evaluator.scores.history[-1], best)
    run.note_early_stop(step)
    best = run.best.evaluations.rows()[-1]
    return Result(run, step, run.best.path / name_at(best["step"]), values, best, best)
