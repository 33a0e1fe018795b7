"""PyTorch's tensors in zero-copy memory. The backend "ccl" itself needs no import."""

from ._tensors import zeros

__all__ = ["zeros"]
