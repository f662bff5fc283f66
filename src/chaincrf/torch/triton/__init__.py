"""The back end for NVIDIA GPUs. Triton itself is imported only when a kernel is first needed."""

from chaincrf.torch.triton.backend import Triton

__all__ = ["Triton"]
