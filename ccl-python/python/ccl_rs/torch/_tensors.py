"""Tensors that are not simply memory, and tensors in the library's own."""

from collections.abc import Sequence

import torch

from .. import _core
from .._errors import InvalidArgumentError
from .._memory import shared_bytes


def zeros(*size: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    """As `torch.zeros`, in memory that the other ranks of the host read without a copy."""
    like = torch.empty(*size, dtype=dtype, device="meta")
    if like.nbytes == 0:
        return torch.empty_like(like, device="cpu")
    return torch.frombuffer(shared_bytes(like.nbytes), dtype=like.dtype).view(like.shape)


def plain(tensor: torch.Tensor, is_written: bool) -> torch.Tensor:
    """A tensor whose memory holds this one's values. The core asks for it whenever it has a doubt."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        from torch.distributed._functional_collectives import AsyncCollectiveTensor

        if not isinstance(tensor, AsyncCollectiveTensor):
            raise InvalidArgumentError(
                f"a {type(tensor).__name__} has no memory of its own: pass a plain tensor"
            )
        return plain(tensor.trigger_wait(), is_written)
    if not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidArgumentError(f"the tensor is on {tensor.device}, but must be on the CPU or on CUDA")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InvalidArgumentError("the tensor is sparse, nested or quantized, which this call does not take")
    if not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    if is_written:
        raise InvalidArgumentError("the tensor is written, but it is a conjugated or negated view")
    return tensor.resolve_conj().resolve_neg()


def flat_copy(tensors: list[torch.Tensor], is_filled: bool) -> torch.Tensor:
    """What the core uses in place of CUDA tensors that don't lie end to end."""
    flat = tensors[0].new_empty(sum(it.numel() for it in tensors))
    if is_filled:
        for part, tensor in zip(_parts(flat, tensors), tensors):
            overwrite(part, tensor)
    return flat


def spread(flat: torch.Tensor, tensors: list[torch.Tensor]) -> None:
    """The reverse of `flat_copy`."""
    for part, tensor in zip(_parts(flat, tensors), tensors):
        overwrite(tensor, part)


def _parts(flat: torch.Tensor, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [part.view(it.shape) for part, it in zip(flat.split([it.numel() for it in tensors]), tensors)]


def overwrite(target: torch.Tensor, source: torch.Tensor) -> None:
    """Like the library's own writes, it is unseen by autograd, and works on any tensor."""
    with torch.inference_mode():
        target.data.copy_(source)


def sum_sparse(core: _core.Communicator, tensor: torch.Tensor) -> None:
    """Every rank gathers all entries in rank order, and so adds them alike."""
    if not tensor.is_cpu:
        raise InvalidArgumentError(f"the sparse tensor is on {tensor.device}, but must be on the CPU")
    own = tensor.detach().coalesce()
    description = torch.tensor([len(own.values()), hash((own.sparse_dim(), *own.shape))])
    descriptions = description.new_empty(core.size, 2)
    core.call("allgather", True, description, descriptions, None)
    counts, shapes = descriptions.t().tolist()
    if other := next((rank for rank, shape in enumerate(shapes) if shape != shapes[0]), None):
        raise InvalidArgumentError(f"the sparse tensors of rank 0 and rank {other} differ in shape")

    def gather(rows: torch.Tensor) -> torch.Tensor:
        gathered = rows.new_empty(sum(counts), *rows.shape[1:])
        core.call("allgatherv", True, rows, gathered.split(counts), None)
        return gathered

    indices, values = gather(own.indices().t()).t(), gather(own.values())
    with torch.no_grad():
        tensor.copy_(torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False).coalesce())
