"""The model families by name."""

from typing import Literal

Family = Literal[
    "deepfwfm", "fm-ftrl", "lr", "poly2", "fm", "fwfm", "deepfm", "nfm", "dcn", "xdeepfm", "dcnv2", "finalmlp"
]

ONLINE_FAMILY: Family = "fm-ftrl"
"""The family that learns partition by partition. No other reads sparse columns."""
DEFAULT_FAMILY: Family = "deepfwfm"
USUALLY_COMPARED: tuple[Family, ...] = ("lr", "fm", "fwfm", "deepfm", "deepfwfm", ONLINE_FAMILY)
