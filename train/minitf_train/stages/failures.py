"""Whatever stops a run, it says why, and gives the command that goes on from the last checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minitf_hub.errors import UserError, first_line, is_disk_full, is_out_of_memory
from minitf_hub.store.layout import resume_command
from minitf_train.folder import (
    STATE_FILE,
)
from minitf_train.progress import Diverged
from minitf_train.recipes.schema import Recipe


@contextmanager
def advice_on_failure(recipe: Recipe, folder: Path) -> Iterator[None]:
    def how_to_resume(*flags: object) -> str:
        if not (folder / STATE_FILE).exists():
            advice = f" with {' '.join(map(str, flags))}" if flags else ""
            return f"Training hadn't begun. Start again{advice}."
        return f"The last good checkpoint is kept. To go on from it:\n  {resume_command(folder, *flags)}"

    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"Interrupted. {how_to_resume()}") from None
    except Diverged as error:
        lower = how_to_resume("--optim.learning-rate", f"{(recipe.optim.learning_rate or 0) / 4:g}")
        raise UserError(
            f"{error}. The usual cause is too high a learning rate; in fp16, also try --precision fp32. {lower}"
        ) from None
    except Exception as error:
        if is_disk_full(error):
            raise UserError(
                f"Can't write to {folder}: {first_line(error)}. Free some disk space. {how_to_resume()}"
            ) from None
        if is_out_of_memory(error):
            smaller = max(1, min(recipe.batch.micro_tokens, recipe.batch.tokens or 2048) // 2)
            raise UserError(
                "Out of memory. Lower --batch.micro-tokens, which keeps the batch the same, or else the model's size "
                f"(--model.hidden-size). {how_to_resume('--batch.micro-tokens', smaller)}"
            ) from None
        raise
