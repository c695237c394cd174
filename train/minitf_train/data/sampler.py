"""Which examples make up each step's batch. That follows from the seed, so a resumed run repeats an unbroken one."""

from functools import lru_cache

import numpy as np

from minitf_train.data.batches import Dataset
from minitf_train.recipes.schema import ResolvedRecipe


class BatchSampler:
    def __init__(self, dataset: Dataset, recipe: ResolvedRecipe, annealing_mix: Dataset | None = None) -> None:
        self.dataset = dataset
        self.recipe = recipe
        self.annealing_mix = annealing_mix  # the same examples in other proportions, for the end of the run
        self.epoch = lru_cache(maxsize=2)(self.draw_epoch)

    def draw_epoch(self, number: int, annealing: bool = False) -> list[np.ndarray]:
        dataset = self.annealing_mix if annealing and self.annealing_mix is not None else self.dataset
        return dataset.batches(self.recipe.batch, np.random.default_rng([self.recipe.seed, number]))
