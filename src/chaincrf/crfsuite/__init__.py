"""The interfaces of python-crfsuite and sklearn-crfsuite, on chaincrf's engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chaincrf.crfsuite import utils
from chaincrf.crfsuite.items import ItemSequence
from chaincrf.crfsuite.tagger import Tagger
from chaincrf.crfsuite.trainer import BaseTrainer, CRFSuiteError, Trainer
from chaincrf.errors import require_extra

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
    require_extra("crfsuite", f"chaincrf.crfsuite.{name}", "sklearn")
    if name == "CRF":
        return import_module(f"{__name__}.estimator").CRF
    return import_module(f"{__name__}.{name}")
