"""The model families by name."""

from typing import Literal

Family = Literal[
    "deepfwfm",
    "fm-ftrl",
    "lr",
    "poly2",
    "fm",
    "fwfm",
    "deepfm",
    "nfm",
    "dcn",
    "xdeepfm",
    "dcnv2",
    "finalmlp",
    "mmoe",
]

ONLINE_FAMILY: Family = "fm-ftrl"
"""The family that learns partition by partition. No other reads sparse columns."""
ONE_OBJECTIVE_ONLY = (
    f"{ONLINE_FAMILY} learns one objective, and clickgate.yaml lists further `objectives`. Use another model "
    "without `schedules.update_online`, or give FTRL a workspace of its own"
)
DEFAULT_FAMILY: Family = "deepfwfm"
USUALLY_COMPARED: tuple[Family, ...] = ("lr", "fm", "fwfm", "deepfm", "deepfwfm", ONLINE_FAMILY)
