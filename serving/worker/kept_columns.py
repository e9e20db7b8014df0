"""Chooses the columns that are logged although the answering version does not read them.

They are those that another served version reads, those that clickgate.yaml gives a role, and
`serving.log_columns`. Nothing else that a request sends is stored.
"""

from clickgate.config.blend import parse_blend
from clickgate.ingestion.values.chunks import folded
from clickgate.objectives import objectives_of
from clickgate.serving.lineup import Lineup, ServedVersion
from clickgate.serving.worker.settings import LiveSettings


class KeptColumns:
    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._chosen: tuple[object, object, dict[ServedVersion, list[str]]] = (None, None, {})

    def of(self, served: ServedVersion, lineup: Lineup) -> list[str]:
        """Return the further columns to log for the rows that `served` answers."""
        for_config, for_lineup, chosen = self._chosen
        if for_config is not (config := self._settings.config) or for_lineup is not lineup:
            schemas = [*(member.model.schema for member in lineup.members), config.log_schema]
            read = [name for schema in schemas for name, _ in schema.log_fields]
            wanted = {folded(name): name for name in (*read, *config.columns_to_log)}
            for objective in (objective for schema in schemas for objective in objectives_of(schema)):
                wanted.pop(folded(objective.name), None)
            chosen = {
                member: [name for key, name in wanted.items() if key not in member.read_names]
                for member in lineup.members
            }
            self._chosen = config, lineup, chosen
        return chosen[served]

    def when_exploring(self, served: ServedVersion, lineup: Lineup) -> list[str]:
        """As `of`, with the numbers that `rank_by` reads: another version's estimate blends them anew."""
        config = self._settings.config
        blended = parse_blend(config.rank_by).names if config.rank_by else ()
        numbers = (
            n for n in blended if n not in config.objective_names and folded(n) not in served.read_names
        )
        return [*dict.fromkeys((*self.of(served, lineup), *numbers))]
