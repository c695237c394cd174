import numpy as np
import pytest

from minitf_hub.corpus.pairs import Pair
from minitf_hub.formats.arrow_rows import ArrowRows, subset

NUMBERS = range(5000)


@pytest.mark.parametrize(
    "rows",
    [
        [f"好 {n}" for n in NUMBERS],
        [(n, ["a"] * (n % 3)) for n in NUMBERS],
        [Pair(f"好{n}", "", "a.tsv, line", n) for n in NUMBERS],
        [],
    ],
    ids=["texts", "rows", "pairs", "nothing"],
)
def test_rows_on_disk_behave_as_the_list_of_them(rows):
    stored, keep = ArrowRows(iter(rows)), np.arange(len(rows)) % 2500 > 2100
    assert (len(stored), list(stored), stored[::777], stored[-2:]) == (len(rows), rows, rows[::777], rows[-2:])
    assert list(stored.iterate_from(2050)) == rows[2050:]
    assert list(subset(stored, keep)) == subset(rows, keep) == rows[2101:2500] + rows[4601:]
    assert {type(row) for row in stored} == {type(row) for row in rows}
