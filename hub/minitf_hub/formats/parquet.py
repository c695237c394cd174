"""Parquet."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from minitf_hub.errors import UserError, first_line
from minitf_hub.formats.table import Records, Table, from_records
from minitf_hub.formats.text_files import MAX_BYTES, check_expansion


def read_parquet(path: Path) -> Table:
    return from_records(str(path), enumerate(parquet_records(path), 1), "row")


def read_parquet_records(path: Path, titles: Sequence[str], encoding: str | None) -> list[Records]:
    return [(f"{path}, row", enumerate(parquet_records(path), 1))]


def parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            sizes = [file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)]
            packed, size = path.stat().st_size, 0
            check_expansion(path, max(sum(sizes), file.metadata.num_rows), packed)
            # Parquet stores a repeated value once, so each row of a batch could be as large as its whole group.
            for batch in file.iter_batches(batch_size=max(1, min(4096, MAX_BYTES // max([1, *sizes])))):
                size += batch.nbytes
                check_expansion(path, size, packed)
                yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} isn't a readable Parquet file: {first_line(error)}.") from None
