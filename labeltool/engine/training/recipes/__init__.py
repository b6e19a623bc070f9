"""The training methods. To add one, write a module with a `prepare` function and list it in RECIPES."""

import math
from dataclasses import fields, replace
from functools import partial
from typing import Any, cast

from labeltool.engine.training.recipes import generative, self_training
from labeltool.engine.training.recipes.fine_tuning import FineTuningRecipe
from labeltool.engine.training.recipes.preview import PreViewRecipe
from labeltool.engine.training.recipes.recipe import Recipe
from labeltool_datasets.errors import InputError
from labeltool_model.baselines.generative.encoder import PoseEncoder
from labeltool_model.baselines.generative.loss import LossWeights
from labeltool_model.baselines.preview.objective import LossVariant
from labeltool_model.network.architecture import HandNet

RECIPES: dict[str, Recipe] = {
    "default": FineTuningRecipe(HandNet, self_training.prepare),
    "default-no-view": FineTuningRecipe(HandNet, partial(self_training.prepare, view_weight=0)),
    "generative": FineTuningRecipe(PoseEncoder, partial(generative.prepare, LossWeights()), 1e-3),
    "generative-no-depth": FineTuningRecipe(
        PoseEncoder, partial(generative.prepare, LossWeights(dissimilarity=0)), 1e-3
    ),
    "paper": PreViewRecipe(),
    "paper-supervised": PreViewRecipe(LossVariant(target=None)),
    "paper-autoencoder": PreViewRecipe(LossVariant(target="input")),
    "paper-context": PreViewRecipe(LossVariant(target="hole")),
    "paper-adversarial": PreViewRecipe(LossVariant(adversary=())),
    "paper-adversarial-input": PreViewRecipe(LossVariant(adversary=("input",))),
    "paper-adversarial-pose": PreViewRecipe(LossVariant(adversary=("pose",))),
    "paper-adversarial-input-pose": PreViewRecipe(LossVariant(adversary=("input", "pose"))),
    "paper-probe": PreViewRecipe(LossVariant(uses_labels=False)),
}


def find_recipe(name: str, **options: Any) -> Recipe:
    """Return the recipe `name`, with those `options` that are not None."""
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Pass one of: {', '.join(RECIPES)}.")
    recipe: Any = RECIPES[name]
    given = {key: value for key, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - {field.name for field in fields(recipe)}):
        flag = "--" + unknown[0].replace("_", "-")
        raise InputError(f"The recipe {name!r} has no option {flag}. Leave it out, or pass --recipe paper.")
    if not 0 < given.get("rate", 1) < math.inf:
        raise InputError(f"--rate cannot be {given['rate']}. Pass a positive number.")
    return cast(Recipe, replace(recipe, **given))
