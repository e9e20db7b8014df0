"""The model families that the torch trainer fits. A new one is a short file here and a line below."""

from clickgate.models.families.dcn import DeepAndCross
from clickgate.models.families.dcnv2 import DCNv2
from clickgate.models.families.deepfm import DeepFM
from clickgate.models.families.deepfwfm import DeepFwFM
from clickgate.models.families.finalmlp import FinalMLP
from clickgate.models.families.fm import FM
from clickgate.models.families.fwfm import FwFM
from clickgate.models.families.lr import LogisticRegression
from clickgate.models.families.mmoe import MMoE
from clickgate.models.families.nfm import NFM
from clickgate.models.families.poly2 import Poly2
from clickgate.models.families.xdeepfm import XDeepFM
from clickgate.models.network import Network

FAMILIES: dict[str, type[Network]] = {
    "lr": LogisticRegression,
    "poly2": Poly2,
    "fm": FM,
    "fwfm": FwFM,
    "deepfm": DeepFM,
    "nfm": NFM,
    "dcn": DeepAndCross,
    "dcnv2": DCNv2,
    "finalmlp": FinalMLP,
    "mmoe": MMoE,
    "xdeepfm": XDeepFM,
    "deepfwfm": DeepFwFM,
}
