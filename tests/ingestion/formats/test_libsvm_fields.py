"""A libsvm file whose indices fall into fields can feed the field models."""

import numpy as np

import clickgate
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import stored


def test_init_offers_the_fields_and_a_row_that_lacks_one_is_never_shifted(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        (random.integers(2), random.integers(30), 30 + random.integers(8), random.random())
        for _ in range(500)
    ]
    lines = [f"{label} {user}:1 {item}:1 38:{size:.3f}" for label, user, item, size in rows]
    (log := tmp_path / "log.libfm").write_text("\n".join(lines))
    assert "source.format=libsvm-fields" in clickgate.init(tmp_path / "a", source=log).proposal.warnings[0]

    log.write_text("\n".join([*lines, "1 31:1 38:0.5", ""]))
    assert not clickgate.init(tmp_path / "b", source=log).proposal.warnings
    root = clickgate.init(tmp_path / "c", source=log, source_settings={"format": "libsvm-fields"}).workspace
    ingested, workspace = clickgate.ingest(root, log), Workspace.open(root)

    columns = workspace.config.columns
    assert (workspace.config.model, ingested.rows, ingested.quarantined) == ("deepfwfm", 500, 1)
    assert (columns.categorical, columns.numeric) == (("field_1", "field_2"), ("field_3_value",))
    assert stored(workspace)["field_2"].to_list() == [str(item) for _, _, item, _ in rows]
