"""Rows that come from no file pass the same checks, duplicates and quarantine, and commit their position."""

import json
from dataclasses import dataclass

import polars as pl
import pytest

from clickgate.config.values import Frozen
from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.formats import json_lines
from clickgate.ingestion.intake.batch_intake import BatchIntake
from clickgate.ingestion.storing import replay
from clickgate.ingestion.values.chunks import LINE, REASON, TEXT
from clickgate.storage import batches, partitions, records
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import as_csv, counts, deliver, impressions, new_workspace, stored


class Position(Frozen):
    offset: int


@dataclass
class Messages:
    workspace: Workspace
    texts: list[str]
    first: int = 500

    def chunks(self, request):
        lines = pl.DataFrame({LINE: range(self.first, self.first + len(self.texts)), TEXT: self.texts})
        return json_lines.read(iter([lines.with_columns(pl.lit(None, pl.String).alias(REASON))]), request)

    def require_finished(self, broken_last_line):
        pass

    def placed(self, bad_rows):
        return bad_rows

    def keep_original(self, batch):
        self.workspace.files.write(f"{batch.folder}/original", "\n".join([*self.texts, ""]).encode())

    def commit(self, connection):
        records.put(connection, "position", Position(offset=self.first + len(self.texts)))

    def take_in(self):
        workspace = self.workspace
        draft = batches.Batch(
            id="queue", kind=partitions.LOG, source="queue", status="quarantined", created=workspace.now()
        )
        return BatchIntake(workspace.storage, workspace.config, self, draft).run()


def as_json(rows):
    return [json.dumps(row, default=str) for row in rows]


def position(workspace):
    return workspace.ledger.record("position", Position)


def test_duplicates_of_a_file_are_dropped_and_a_bad_message_is_quarantined_with_its_place(tmp_path):
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(impressions(10)))
    batch = Messages(workspace, [*as_json(impressions(40)), "{"]).take_in()
    assert (counts(batch), position(workspace).offset) == ((30, 10, 1), 541)
    assert quarantine.bad_rows(workspace.files, batch).select("line", "text").rows() == [(540, "{")]
    assert counts(replay(workspace.storage, workspace.config, batch.id)) == (0, 40, 1)


def test_messages_that_fail_a_check_are_quarantined_whole_and_the_source_moves_on(tmp_path):
    workspace = new_workspace(tmp_path)
    batch = Messages(workspace, as_json(row | {"click": "maybe"} for row in impressions(20))).take_in()
    assert (batch.status, stored(workspace).height, position(workspace).offset) == ("quarantined", 0, 520)


def test_the_rows_and_the_position_count_together_or_not_at_all(tmp_path, without_checks):
    class Failing(Messages):
        def commit(self, connection):
            super().commit(connection)
            raise RuntimeError

    workspace, texts = new_workspace(tmp_path), as_json(impressions(20))
    with pytest.raises(RuntimeError):
        Failing(workspace, texts).take_in()
    assert (stored(workspace).height, position(workspace), batches.recent(workspace.ledger)) == (0, None, [])
    assert (Messages(workspace, texts).take_in().rows, position(workspace).offset) == (20, 520)
