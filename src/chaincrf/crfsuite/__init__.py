"""The interfaces of python-crfsuite and sklearn-crfsuite, on chaincrf's engine."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from chaincrf.crfsuite import utils
from chaincrf.crfsuite.items import ItemSequence
from chaincrf.crfsuite.tagger import Tagger
from chaincrf.crfsuite.trainer import BaseTrainer, CRFSuiteError, Trainer
from chaincrf.errors import MissingExtraError

if TYPE_CHECKING:
    from chaincrf.crfsuite import metrics, scorers
    from chaincrf.crfsuite.estimator import CRF

__all__ = [
    "CRF", "BaseTrainer", "CRFSuiteError", "ItemSequence", "Tagger", "Trainer", "metrics",
    "scorers", "utils",
]  # fmt: skip

CRFSUITE_VERSION = "0.12.2"
"""The version of CRFsuite whose options and files these are."""


def __getattr__(name: str) -> Any:
    """Import `CRF`, `metrics` and `scorers` on first use, since only they need scikit-learn."""
    if name not in ("CRF", "metrics", "scorers"):
        raise AttributeError(f"module 'chaincrf.crfsuite' has no attribute {name!r}")
    if find_spec("sklearn") is None:
        raise MissingExtraError(f"chaincrf.crfsuite.{name}", "crfsuite")
    if name == "CRF":
        return import_module(f"{__name__}.estimator").CRF
    return import_module(f"{__name__}.{name}")
