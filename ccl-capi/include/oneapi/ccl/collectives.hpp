/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Collectives, sends and receives.
 *
 * Each takes the parameters shown and then (comm, [stream], [attr], [deps]), and returns an event. It starts once the
 * events in `deps` have finished. Buffers follow the rules of oneapi/ccl.h, and lists of counts are copied.
 */
#ifndef CCL_RS_ONEAPI_CCL_COLLECTIVES_HPP
#define CCL_RS_ONEAPI_CCL_COLLECTIVES_HPP

#include "call.hpp"

namespace ccl {

CCL_RS_UNTYPED(allreduce, allreduce_attr, AllReduce,
               (const void* input, void* output, size_t count, datatype dtype, reduction op),
               data(input, output, count, dtype).start(op, attr.get<allreduce_attr_id::reduction_fn>()))
CCL_RS_TYPED(allreduce, allreduce_attr, (const T* input, T* output, size_t count, reduction op),
             (input, output, count, dtype, op))

CCL_RS_UNTYPED(reduce, reduce_attr, Reduce,
               (const void* input, void* output, size_t count, datatype dtype, reduction op, int root),
               data(input, output, count, dtype).root(root).start(op, attr.get<reduce_attr_id::reduction_fn>()))
CCL_RS_TYPED(reduce, reduce_attr, (const T* input, T* output, size_t count, reduction op, int root),
             (input, output, count, dtype, op, root))

/** `count` is that of the output. */
CCL_RS_UNTYPED(reduce_scatter, reduce_scatter_attr, ReduceScatter,
               (const void* input, void* output, size_t count, datatype dtype, reduction op),
               data(input, output, count, dtype).start(op, attr.get<reduce_scatter_attr_id::reduction_fn>()))
CCL_RS_TYPED(reduce_scatter, reduce_scatter_attr, (const T* input, T* output, size_t count, reduction op),
             (input, output, count, dtype, op))

CCL_RS_UNTYPED(broadcast, broadcast_attr, Broadcast, (void* buffer, size_t count, datatype dtype, int root),
               data(buffer, buffer, count, dtype).root(root).start())
CCL_RS_TYPED(broadcast, broadcast_attr, (T* buffer, size_t count, int root), (buffer, count, dtype, root))

CCL_RS_UNTYPED(broadcast, broadcast_attr, Broadcast,
               (const void* input, void* output, size_t count, datatype dtype, int root),
               data(input, output, count, dtype).root(root).start())
CCL_RS_TYPED(broadcast, broadcast_attr, (const T* input, T* output, size_t count, int root),
             (input, output, count, dtype, root))

/** In this and allgatherv, an `input` that equals `output` stands for this rank's block of it. */
CCL_RS_UNTYPED(allgather, allgather_attr, AllGather, (const void* input, void* output, size_t count, datatype dtype),
               data(input, output, count, dtype).gathering().start())
CCL_RS_TYPED(allgather, allgather_attr, (const T* input, T* output, size_t count), (input, output, count, dtype))

CCL_RS_UNTYPED(allgatherv, allgatherv_attr, AllGatherV,
               (const void* input, size_t count, void* output, const vector_class<size_t>& counts, datatype dtype),
               data(input, output, count, dtype).recv_counts(counts).gathering().start())
CCL_RS_TYPED(allgatherv, allgatherv_attr, (const T* input, size_t count, T* output, const vector_class<size_t>& counts),
             (input, count, output, counts, dtype))

CCL_RS_UNTYPED(alltoall, alltoall_attr, AllToAll, (const void* input, void* output, size_t count, datatype dtype),
               data(input, output, count, dtype).start())
CCL_RS_TYPED(alltoall, alltoall_attr, (const T* input, T* output, size_t count), (input, output, count, dtype))

CCL_RS_UNTYPED(alltoallv, alltoallv_attr, AllToAllV,
               (const void* input, const vector_class<size_t>& sent, void* output,
                const vector_class<size_t>& received, datatype dtype),
               data(input, output, 0, dtype).send_counts(sent).recv_counts(received).start())
CCL_RS_TYPED(alltoallv, alltoallv_attr,
             (const T* input, const vector_class<size_t>& sent, T* output, const vector_class<size_t>& received),
             (input, sent, output, received, dtype))

CCL_RS_UNTYPED(gather, gather_attr, Gather, (const void* input, void* output, size_t count, datatype dtype, int root),
               data(input, output, count, dtype).root(root).start())
CCL_RS_TYPED(gather, gather_attr, (const T* input, T* output, size_t count, int root),
             (input, output, count, dtype, root))

CCL_RS_UNTYPED(scatter, scatter_attr, Scatter,
               (const void* input, void* output, size_t count, datatype dtype, int root),
               data(input, output, count, dtype).root(root).start())
CCL_RS_TYPED(scatter, scatter_attr, (const T* input, T* output, size_t count, int root),
             (input, output, count, dtype, root))

CCL_RS_UNTYPED(send, pt2pt_attr, Send, (const void* input, size_t count, datatype dtype, int peer),
               data(input, nullptr, count, dtype).root(peer).start())
CCL_RS_TYPED(send, pt2pt_attr, (const T* input, size_t count, int peer), (input, count, dtype, peer))

CCL_RS_UNTYPED(recv, pt2pt_attr, Recv, (void* output, size_t count, datatype dtype, int peer),
               data(nullptr, output, count, dtype).root(peer).start())
CCL_RS_TYPED(recv, pt2pt_attr, (T* output, size_t count, int peer), (output, count, dtype, peer))

inline event barrier(const communicator& comm, const barrier_attr& attr = default_barrier_attr,
                     const vector_class<event>& deps = {}) {
    return detail::call("barrier", onecclCallBarrier, comm, attr, deps).start();
}

inline event barrier(const communicator& comm, const stream&, const barrier_attr& attr = default_barrier_attr,
                     const vector_class<event>& deps = {}) {
    return barrier(comm, attr, deps);
}

}  // namespace ccl

#endif
