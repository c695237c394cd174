"""A list that may be larger than memory: an Arrow file of compressed batches, read a batch at a time.

A `datasets.Dataset` would do the same, but importing it takes seconds, and it keeps a user's text in a named cache.
"""

import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, groupby, islice
from tempfile import SpooledTemporaryFile
from typing import Any, TypeVar

T = TypeVar("T")

CHUNK = 2048  # rows
IN_MEMORY = 2**22  # bytes. The file has no name, so it is gone when the process is, however that ends.


class ArrowRows(Sequence[T]):
    """Its rows are all texts, or all tuples whose fields are texts, whole numbers and lists of texts."""

    def __init__(self, rows: Iterable[T] = ()) -> None:
        import pyarrow as pa

        rows = iter(rows)
        head: list[Any] = list(islice(rows, 1))
        self.kind: Any = type(head[0]) if head else str
        types = {str: pa.large_string(), int: pa.int64()}
        fields = [""] if self.kind is str else head[0]
        self.schema = pa.schema(
            (str(at), types.get(type(each), pa.list_(types[str]))) for at, each in enumerate(fields)
        )
        columns = ([chunk] if self.kind is str else zip(*chunk, strict=True) for chunk in chunks(chain(head, rows)))
        self.write(pa.record_batch(list(map(list, each)), self.schema) for each in columns)

    def write(self, batches: Iterable[Any]) -> None:
        import pyarrow as pa

        file, self.starts = SpooledTemporaryFile(IN_MEMORY), [0]  # noqa: SIM115
        weakref.finalize(self, file.close)
        serial = {"use_threads": False}  # a thread's memory stays with it
        with pa.ipc.new_file(file, self.schema, options=pa.ipc.IpcWriteOptions(compression="lz4", **serial)) as writer:
            for batch in filter(len, batches):
                writer.write_batch(batch)
                self.starts.append(self.starts[-1] + len(batch))
        self.reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(**serial))

    def rows_of(self, batch: Any) -> Iterable[T]:
        columns = [column.to_pylist() for column in batch.columns]
        return columns[0] if self.kind is str else map(partial(tuple.__new__, self.kind), zip(*columns, strict=True))

    def __len__(self) -> int:
        return self.starts[-1]

    def __iter__(self) -> Iterator[T]:
        return self.iterate_from(0)

    def iterate_from(self, start: int) -> Iterator[T]:
        first = bisect_right(self.starts, start) - 1
        batches = (self.reader.get_batch(number) for number in range(first, len(self.starts) - 1))
        return islice(chain.from_iterable(map(self.rows_of, batches)), start - self.starts[first], None)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return self.take(chosen) if isinstance(index, slice) else self.take([chosen])[0]

    def take(self, indices: Iterable[int]) -> list[T]:
        """Fastest in rising order."""
        rows: list[T] = []
        for end, some in groupby(indices, key=lambda index: bisect_right(self.starts, index)):
            rows += self.rows_of(self.reader.get_batch(end - 1).take([at - self.starts[end - 1] for at in some]))
        return rows

    def filter(self, keep: Sequence[bool]) -> "ArrowRows[T]":
        kept = ArrowRows[T]()
        kept.kind, kept.schema = self.kind, self.schema
        spans = enumerate(zip(self.starts, self.starts[1:], strict=False))
        kept.write(self.reader.get_batch(number).filter(keep[start:end]) for number, (start, end) in spans)
        return kept


def chunks(rows: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    rows = iter(rows)
    while chunk := list(islice(rows, size or CHUNK)):
        yield chunk


def take(rows: Sequence[T], indices: Iterable[int]) -> list[T]:
    return rows.take(indices) if isinstance(rows, ArrowRows) else [rows[index] for index in indices]


def subset(rows: Sequence[T], keep: Any) -> Sequence[T]:
    """`keep` is an array with a truth value for each row. Rows on disk stay on disk."""
    import numpy as np  # here, like pyarrow, so that a mistyped flag is answered without them

    if (keep := np.asarray(keep, bool)).all():
        return rows
    return rows.filter(keep) if isinstance(rows, ArrowRows) else list(compress(rows, keep))
