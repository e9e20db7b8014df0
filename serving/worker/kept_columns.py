"""Chooses the columns that are logged although the answering version does not read them.

They are those that another served version reads, those that clickgate.yaml gives a role, and
`serving.log_columns`. Nothing else that a request sends is stored.
"""

import logging
from pathlib import Path

from clickgate.config import Config
from clickgate.config.loading import CONFIG_FILE, read_config
from clickgate.errors import InputError
from clickgate.ingestion.values.chunks import folded
from clickgate.objectives import objectives_of
from clickgate.serving.lineup import Lineup, ServedVersion

logger = logging.getLogger(__name__)


class KeptColumns:
    def __init__(self, root: Path, config: Config) -> None:
        self._file, self._config = root / CONFIG_FILE, config
        self._settings_text = self._file.read_bytes()
        self._chosen: tuple[object, object, dict[ServedVersion, list[str]]] = (None, None, {})

    def follow(self) -> None:
        """Take in an edit of clickgate.yaml, so that a column is kept from the moment that it is listed."""
        try:
            if (text := self._file.read_bytes()) != self._settings_text:
                self._settings_text = text
                self._config = read_config(self._file.parent)
        except InputError as error:
            logger.warning("The same columns are logged as before: %s", error)
        except OSError:  # An editor may have moved it away for a moment.
            pass

    def of(self, served: ServedVersion, lineup: Lineup) -> list[str]:
        """Return the further columns to log for the rows that `served` answers."""
        for_config, for_lineup, chosen = self._chosen
        if for_config is not (config := self._config) or for_lineup is not lineup:
            schemas = [*(member.model.schema for member in lineup.members), config.log_schema]
            read = [name for schema in schemas for name, _ in schema.log_fields]
            wanted = {folded(name): name for name in (*read, *config.serving.log_columns)}
            for objective in (objective for schema in schemas for objective in objectives_of(schema)):
                wanted.pop(folded(objective.name), None)
            chosen = {
                member: [name for key, name in wanted.items() if key not in member.read_names]
                for member in lineup.members
            }
            self._chosen = config, lineup, chosen
        return chosen[served]
