"""Runs the commands of a page of the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

from clickgate.runtime.children import child, free_port

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def run(page, language, interpreter, folder):
    script = re.sub(r"\b3000\b", str(free_port()), blocks(page, language))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    with child([*interpreter, script], environment=path, folder=folder, stdout=subprocess.PIPE) as process:
        assert process.wait(1_200) == 0
        return process.stdout.read()
