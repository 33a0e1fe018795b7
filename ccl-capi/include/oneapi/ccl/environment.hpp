/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Creating communicators.
 */
#ifndef CCL_RS_ONEAPI_CCL_ENVIRONMENT_HPP
#define CCL_RS_ONEAPI_CCL_ENVIRONMENT_HPP

#include "rendezvous.hpp"

namespace ccl {

/** Optional: there is nothing to prepare. */
inline void init(const init_attr& = default_init_attr) {}

namespace detail {

template <class Pairs> vector_class<int> ranks_of(const Pairs& devices) {
    vector_class<int> ranks;
    for (const auto& it : devices) ranks.push_back(it.first);
    return ranks;
}

}  // namespace detail

/** Joins as `rank` of `size`, and waits for the others. One store serves any number of communicators, which all
 * ranks create in the same order. */
inline communicator create_communicator(int size, int rank, shared_ptr_class<kvs_interface> store,
                                        const comm_attr& = default_comm_attr) {
    return std::move(detail::rendezvous(store, size).join(vector_class<int>(1, rank))[0]);
}

inline communicator create_communicator(int size, int rank, const device&, const context&,
                                        shared_ptr_class<kvs_interface> store, const comm_attr& = default_comm_attr) {
    return create_communicator(size, rank, store);
}

/** Joins as several ranks. One thread may drive them all, if it starts each one's call before it waits for any. */
template <class Device>
vector_class<communicator> create_communicators(int size, const vector_class<pair_class<int, Device>>& devices,
                                                const context&, shared_ptr_class<kvs_interface> store,
                                                const comm_attr& = default_comm_attr) {
    return detail::rendezvous(store, size).join(detail::ranks_of(devices));
}

template <class Device>
vector_class<communicator> create_communicators(int size, const map_class<int, Device>& devices, const context&,
                                                shared_ptr_class<kvs_interface> store,
                                                const comm_attr& = default_comm_attr) {
    return detail::rendezvous(store, size).join(detail::ranks_of(devices));
}

/** oneCCL's forms for ranks that are threads, which here need none of their own. */
template <class... Arguments> communicator create_communicatorExt(Arguments&&... arguments) {
    return create_communicator(std::forward<Arguments>(arguments)...);
}

template <class... Arguments> vector_class<communicator> create_communicatorsExt(Arguments&&... arguments) {
    return create_communicators(std::forward<Arguments>(arguments)...);
}

namespace preview {

/** Joins the other processes that `ccl run`, mpirun, torchrun or srun started. */
inline communicator create_communicator(const comm_attr& = default_comm_attr) {
    onecclComm_t handle = nullptr;
    detail::check(onecclCommInitFromEnv(&handle), "create_communicator");
    return communicator(handle);
}

/** Joins as one rank for each device, with whichever numbers are free. */
inline vector_class<communicator> create_communicators(int size, const vector_class<device>& devices, const context&,
                                                       shared_ptr_class<kvs_interface> store,
                                                       const comm_attr& = default_comm_attr) {
    detail::rendezvous meeting(store, size);
    return meeting.join(meeting.draw(devices.size()));
}

template <class... Arguments> vector_class<communicator> create_communicatorsExt(Arguments&&... arguments) {
    return preview::create_communicators(std::forward<Arguments>(arguments)...);
}

inline communicator create_communicator(int size, shared_ptr_class<kvs_interface> store,
                                        const comm_attr& = default_comm_attr) {
    return std::move(preview::create_communicators(size, vector_class<device>(1), context(), store)[0]);
}

}  // namespace preview
}  // namespace ccl

#endif
