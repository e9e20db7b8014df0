"""A user's program whose own packages have the names of our tool folders."""

import json
import subprocess
import tempfile
from pathlib import Path

from clickgate.runtime.folders import TOOL_FOLDERS

PROGRAM = """
import json, sys
import feature_repo, serving
import polars, clickgate

scores = clickgate.load(sys.argv[1]).predict(polars.read_csv(sys.argv[2]))
import components, dags, monitoring

assert all(own.THEIRS for own in (feature_repo, serving, components, dags, monitoring))
assert not [name for name in sys.modules if name.startswith(("feature_repo.", "serving.", "monitoring."))]
print(json.dumps(scores.tolist()))
"""


def scores_beside_own_packages(python, workspace, rows, environment=None):
    with tempfile.TemporaryDirectory() as project:
        for name in TOOL_FOLDERS:
            Path(project, name).mkdir()
            Path(project, name, "__init__.py").write_text("THEIRS = True")
        Path(project, "main.py").write_text(PROGRAM)
        command = [python, "main.py", workspace, rows]
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
