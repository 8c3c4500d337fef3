"""Run a paper's recipe, from checking its data to a verdict: towers reproduce RECIPE.

towers reproduce resnet20_cifar10 --data_root=/data
towers reproduce resnet20_cifar10 --data_root=/data --max_steps=20 --checkpoint_path=runs/trial

`towers recipes` lists the recipes.
"""

from towers.cli import output
from towers.config.flagfiles import expand_flagfiles
from towers.config.parser import peek
from towers.config.resolver import Request
from towers.reproduce.flags import REPRODUCE_SECTIONS
from towers.task import Json

SECTIONS = REPRODUCE_SECTIONS


def with_recipe_flag(arguments: list[str]) -> list[str]:
    """Turn the RECIPE of `towers reproduce RECIPE` into its flag, and name the run after it."""
    given = expand_flagfiles(arguments)
    for index, argument in enumerate(given):
        if not argument.startswith("-") and (index == 0 or "=" in given[index - 1]):
            given = [f"--recipe={argument}", *given[:index], *given[index + 1 :]]
            break
    name = peek("recipe", given)
    if name and peek("checkpoint_path", given) is None:
        return [f"--checkpoint_path=runs/{name}", *given]
    return given


def run(request: Request) -> Json:
    from towers.reproduce.reproduction import reproduce

    return reproduce(request)


def as_text(result: Json) -> str:
    """Show the figures in percent, as papers do. The `reason` says all that the `warning` does."""
    if "verdict" not in result:
        return output.render(result)
    figures = {
        name: {
            column: None if figure[column] is None else f"{100 * figure[column]:.2f}"
            for column in ("measured", "published", "difference", "tolerance")
        }
        for name, figure in result["figures"].items()
    }
    rest = {name: value for name, value in result.items() if name not in ("warning", "figures")}
    return output.render({"figures, in percent": figures} | rest)


def exit_status(result: Json) -> int:
    """Only worker 0 has a verdict."""
    from towers.reproduce.verdict import EXIT_STATUS

    return EXIT_STATUS[result["verdict"]] if "verdict" in result else 0
