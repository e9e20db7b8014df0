"""What the ledger keeps of a version."""

from benchmarks.inputs.manifests import untrained
from clickgate.ingestion.sources.simulator import START
from clickgate.registry import versions


def test_the_list_of_partitions_stays_in_the_versions_folder_and_out_of_the_ledger(workspace):
    manifest = untrained("lr", workspace.config.log_schema, START)
    lineage = manifest.lineage.model_copy(update={"partitions": ("first", "second")})
    version = versions.register(
        workspace.storage, {}, manifest.model_copy(update={"lineage": lineage}), "print"
    )

    assert version.manifest.lineage.partitions == ()
    assert versions.whole_manifest(workspace.files, version).lineage == lineage
