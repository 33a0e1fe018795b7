"""The methods that PyTorch calls, under the names of all its versions."""

from datetime import timedelta
from typing import Any

from torch import Tensor
from torch._C._distributed_c10d import (
    AllgatherOptions,
    AllreduceCoalescedOptions,
    AllreduceOptions,
    AllToAllOptions,
    BarrierOptions,
    BroadcastOptions,
    GatherOptions,
    ReduceOptions,
    ReduceScatterOptions,
    ScatterOptions,
)
from torch.distributed import Work

from .._errors import InvalidArgumentError
from ._member import Member
from ._options import blocks, counts, only, operation, options
from ._tensors import sum_sparse
from ._untraced import untraced


@untraced
class Collectives:
    """What a process group and a backend have in common."""

    def _bind(self, member: Member) -> None:
        self._member, self._run = member, member.collective
        self._one, self._each = member.core.call, member.core.call_each

    def allreduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        opts, tensor = options(AllreduceOptions, given, named), only(tensors)
        if tensor.is_sparse:
            return self._run(self._sum_sparse, opts, [tensor], "allreduce", tensor, operation(opts))
        return self._run(self._one, opts, [tensor], "allreduce", tensor, tensor, operation(opts))

    def _sum_sparse(self, _name: str, _wait: bool | None, tensor: Tensor, op: str | float) -> None:
        if op != "sum":
            raise InvalidArgumentError(f"op is {op}, but a sparse tensor can only be summed")
        sum_sparse(self._member.core, tensor)

    def allreduce_coalesced(self, tensors: list[Tensor], *given: Any, **named: Any) -> Work:
        opts = options(AllreduceCoalescedOptions, given, named)
        return self._run(self._each, opts, tensors, "allreduce", tensors, tensors, operation(opts))

    def reduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        opts, tensor = options(ReduceOptions, given, named), only(tensors)
        return self._run(self._one, opts, [tensor], "reduce", tensor, tensor, operation(opts), opts.rootRank)

    def broadcast(self, tensors: Any, *given: Any, **named: Any) -> Work:
        opts, tensor = options(BroadcastOptions, given, named), only(tensors)
        return self._run(self._one, opts, [tensor], "broadcast", tensor, tensor, None, opts.rootRank)

    def allgather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        opts, outputs = options(AllgatherOptions, given, named), blocks(outputs)
        return self._run(self._one, opts, outputs, "allgather", only(inputs), outputs, None)

    def all_gather_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        opts = options(AllgatherOptions, given, named)
        return self._run(self._one, opts, [output], "allgather", input, output, None)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        opts = options(AllgatherOptions, given, named)
        return self._run(self._each, opts, outputs, "allgather", inputs, outputs, None)

    def allgather_coalesced(
        self, by_rank: list[list[Tensor]], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        if any(len(outputs) != len(inputs) for outputs in by_rank):
            raise InvalidArgumentError(
                f"each rank's list of outputs must have {len(inputs)}, as the inputs do"
            )
        opts, results = options(AllgatherOptions, given, named), [it for outputs in by_rank for it in outputs]
        return self._run(self._each, opts, results, "allgather", inputs, list(zip(*by_rank)), None)

    def reduce_scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        opts, output = options(ReduceScatterOptions, given, named), only(outputs)
        return self._run(self._one, opts, [output], "reduce_scatter", blocks(inputs), output, operation(opts))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        opts = options(ReduceScatterOptions, given, named)
        return self._run(self._one, opts, [output], "reduce_scatter", input, output, operation(opts))

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        opts = options(ReduceScatterOptions, given, named)
        return self._run(self._each, opts, outputs, "reduce_scatter", inputs, outputs, operation(opts))

    def gather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        opts, outputs = options(GatherOptions, given, named), blocks(outputs)
        return self._run(self._one, opts, outputs, "gather", only(inputs), outputs, None, opts.rootRank)

    def gather_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        opts = options(GatherOptions, given, named)
        return self._run(self._one, opts, [output], "gather", input, output, None, opts.rootRank)

    def scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        opts, output = options(ScatterOptions, given, named), only(outputs)
        return self._run(self._one, opts, [output], "scatter", blocks(inputs), output, None, opts.rootRank)

    # A rank cannot tell whether the others' blocks are even, so both forms of all-to-all are uneven.
    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any) -> Work:
        opts = options(AllToAllOptions, given, named)
        return self._run(self._one, opts, outputs, "alltoallv", inputs, outputs, None)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        *given: Any,
        **named: Any,
    ) -> Work:
        opts = options(AllToAllOptions, given, named)
        size = self._member.core.size
        sent, received = counts(input, input_split_sizes, size), counts(output, output_split_sizes, size)
        return self._run(self._one, opts, [output], "alltoallv", input, output, None, None, 0, sent, received)

    def barrier(self, *given: Any, **named: Any) -> Work:
        opts = options(BarrierOptions, given, named)
        if self._member.gpu.device is not None:
            self._member.finish_gpu(opts.timeout)
        return self._run(self._one, opts, [], "barrier", None, None, None)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self._member.barrier_within(options(BarrierOptions, (timeout,), {}).timeout)

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> Work:
        return self._member.send(only(tensors), dstRank, tag)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> Work:
        return self._member.recv(only(tensors), srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self._member.recv(only(tensors), None, tag)

    def start_coalescing(self, _device: object = None) -> None:
        self._member.start_coalescing()

    def end_coalescing(self, _device: object = None) -> Work:
        return self._member.end_coalescing()

    def set_timeout(self, timeout: timedelta) -> None:
        self._member.set_timeout(timeout)

    def abort(self) -> None:
        self._member.abort()

    def shutdown(self) -> None:
        self._member.shutdown()

    def getBackendName(self) -> str:
        return "ccl"

    def _get_sequence_number_for_group(self) -> int:
        return self._member.calls

    def _set_sequence_number_for_group(self) -> None:
        pass

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single
    recvAnysource = recv_anysource
    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing
