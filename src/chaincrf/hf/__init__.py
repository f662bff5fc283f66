"""A CRF over any Hugging Face encoder. Importing this registers it with the Auto classes."""
# ruff: noqa: E402

from chaincrf.errors import require_extra

require_extra("hf", "chaincrf.hf", "transformers")

from transformers import AutoConfig, AutoModel, AutoModelForTokenClassification

from chaincrf.hf.aligner import WordAligner
from chaincrf.hf.collator import CRFCollator
from chaincrf.hf.config import CRFConfig
from chaincrf.hf.model import CRFForTokenClassification
from chaincrf.hf.optimizer import create_optimizer
from chaincrf.hf.pipeline import CRFPipeline

__all__ = [
    "CRFCollator",
    "CRFConfig",
    "CRFForTokenClassification",
    "CRFPipeline",
    "WordAligner",
    "create_optimizer",
]

AutoConfig.register(CRFConfig.model_type, CRFConfig, exist_ok=True)
AutoModel.register(CRFConfig, CRFForTokenClassification, exist_ok=True)
AutoModelForTokenClassification.register(CRFConfig, CRFForTokenClassification, exist_ok=True)
