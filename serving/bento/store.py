"""The workspace's BentoML home. This is the only module that knows how BentoML lays out its stores.

BentoML's own `import_bento` and `delete` work file by file. A kill leaves half a Bento, after which it cannot
list the store, and `import_bento` leaves out the model that lets a Bento stand alone. So BentoML builds in a
scratch home, and whole folders are renamed into this one and out of it.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal


class BentoStore:
    def __init__(self, home: Path) -> None:
        self._home, self._in_transit = home, home / "arriving"

    def folder(self, tag: str, kind: Literal["bentos", "models"] = "bentos") -> Path:
        return self._home.joinpath(kind, *tag.split(":"))

    def model_folders(self, tag: str, model_tag: str) -> list[Path]:
        """Return both places of a Bento's model: the model store, and the copy inside the Bento."""
        return [store.folder(model_tag, "models") for store in (self, BentoStore(self.folder(tag)))]

    def pinned(self) -> list[Path]:
        return sorted(self._home.glob("bentos/*/v*-pinned-*"))

    def of_versions(self, is_wanted: Callable[[str], bool]) -> list[Path]:
        """Return the Bentos and models of the versions whose names are wanted, except pinned Bentos."""
        found = (path for path in self._home.glob("*s/*/v[0-9]*-*") if "-pinned-" not in path.name)
        names = {path: path.name.partition("-")[0] for path in found}
        return [path for path, name in names.items() if name[1:].isdecimal() and is_wanted(name)]

    def adopt(self, scratch: "BentoStore", tag: str, model_tag: str) -> None:
        """Move a Bento and its model here from the home where they were built. Hold the `packaging` lock."""
        model, inside = scratch.model_folders(tag, model_tag)
        shutil.copytree(model, inside)  # As in an exported Bento, so that it starts under any BENTOML_HOME.
        for source, target in (
            (model, self.folder(model_tag, "models")),
            (scratch.folder(tag), self.folder(tag)),
        ):
            self.delete([target] if target.exists() else [])
            shutil.move(source, self._in_transit)
            target.parent.mkdir(parents=True, exist_ok=True)
            self._in_transit.rename(target)
            (target.parent / "latest").write_text(target.name)

    def delete(self, folders: list[Path]) -> None:
        """Delete each folder whole or not at all, and what a killed run left. Hold the `packaging` lock."""
        shutil.rmtree(self._in_transit, ignore_errors=True)
        for folder in folders:
            shutil.rmtree(folder.rename(self._in_transit))
