"""The short cut in importing Feast works in our own processes, and a user's process never sees it."""

import subprocess
import sys

import pytest

from tests.serving import rig

pytestmark = pytest.mark.integration

USERS_PROGRAM = """
import sys, warnings
import ibis, numba, polars, typeguard
import clickgate

backend = ibis.duckdb.connect()
ibis.set_backend(backend)
model = clickgate.load(sys.argv[1])
before = typeguard.typechecked, list(warnings.filters)

model.predict(polars.DataFrame({"ad_id": ["ad-0"], "user_id": ["user-0"]}))

assert (typeguard.typechecked, warnings.filters) == before
assert ibis.get_backend() is backend
assert "torch" in sys.modules, "Feast no longer imports torch, so it need not be hidden"
import feast.torch_wrapper
assert feast.torch_wrapper.get_torch().ones(1) == 1
try:
    feast.Entity(name=1)
except typeguard.TypeCheckError:
    print("untouched")
"""

OUR_PROGRAM = """
import sys
import typeguard
from clickgate.feature_repo.importing import import_feast
from clickgate.runtime.importing import claim_process

before = typeguard.typechecked
claim_process()
import_feast()

assert "torch" not in sys.modules
assert typeguard.typechecked is before and "_NoTorch" not in repr(sys.meta_path)
import feast
# typeguard would refuse this name, had it recompiled the class.
assert feast.Entity(name=1, value_type=feast.ValueType.STRING).name == 1
print("short")
"""


def run(program, *arguments):
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_scoring_leaves_a_users_typeguard_torch_warning_filters_and_ibis_alone(make_workspace):
    world = rig.with_features(make_workspace("demo"), rows=200)
    assert run(USERS_PROGRAM, world.workspace.root) == "untouched"


def test_our_own_process_imports_feast_without_torch_or_recompiling():
    assert run(OUR_PROGRAM) == "short"
