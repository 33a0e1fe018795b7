/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Collectives whose blocks lie in a separate buffer for each rank. All ranks must use these forms, or none.
 *
 * Each takes the parameters shown and then those of oneapi/ccl/collectives.hpp.
 */
#ifndef CCL_RS_ONEAPI_CCL_BLOCKWISE_HPP
#define CCL_RS_ONEAPI_CCL_BLOCKWISE_HPP

#include "call.hpp"

namespace ccl {
namespace detail {

using buffers = vector_class<void*>;

template <class T> buffers untyped(const vector_class<T*>& list) { return buffers(list.begin(), list.end()); }

inline counts even(size_t count, const communicator& comm) { return counts(static_cast<size_t>(comm.size()), count); }

/** A call that was refused halfway would leave the ranks out of step, so the buffers are checked first. */
inline void check_blocks(const call& it, const char* name, const buffers& blocks, const counts& lengths) {
    it.listed(name, blocks);
    it.listed("the list of counts", lengths);
    for (size_t rank = 0; rank < blocks.size(); rank++) {
        if (lengths[rank] && !blocks[rank]) it.refuse(text(name, "[", rank, "] is NULL"));
    }
}

/** A broadcast from each rank. */
inline event gather_blocks(call it, int own, const void* input, size_t count, const buffers& outputs,
                           const counts& lengths, datatype dtype) {
    check_blocks(it, "recv_bufs", outputs, lengths);
    if (own < 0 || count != lengths[static_cast<size_t>(own)]) {
        it.refuse(text("the send count is ", count, ", which is not recv_counts[", own, "]"));
    }
    if (count && !input) it.refuse("the send buffer is NULL");
    return it.start_several([&](call& part) {
        for (size_t rank = 0; rank < outputs.size(); rank++) {
            part.data(input, outputs[rank], lengths[rank], dtype).root(static_cast<int>(rank)).start();
        }
    });
}

/** A message to and from each rank, under a tag that keeps them apart from the program's. */
inline event exchange_blocks(call it, const buffers& inputs, const counts& sent, const buffers& outputs,
                             const counts& received, datatype dtype) {
    check_blocks(it, "send_bufs", inputs, sent);
    check_blocks(it, "recv_bufs", outputs, received);
    for (size_t rank = 0; rank < inputs.size(); rank++) {
        if (sent[rank] && received[rank] && inputs[rank] == outputs[rank]) it.refuse("lists cannot work in place");
    }
    return it.start_several([&](call& part) {
        for (size_t rank = 0; rank < inputs.size(); rank++) {
            part.root(static_cast<int>(rank));
            part.message(onecclCallRecv, UINT_MAX).data(nullptr, outputs[rank], received[rank], dtype).start();
            part.message(onecclCallSend, UINT_MAX).data(inputs[rank], nullptr, sent[rank], dtype).start();
        }
    });
}

}  // namespace detail

CCL_RS_DEFINE(inline, allgather, allgather_attr,
              (const void* input, const vector_class<void*>& outputs, size_t count, datatype dtype),
              detail::gather_blocks(detail::call("allgather", onecclCallBroadcast, comm, attr, deps), comm.rank(),
                                    input, count, outputs, detail::even(count, comm), dtype))
CCL_RS_TYPED(allgather, allgather_attr, (const T* input, const vector_class<T*>& outputs, size_t count),
             (input, detail::untyped(outputs), count, dtype))

CCL_RS_DEFINE(inline, allgatherv, allgatherv_attr,
              (const void* input, size_t count, const vector_class<void*>& outputs, const vector_class<size_t>& counts,
               datatype dtype),
              detail::gather_blocks(detail::call("allgatherv", onecclCallBroadcast, comm, attr, deps), comm.rank(),
                                    input, count, outputs, counts, dtype))
CCL_RS_TYPED(allgatherv, allgatherv_attr,
             (const T* input, size_t count, const vector_class<T*>& outputs, const vector_class<size_t>& counts),
             (input, count, detail::untyped(outputs), counts, dtype))

CCL_RS_DEFINE(inline, alltoall, alltoall_attr,
              (const vector_class<void*>& inputs, const vector_class<void*>& outputs, size_t count, datatype dtype),
              detail::exchange_blocks(detail::call("alltoall", onecclCallSend, comm, attr, deps), inputs,
                                      detail::even(count, comm), outputs, detail::even(count, comm), dtype))
CCL_RS_TYPED(alltoall, alltoall_attr, (const vector_class<T*>& inputs, const vector_class<T*>& outputs, size_t count),
             (detail::untyped(inputs), detail::untyped(outputs), count, dtype))

CCL_RS_DEFINE(inline, alltoallv, alltoallv_attr,
              (const vector_class<void*>& inputs, const vector_class<size_t>& sent, const vector_class<void*>& outputs,
               const vector_class<size_t>& received, datatype dtype),
              detail::exchange_blocks(detail::call("alltoallv", onecclCallSend, comm, attr, deps), inputs, sent,
                                      outputs, received, dtype))
CCL_RS_TYPED(alltoallv, alltoallv_attr,
             (const vector_class<T*>& inputs, const vector_class<size_t>& sent, const vector_class<T*>& outputs,
              const vector_class<size_t>& received),
             (detail::untyped(inputs), sent, detail::untyped(outputs), received, dtype))

}  // namespace ccl

#endif
