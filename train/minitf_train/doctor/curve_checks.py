"""What the shape of the loss curve says about the learning rate and the length of the run."""

import math
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from minitf_train.doctor.finding import Finding
from minitf_train.recipes.schema import ResolvedRecipe

Log = list[dict[str, Any]]  # the lines of metrics.jsonl

FLAT = 0.85  # of the loss of guessing
ENOUGH_STEPS, ENOUGH_EPOCHS = 50, 3
OVERFITTED = 1.05
STILL_FALLING = 0.99  # of the loss halfway through


def check_curves(
    log: Log, recipe: ResolvedRecipe, vocabulary: int, poor_loss: float, epochs: float, ended: bool
) -> Iterator[Finding]:
    guessing, rate = math.log(vocabulary), recipe.optim.learning_rate  # the loss when every token is equally likely
    steps = [line for line in log if "loss" in line]
    valid = [line for line in steps if "valid_loss" in line]
    if trouble := instability(log, guessing):
        cause = f"steps so large that they overshoot. The peak rate is {rate:g}."
        yield Finding("learning-rate-too-high", trouble, cause, f"--optim.learning-rate {min(rate / 4, 0.015):g}")
    if steps and not recipe.optim.warmup and not recipe.from_:
        early = max(line["loss"] for line in steps[:5])
        evidence = (
            f"The first step had a rate of {steps[0]['learning_rate']:.2g}, and the early loss reached {early:.2f}."
        )
        cause = "no warm-up. The first gradients point almost anywhere, and a full step along them does lasting harm."
        yield Finding("no-warm-up", evidence, cause, "--optim.warmup 0.05")
    if trouble or not valid:
        return

    best, last = min(valid, key=lambda line: line["valid_loss"]), valid[-1]
    lowest, warm = best["valid_loss"], ended or steps[-1]["learning_rate"] < max(s["learning_rate"] for s in steps)
    if lowest > FLAT * guessing and last["step"] >= ENOUGH_STEPS and warm and not recipe.from_:
        evidence = (
            f"After {last['step']:,} steps the validation loss is still {lowest:.2f}. Guessing among {vocabulary:,} "
            f"tokens gives {guessing:.2f}."
        )
        cause = f"steps too small to get anywhere. The peak rate is {rate:g}."
        yield Finding("learning-rate-too-low", evidence, cause, f"--optim.learning-rate {max(rate * 10, 1e-3):g}")
    elif last["valid_loss"] > OVERFITTED * lowest + 0.02 and around(steps, last) < around(steps, best):
        evidence = (
            f"The validation loss was lowest at step {best['step']:,} ({lowest:.2f}), and rose to "
            f"{last['valid_loss']:.2f} by step {last['step']:,}, while the training loss fell from "
            f"{around(steps, best):.2f} to {around(steps, last):.2f}. The weights of step {best['step']:,} are kept."
        )
        dropout = min(0.5, (recipe.model.dropout or 0) + 0.1)
        fix = f"more data, --model.dropout {dropout:g}, or a shorter run, such as --steps {best['step']}"
        yield Finding("overfitting", evidence, "the model has begun to memorise its training data.", fix)
    elif (
        ended
        and lowest > poor_loss * guessing
        and last["step"] >= ENOUGH_STEPS
        and (stall := stalled(valid))
        and not recipe.from_
    ):
        cause = "data with little to learn from, a model that is too small for it, or an edit to the model."
        fix = "look at the pairs or the text with `minitf data`, undo any edit, or raise --model.hidden-size"
        yield Finding("stalled", f"{stall} Guessing gives {guessing:.2f}.", cause, fix)
    elif ended and best is last and epochs < ENOUGH_EPOCHS and lowest > poor_loss * guessing:
        evidence = (
            f"The run ended after {last['step']:,} steps and {epochs:.1f} passes over the data, with the validation "
            f"loss at its lowest but still {lowest:.2f}. Guessing gives {guessing:.2f}."
        )
        amount, unit = recipe.budget
        fix = f"--resume --{unit} {4 * amount:g}"
        fix += "" if recipe.from_ else ", or a new run with a smaller --model.hidden-size"
        yield Finding("too-short", evidence, "the budget ran out while the model was still learning.", fix)


def stalled(valid: Log) -> str | None:
    """In a sound run the loss falls to the end, as the learning rate does."""
    last = valid[-1]
    halfway = min(valid, key=lambda line: abs(line["step"] - last["step"] / 2))
    if halfway is last or last["valid_loss"] < STILL_FALLING * halfway["valid_loss"]:
        return None
    return (
        f"From step {halfway['step']:,} to step {last['step']:,} the validation loss only went from "
        f"{halfway['valid_loss']:.2f} to {last['valid_loss']:.2f}."
    )


def instability(log: Log, guessing: float) -> str | None:
    """One batch can be much harder than the next, so only what no batch explains counts."""
    if log and log[-1].get("diverged"):
        return f"The loss or its gradient became NaN or infinite at step {log[-1]['step']:,}."
    steps = [line for line in log if "loss" in line]
    if not steps:
        return None
    first, worst = steps[0]["loss"], max(steps, key=lambda line: line["loss"])
    if worst["loss"] > 1.25 * max(first, guessing):
        return f"The loss spiked to {worst['loss']:.2f} at step {worst['step']:,}. It began at {first:.2f}."

    stretches = np.array_split(np.arange(len(steps)), max(1, min(10, len(steps) // 5)))
    losses = np.array([line["loss"] for line in steps])
    levels = [(np.median(losses[stretch]), steps[stretch[-1]]["step"]) for stretch in stretches]
    for place, (level, step) in enumerate(levels[1:], 1):
        lowest, lowest_step = min(levels[:place])
        if np.quantile(losses[stretches[place]], 0.1) > 1.25 * lowest + 0.3:  # even for its easiest batches
            return f"The training loss rose from {lowest:.2f} by step {lowest_step:,} to {level:.2f} by step {step:,}."
    for earlier, later in pairwise(line for line in steps if "valid_loss" in line):
        if later["valid_loss"] > 1.25 * earlier["valid_loss"] + 0.3 and later["loss"] > 1.25 * earlier["loss"]:
            jump = f"from {earlier['valid_loss']:.2f} to {later['valid_loss']:.2f}"
            return f"The validation loss jumped {jump} at step {later['step']:,}, and the training loss with it."
    return None


def around(steps: Log, line: dict[str, Any]) -> float:
    """The training loss over the few logged steps up to this one."""
    return median([each["loss"] for each in steps if each["step"] <= line["step"]][-5:])
