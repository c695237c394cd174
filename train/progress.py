"""How far a run has come, against its budget and on its validation set."""

import math
from dataclasses import dataclass

from minitf_train.recipe import Recipe

OVERFIT_MARGIN = 1.02  # a validation loss within 2% of the best may be noise
MIN_STEPS_BETWEEN_VALIDATIONS = 50


@dataclass
class Progress:
    """With the seed, this is also the schedule, the random state and the place in the data."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # the next one of this epoch
    seconds: float = 0.0
    examples_seen: int = 0
    train_loss: float | None = None  # a moving average
    validated_step: int = 0
    best_step: int = 0
    best_valid_loss: float | None = None
    best_train_loss: float | None = None
    overfitted: int = 0  # validations in a row

    def spent(self, recipe: Recipe, batches: int, ahead: float = 0.0) -> float:
        """The share of the budget that is gone, `ahead` steps from now, in an epoch of so many `batches`."""
        if recipe.steps:
            return (self.step + ahead) / recipe.steps
        if recipe.epochs:
            return (self.epoch + (self.batch + ahead) / batches) / recipe.epochs
        assert recipe.minutes
        return (self.seconds + ahead * self.seconds / max(1, self.step)) / (60 * recipe.minutes)

    def advance(self, examples: int, loss: float, seconds: float, batches: int) -> None:
        self.step += 1
        self.examples_seen += examples
        self.seconds += seconds
        self.train_loss = loss if self.train_loss is None else 0.95 * self.train_loss + 0.05 * loss
        self.epoch, self.batch = (self.epoch + 1, 0) if self.batch + 1 == batches else (self.epoch, self.batch + 1)

    def validation_due(self, spent_before: float, spent: float, validations: int, batches: int) -> bool:
        """At fixed fractions of the budget. A small corpus could overfit between those, so at least once an epoch."""
        at_fraction = math.floor(spent * validations + 1e-9) > math.floor(spent_before * validations + 1e-9)
        overdue = self.step - self.validated_step >= max(batches, MIN_STEPS_BETWEEN_VALIDATIONS)
        return at_fraction or overdue or spent >= 1

    def record_validation(self, loss: float) -> bool:
        """Whether these are the best weights so far. Overfitting is doing better in training and worse here."""
        self.validated_step = self.step
        if self.best_valid_loss is None or loss < self.best_valid_loss:
            self.best_step, self.best_valid_loss, self.best_train_loss = self.step, loss, self.train_loss
            self.overfitted = 0
            return True
        memorising = (self.train_loss or 0) < (self.best_train_loss or 0)
        self.overfitted = self.overfitted + 1 if memorising and loss > OVERFIT_MARGIN * self.best_valid_loss else 0
        return False
