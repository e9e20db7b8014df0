"""Tells a partition in which late clicks changed a few labels from one that a model has to learn anew.

A correction replaces a partition of the log by one under a new path. While the changed labels are few, the
new path is the original one plus a mark that counts them. A model that learned the original may then go on
learning, and gets those labels at its next full retrain. After a larger correction the path is unrelated.
"""

import re
import uuid
from collections.abc import Iterable
from pathlib import PurePosixPath

from clickgate.storage import partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.partitions import Partition

_MARK = re.compile(r"_corrected-(\d+)-[0-9a-f]+(?=\.parquet$)")
_SMALL_SHARE = 0.02
"""Of a partition's clicks. It is about the most by which a model's click rate is then too low."""
_HANDFUL = 3


def is_small(changed: int, total: int) -> bool:
    """Whether so many changed labels, among `total` clicks, are too few to change what they show."""
    return changed <= max(_HANDFUL, _SMALL_SHARE * total)


def name_after(partition: Partition, new_clicks: int, clicks: int) -> str | None:
    """The name of the partition once it has gained `new_clicks`, or None if that is no small correction."""
    mark = _MARK.search(partition.path)
    gained = new_clicks + (int(mark[1]) if mark else 0)
    stem = PurePosixPath(original(partition.path)).stem
    return f"{stem}_corrected-{gained}-{uuid.uuid4().hex[:12]}" if is_small(gained, clicks) else None


def original(path: str) -> str:
    """The path that a partition had before any small correction."""
    return _MARK.sub("", path)


def any_outdated(ledger: Ledger, learned: Iterable[str]) -> bool:
    """Whether any of these partitions of the log was removed, or corrected in more than a few labels."""
    removed = partitions.removed(ledger, partitions.LOG)
    suspects = {original(path) for path in learned} & {original(partition.path) for partition in removed}
    if not suspects:
        return False
    stored = partitions.stored(ledger, partitions.LOG)
    return bool(suspects - {original(partition.path) for partition in stored})
