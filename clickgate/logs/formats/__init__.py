"""One reader a format. Each yields chunks: see `chunks`."""

import itertools
from collections.abc import Iterator

import polars as pl

from clickgate.logs.deliveries import Delivery
from clickgate.logs.formats import delimited, lines
from clickgate.logs.formats.chunks import Request


def read(delivery: Delivery, request: Request) -> Iterator[pl.DataFrame]:
    blocks = lines.blocks(delivery, request.settings.encoding)
    first = next(blocks, None)
    if first is not None:
        yield from delimited.read(itertools.chain([first], blocks), request)
