import numpy as np
import pytest

from minitf_hub.files.pairs import Pair
from minitf_hub.files.spool import Spool, subset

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
def test_a_spool_behaves_as_the_list_of_its_rows(rows):
    spool, keep = Spool(iter(rows)), np.arange(len(rows)) % 2500 > 2100
    assert (len(spool), list(spool), spool[::777], spool[-2:]) == (len(rows), rows, rows[::777], rows[-2:])
    assert list(spool.iterate_from(2050)) == rows[2050:]
    assert list(subset(spool, keep)) == subset(rows, keep) == rows[2101:2500] + rows[4601:]
    assert {type(row) for row in spool} == {type(row) for row in rows}
