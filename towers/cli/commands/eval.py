"""Score a run's checkpoint on labelled data.

towers eval --checkpoint_path=runs/mine --eval_data=test.json --output=report
"""

from pathlib import Path

from towers.config.commands import EVAL_SECTIONS, EvalConfig
from towers.config.resolver import Request
from towers.inference.outputs import write_results
from towers.inference.trained import open_run, resolve_for_run
from towers.task import Json

SECTIONS = EVAL_SECTIONS


def run(request: Request) -> Json:
    settings = resolve_for_run(request)
    config = settings.part(EvalConfig)

    def score(output: Path | None) -> Json:
        trained = open_run(settings, with_training_kernels=True)  # This loads TensorFlow.
        from towers.inference.evaluation import evaluate

        return evaluate(trained, config, output)

    return write_results("eval", config.output, score)
