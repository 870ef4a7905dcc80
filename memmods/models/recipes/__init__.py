"""A recipe builds the parts of a model. ``paper`` is the published one, and ``default`` is ours."""

from dataclasses import fields
from typing import Any

from memmods.checks import check_choice
from memmods.models.recipes.base import Recipe
from memmods.models.recipes.default import DefaultRecipe
from memmods.models.recipes.paper import PaperRecipe

RECIPES = {recipe.name: recipe for recipe in (DefaultRecipe, PaperRecipe)}


def build_recipe(name: str, **options: Any) -> Recipe:
    """The named recipe. An option of ``None`` takes its default, and one it lacks is refused."""
    check_choice("recipe", name, RECIPES)
    given = {option: value for option, value in options.items() if value is not None}
    known = [field.name for field in fields(RECIPES[name])]
    for option in given:
        if option not in known:
            raise TypeError(
                f"the {name} recipe has no option {option!r}; it takes {', '.join(known)}"
            )
    return RECIPES[name](**given)
