import os
import subprocess
import sys

import pytest

WAIT = """
from clickgate.scoring.precompiling import compiling_meanwhile
with compiling_meanwhile() as process:
    print(process and process.wait())
"""


@pytest.mark.slow
def test_a_new_install_compiles_its_scoring_kernels_once(tmp_path):
    def run():
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", WAIT], env=variables, text=True).strip()

    assert [run(), run()] == ["0", "None"]
    assert any(tmp_path.rglob("*encode_lists*.nbc"))
