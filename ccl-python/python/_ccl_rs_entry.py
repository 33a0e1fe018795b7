"""Tells PyTorch of the backend "ccl".

PyTorch runs this at every import, so it stands outside the package, and loads nothing until a group is made.
"""

from typing import Any


def register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("ccl", _create, extended_api=True, devices=["cpu", "cuda"])


def _create(options: Any, _backend_options: object) -> Any:
    import torch

    # Older ones cannot describe a tensor's memory to the core.
    if torch.__version__ < "2.10":
        raise RuntimeError(f'the backend "ccl" needs PyTorch 2.10 or newer, but this is {torch.__version__}')
    from ccl_rs.torch._group import create

    return create(options)
