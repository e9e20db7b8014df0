"""A child's log records and bars, as the process that started it receives them."""

import logging
from contextlib import contextmanager

from clickgate.runtime import progress


def test_forwarded_records_keep_their_level_and_a_bar_is_drawn_by_the_receiver(monkeypatch, caplog):
    lines, bars, origin = [], [], logging.getLogger("clickgate.training.relayed")
    with progress.forwarding(lines.append, bar_seconds=0), progress.progress_bar("Epoch 1", 5) as advance:
        advance(2)
        origin.info("Silenced")
        origin.warning("100% of\ntwo lines")
        advance(3)

    @contextmanager
    def drawn(*bar):
        bars.append(bar)
        yield bars.append
        bars.append("closed")

    monkeypatch.setattr(progress, "progress_bar", drawn)
    monkeypatch.setattr(origin, "handlers", [caplog.handler])
    caplog.clear()
    with caplog.at_level(logging.WARNING, origin.name), progress.receiving() as receive:
        assert receive("A library printed this.\n") is None
        for line in lines:
            receive(line)
        assert bars == [("Epoch 1", 5), 2, 3, "closed"]
    assert set(caplog.record_tuples) == {(origin.name, logging.WARNING, "100% of\ntwo lines")}
