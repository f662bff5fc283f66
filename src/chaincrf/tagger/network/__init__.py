"""The model in torch: its encoders and heads, the device that it runs on, and saving it."""

from chaincrf.errors import MissingExtraError

# Whatever the tagger does in torch imports this package first.
try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("Training, a pretrained encoder or a GPU", "torch") from error
