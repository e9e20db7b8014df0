"""Follows clickgate.yaml, for the settings that take effect without a restart."""

import logging
from pathlib import Path

from clickgate.config import Config
from clickgate.config.loading import CONFIG_FILE, read_config
from clickgate.errors import InputError

logger = logging.getLogger(__name__)


class LiveSettings:
    """`config` is the last version of the file that was valid."""

    def __init__(self, root: Path, config: Config) -> None:
        self._file, self.config = root / CONFIG_FILE, config
        self._text = self._file.read_bytes()

    def follow(self) -> None:
        try:
            if (text := self._file.read_bytes()) != self._text:
                self._text = text
                self.config = read_config(self._file.parent)
        except InputError as error:
            logger.warning("The service keeps its earlier settings: %s", error)
        except OSError:  # An editor may have moved it away for a moment.
            pass
