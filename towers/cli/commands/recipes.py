"""List the recipes, with each one's published figure and whether it was verified."""

from towers.cli import output
from towers.config.flagfiles import recipes
from towers.config.resolver import Request, resolve
from towers.task import Json

SECTIONS = ()


def run(request: Request) -> Json:
    resolve(request)
    rows = {
        recipe.name: {
            "summary": recipe.summary,
            "published": " ".join(recipe.facts("published")) or None,
            "tolerance": next(map(float, recipe.facts("tolerance")), None),
            "verified": " ".join(recipe.facts("verified")) or None,
        }
        for recipe in recipes()
    }
    return {"recipes": rows}


def as_text(result: Json) -> str:
    """Give the tolerance in points, which is the unit of the published figure."""
    rows = {
        name: row | {"tolerance": row["tolerance"] and f"{100 * row['tolerance']:.1f} points"}
        for name, row in result["recipes"].items()
    }
    return output.render({"recipes": rows})
