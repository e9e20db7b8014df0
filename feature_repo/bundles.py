"""Makes the native library's bundles from Feast, and keeps the champion's in the file store for a fleet."""

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.feature_repo import publishing
from clickgate.features.published import PublishedFeatures
from clickgate.features.store import FeatureStore
from clickgate.features.views import views
from clickgate.registry import deployments, versions
from clickgate.storage import records
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage

FLEET_FILE = "native/model.bundle"
_RECORD = "fleet-bundle"


class _Written(Frozen):
    contents: str = ""
    """A text that changes whenever the bundle would. It is empty while there is no file."""


def bundle_of(
    storage: Storage,
    config: Config,
    store: FeatureStore,
    state: PublishedFeatures,
    version: versions.Version,
    cpu: str,
) -> bytearray:
    """The caller holds `state`, which `publishing.publish_and_hold` gave."""
    from clickgate.scoring.library import bundle, cpus, snapshot

    features = snapshot.read(storage, store, state, version.manifest.log_schema)
    content = versions.read_file(storage.files, version, MODEL_FILE)
    return bundle.build(version.name, content, features, config, cpus.LEVELS[cpu].lanes)


def follow_champion(storage: Storage, config: Config, store: FeatureStore) -> None:
    """Bring `FLEET_FILE` up to date. Without `serving.native_cpu` it is deleted, as erasing would miss it."""
    cpu, ledger = config.serving.native_cpu, storage.ledger
    if not cpu and not (ledger.record(_RECORD, _Written) or _Written()).contents:
        return
    # The lock also keeps a slow writer from putting an older champion over a newer one.
    with publishing.publish_and_hold(storage, config, verify=False) as state:
        name, contents = deployments.current(ledger).state.champion, ""
        try:
            if cpu and name:
                champion = deployments.version_or_as_served(ledger, None)
                contents = _contents(storage, config, state, champion)
                if ledger.record(_RECORD, _Written) == _Written(contents=contents) and storage.files.exists(
                    FLEET_FILE
                ):
                    return
                storage.files.write(
                    FLEET_FILE, bytes(bundle_of(storage, config, store, state, champion, cpu))
                )
            else:
                storage.files.remove(FLEET_FILE)
        except (ClickgateError, OSError) as error:
            raise ClickgateError(
                f"{FLEET_FILE} could not be brought up to date, so your servers go on as they were: {error} "
                "What you asked for has been done, and `clickgate ingest` tries the file again."
            ) from error
        with ledger.transaction(routine=True) as connection:
            records.put(connection, _RECORD, _Written(contents=contents))


def _contents(storage: Storage, config: Config, state: PublishedFeatures, champion: versions.Version) -> str:
    from clickgate.scoring.library import cpus, layout_kernel

    tables = {view.name: state.tables[view.name] for view in views(champion.manifest.log_schema)}
    layout = layout_kernel.FORMAT, layout_kernel.layout_of(cpus.LEVELS[str(config.serving.native_cpu)].lanes)
    clock = storage.now() if storage.has_simulated_clock else None
    settings = config.serving.position, config.source.decimal
    model = champion.manifest.checksums[MODEL_FILE]
    return repr((champion.name, model, PublishedFeatures(tables=tables).digest, layout, clock, settings))
