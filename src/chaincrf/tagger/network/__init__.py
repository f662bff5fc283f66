"""The model in torch: its encoders and heads, the device that it runs on, and saving it."""

from chaincrf.errors import require_extra

# Whatever the tagger does in torch imports this package first.
require_extra("torch", "Training, a pretrained encoder or a GPU", "torch")
