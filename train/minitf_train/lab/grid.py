"""The runs of a sweep. All of them are checked here, before the first is trained."""

import re
import zlib
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from minitf_hub.corpus.sources import check_sources
from minitf_hub.errors import UserError
from minitf_hub.store.layout import RECIPE_FILE
from minitf_train.recipes.request import flag, flat_settings, load_recipe, read_settings, requested_recipe
from minitf_train.recipes.schema import Recipe

MOST_RUNS = 1000
SOURCES = ("data", "valid", "test")


class Point(NamedTuple):
    varied: dict[str, Any]  # by dotted key
    seed: int
    settings: dict[str, Any]  # all that the user gave for this run
    request: Recipe
    folder: Path

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.varied.items()) or "the recipe"


class Grid(NamedTuple):
    folder: Path
    points: list[Point]  # every combination with the first seed comes first, so that a part of a sweep says something


def plan_grid(
    recipe: str | Path | None, vary: Mapping[str, Sequence[Any]], seeds: int, settings: dict[str, Any], folder: Path
) -> Grid:
    keys = list(read_settings(dict.fromkeys(vary)))
    if "seed" in keys or seeds < 1:
        raise UserError("Give the number of seeds as --seeds, from 1 up. They count on from --seed.")
    for key, values in zip(keys, vary.values(), strict=True):
        if isinstance(values, str) or not values or len(set(map(str, values))) < len(values):
            raise UserError(f"--vary {key} needs a list of different values, such as {key}=A,B.")
    if seeds * prod(map(len, vary.values())) > MOST_RUNS:
        raise UserError(f"That is more than {MOST_RUNS:,} runs, the limit for a sweep.")

    shared = read_settings(settings)
    first_seed = shared.get("seed", 0)
    points = []
    for seed, values in product(range(first_seed, first_seed + seeds), product(*vary.values())):
        varied = dict(zip(keys, values, strict=True))
        own = shared | read_settings(varied) | {"seed": seed}
        request = requested_recipe(recipe, own, resume=False, folder=None)[1]
        check_sources([*request.data, *request.valid, *request.test])
        points.append(Point(varied, seed, own, request, folder / folder_name(varied, seed)))
    check_folder(folder, points)
    return Grid(folder, points)


def folder_name(varied: dict[str, Any], seed: int) -> str:
    parts = []
    for key, value in varied.items():
        text = str(value)
        if not re.fullmatch(r"[\w.+-]{1,24}", text):  # such as a path
            text = f"{zlib.crc32(text.encode()):08x}"
        parts.append(f"{key.rpartition('.')[2]}-{text}")
    return "_".join([*parts, f"seed-{seed}"])


def check_folder(folder: Path, points: Sequence[Point]) -> None:
    """It is new, or holds runs of this very sweep. More values and more seeds may be added to one."""
    begun = [point for point in points if (point.folder / RECIPE_FILE).exists()]
    has_files = folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*"))
    if has_files and not begun and not any(point.folder.exists() for point in points):
        raise UserError(f"{folder} holds something else than this sweep, and is left as it is. Name another folder.")
    for point in begun:
        stored = flat_settings(load_recipe(point.folder / RECIPE_FILE))
        for key, value in flat_settings(point.request).items():
            if value is not None and wherever(key, value) != wherever(key, stored[key]):
                raise UserError(
                    f"{flag(key)} was {stored[key]} in {point.folder}, and is {value} now. To go on with that sweep, "
                    "repeat its command. For another, name another --output-dir."
                )


def wherever(key: str, value: Any) -> Any:
    """The data may have moved. Runs that turn out to have held out other data are said not to compare."""
    return [Path(source).name for source in value] if key in SOURCES else value
