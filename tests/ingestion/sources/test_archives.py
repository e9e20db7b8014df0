"""A file's content says how it is packed, and only damage is blamed on the file."""

import gzip
import io
import os

import pytest

from clickgate.errors import InputError
from clickgate.ingestion.files import archives, deliveries

TEXT = b"click,site\n1,a\n"


@pytest.mark.parametrize(
    ("name", "content"), [("log.gz", TEXT), ("log.xz", gzip.compress(TEXT))], ids=["plain", "gzip"]
)
def test_a_wrong_suffix_does_not_matter(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with deliveries.find([str(tmp_path / name)])[0].open() as stream:
        assert stream.read() == TEXT


def test_an_outage_of_the_store_is_not_taken_for_a_damaged_archive():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > 100_000:
                raise ConnectionError("the store is down")
            return super().read(size)

    packed = gzip.compress(os.urandom(3 << 20))
    with pytest.raises(ConnectionError):
        archives.unpacked(Failing(packed)).read()
    with pytest.raises(InputError, match="truncated or damaged"):
        archives.unpacked(io.BytesIO(packed[:-99])).read()
