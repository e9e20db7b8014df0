"""Copies a raw file with some rows blanked or rewritten. Every other row keeps its text and its line."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as arrow_parquet

from clickgate.config import Config
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.formats import lines, parquet
from clickgate.ingestion.values.chunks import LINE, Request, folded


@dataclass(frozen=True)
class Changes:
    """What a copy has in place of the file's own rows, by line. It is false if nothing changes."""

    blanked: set[int] = field(default_factory=set)
    """These rows become spaces, or nulls in Parquet."""
    texts: Mapping[int, str] = field(default_factory=dict)
    """The new lines of a text file."""
    lists: Mapping[str, Mapping[int, list[str]]] = field(default_factory=dict)
    """The new cells of a Parquet file's lists, by the column's folded name."""

    def __bool__(self) -> bool:
        return bool(self.blanked or self.texts or self.lists)


class Copier:
    """Gives the lines of one delivered file, and writes changed copies of it."""

    def __init__(self, delivery: Delivery, config: Config) -> None:
        self._delivery, self._config = delivery, config
        self.is_parquet = parquet.is_parquet(delivery)

    def write(self, changes: Changes, target: Path, name: str = "") -> None:
        """The copy is packed as `name` implies."""
        with fsspec.open(target, "wb", compression=fsspec.utils.infer_compression(name)) as copy:
            if self.is_parquet:
                self._write_parquet(changes, copy)
                return
            with io.TextIOWrapper(copy, self._encoding, "surrogateescape", "") as text:
                for number, line in self.numbered_lines():
                    if number in changes.blanked:
                        cells = line.rstrip("\r\n")
                        text.write(self.spaces_for(cells) + line[len(cells) :])
                    else:
                        text.write(changes.texts.get(number, line))

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        with self._delivery.open() as stream:
            yield from enumerate(io.TextIOWrapper(stream, self._encoding, "surrogateescape", ""), 1)

    def spaces_for(self, text: str) -> str:
        """Spaces that take as many bytes of the file as `text` does."""
        mark, space, whole = (len(one.encode(self._encoding, "surrogateescape")) for one in ("", " ", text))
        return " " * ((whole - mark) // (space - mark))

    @cached_property
    def _encoding(self) -> str:
        """Detected as for a file to score: an old encoding is accepted, since bytes are only copied."""
        return lines.encoding_of(self._delivery, Request(self._config.source, optional_label=LINE))

    def _write_parquet(self, changes: Changes, copy: io.BufferedIOBase) -> None:
        with self._delivery.open() as stream:
            file = arrow_parquet.ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()))
            schema, first = pa.schema(one.with_nullable(True) for one in file.schema_arrow), 1
            with arrow_parquet.ParquetWriter(copy, schema, compression="zstd") as writer:
                for batch in file.iter_batches():
                    numbers = np.arange(first, first + len(batch))
                    columns = [
                        self._changed(name, column, numbers, changes)
                        for name, column in zip(schema.names, batch.columns, strict=True)
                    ]
                    writer.write_batch(pa.record_batch(columns, schema))
                    first += len(batch)

    def _changed(self, name: str, column: pa.Array, numbers: np.ndarray, changes: Changes) -> pa.Array:
        """A part of a Parquet file's column, whose rows have these `numbers`, as the copy has it."""
        # A dictionary would carry the values that have gone along.
        cells = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        places, lists = np.arange(len(cells)), changes.lists.get(folded(name), {})
        if len(rewritten := np.flatnonzero(np.isin(numbers, list(lists)))):
            new, separator = [lists[n] for n in numbers[rewritten]], self._config.columns.separator_of(name)
            spelled = new if pa.types.is_nested(cells.type) else [separator.join(one) or None for one in new]
            places[rewritten] = len(cells) + np.arange(len(new))
            cells = pa.concat_arrays([cells, pa.array(spelled).cast(cells.type)])
        return cells.take(pa.array(places, mask=np.isin(numbers, list(changes.blanked)))).cast(column.type)
