"""How far a run has come, and what follows from that: its next batch, when it validates, and when it stops."""

import math
from dataclasses import dataclass

import numpy as np

from minitf_train.data.packing import count_examples
from minitf_train.data.sampler import BatchSampler
from minitf_train.recipes.schema import ResolvedRecipe

OVERFIT_MARGIN = 1.02  # a validation loss within 2% of the best may be noise
MIN_STEPS_BETWEEN_VALIDATIONS = 50
# Tokens validated for each one trained on. Validating costs a third as much, so the planned validations and the
# overdue ones each take about 2% of a run.
VALIDATION_RATIO = 0.06
COOLDOWN = 0.2  # of the steps taken
ANNEALING_FROM = 0.7  # of the budget


class Diverged(Exception):
    """The loss or its gradient is no longer a number."""


@dataclass
class Progress:
    """A checkpoint stores this. With the seed, it also gives the random state and the place in the data."""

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
    stop_step: int = 0  # where the run will end early, once it has overfitted
    annealing_step: int = 0  # where the annealing mix began

    def advance(self, examples: int, loss: float, seconds: float, batches_in_epoch: int) -> None:
        self.step += 1
        self.examples_seen += examples
        self.seconds += seconds
        self.train_loss = loss if self.train_loss is None else 0.95 * self.train_loss + 0.05 * loss
        self.batch += 1
        if self.batch >= batches_in_epoch:
            self.epoch += 1
            self.batch = 0

    def record_validation(self, loss: float, margin: float = 1.0) -> bool:
        """Whether these are the weights to keep. Overfitting is doing better in training and worse here."""
        self.validated_step = self.step
        # Annealing trades the other sources' loss for its own on purpose, so earlier weights no longer compete.
        is_outdated = 0 < self.best_step <= self.annealing_step < self.step
        if self.best_valid_loss is None or is_outdated or loss < margin * self.best_valid_loss:
            self.best_step = self.step
            self.best_valid_loss = loss
            self.best_train_loss = self.train_loss
            self.overfitted = 0
            return True
        is_memorising = (self.train_loss or 0) < (self.best_train_loss or 0)
        is_worse = loss > OVERFIT_MARGIN * self.best_valid_loss
        self.overfitted = self.overfitted + 1 if is_memorising and is_worse else 0
        return False

    def cooldown_multiplier(self) -> float:
        """Weights at a high learning rate are noisy, so even a run that stops early first lets the rate fall to 0."""
        if not self.stop_step:
            return 1.0
        return min(1.0, (1 - self.step / self.stop_step) * (1 + 1 / COOLDOWN))

    @property
    def stopped_early(self) -> bool:
        return 0 < self.stop_step <= self.step


class Schedule:
    """Holds a run's progress against its budget."""

    def __init__(self, recipe: ResolvedRecipe, progress: Progress, sampler: BatchSampler) -> None:
        self.recipe = recipe
        self.progress = progress
        self.sampler = sampler
        self.fraction = self.budget_fraction(self.batches_in_epoch())  # of the budget, that is gone
        self.previous_fraction = self.fraction
        self.saved_at = progress.seconds  # the clock that all processes agree on

    def batches_in_epoch(self) -> int:
        return len(self.sampler.epoch(self.progress.epoch))

    def budget_fraction(self, batches_in_epoch: int, ahead: float = 0.0) -> float:
        """The share of the budget that is gone, `ahead` steps from now."""
        progress = self.progress
        amount, unit = self.recipe.budget
        epochs = progress.epoch + (progress.batch + ahead) / batches_in_epoch
        if unit == "steps":
            return (progress.step + ahead) / amount
        if unit == "epochs":
            return epochs / amount
        seconds = progress.seconds + ahead * progress.seconds / max(1, progress.step)
        return max(seconds / (60 * amount), epochs / (self.recipe.max_epochs or math.inf))

    def midpoint(self) -> float:
        """The share of the budget that is gone halfway through the next step."""
        return self.budget_fraction(self.batches_in_epoch(), ahead=0.5)

    def is_over(self) -> bool:
        return self.fraction >= 1 or self.progress.stopped_early

    def next_batch(self) -> np.ndarray:
        if self.sampler.annealing_mix is not None and self.midpoint() > ANNEALING_FROM:
            batches = self.sampler.epoch(self.progress.epoch, annealing=True)
        else:
            batches = self.sampler.epoch(self.progress.epoch)
        return batches[self.progress.batch % len(batches)]

    def advance(self, rows: np.ndarray, loss: float, seconds: float) -> None:
        batches = self.batches_in_epoch()
        self.progress.advance(count_examples(rows), loss, seconds, batches)
        self.previous_fraction = self.fraction
        self.fraction = self.budget_fraction(batches)
        if self.sampler.annealing_mix is not None and self.previous_fraction <= ANNEALING_FROM < self.fraction:
            self.progress.annealing_step = self.progress.step

    def validation_due(self) -> bool:
        """At fixed fractions of the budget. A small corpus could overfit between those, so at least once an epoch."""
        checks = self.recipe.checks
        planned = checks.validations or 1
        if math.floor(self.fraction * planned + 1e-9) > math.floor(self.previous_fraction * planned + 1e-9):
            return True
        affordable_gap = (checks.validation_tokens or 0) / VALIDATION_RATIO / self.recipe.batch.tokens
        gap = max(self.batches_in_epoch(), MIN_STEPS_BETWEEN_VALIDATIONS, affordable_gap)
        return self.progress.step - self.progress.validated_step >= gap or self.is_over()

    def record_validation(self, loss: float) -> bool:
        """Whether these are the weights to keep. After too many overfitted validations, this plans an early stop."""
        progress = self.progress
        if not math.isfinite(loss):
            raise Diverged(f"The validation loss became NaN or infinite at step {progress.step:,}")
        margin = OVERFIT_MARGIN if self.is_over() and self.favours_last_weights() else 1.0
        is_best = progress.record_validation(loss, margin)
        if 0 < self.recipe.checks.patience <= progress.overfitted and not progress.stop_step:
            progress.stop_step = math.ceil((1 + COOLDOWN) * progress.step)
        return is_best

    def favours_last_weights(self) -> bool:
        """Whether the last weights, at a rate of 0, are likely the best even with a slightly higher validation loss."""
        optim = self.recipe.optim
        # A fine-tune's few validation pairs are noisy, and its last weights have forgotten least.
        is_fine_tune = bool(self.recipe.from_)
        is_annealed = self.progress.annealing_step > 0
        # When the sampled softmax ends, smoothing spreads to rare tokens. That adds 1% to the loss, and costs no BLEU.
        has_smoothing_spread = optim.sampled_softmax and optim.label_smoothing > 0
        return is_fine_tune or is_annealed or has_smoothing_spread

    def checkpoint_due(self) -> bool:
        """Asking starts the wait for the next one."""
        if self.progress.seconds - self.saved_at < self.recipe.checks.checkpoint_seconds:
            return False
        self.saved_at = self.progress.seconds
        return True
