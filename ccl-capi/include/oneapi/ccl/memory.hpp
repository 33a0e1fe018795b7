/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Memory that peers read directly, and windows. oneapi/ccl.h has the rules.
 */
#ifndef CCL_RS_ONEAPI_CCL_MEMORY_HPP
#define CCL_RS_ONEAPI_CCL_MEMORY_HPP

#include "communicator.hpp"

namespace ccl {

using window_t = onecclWindow_t;
using dev_comm_t = onecclDevComm_t;
using dev_comm_requirements = onecclDevCommRequirements_t;

inline void mem_alloc(const stream&, size_t bytes, void** memory) {
    detail::check(onecclMemAlloc(memory, bytes), "mem_alloc");
}

inline void mem_free(const stream&, void* memory) { detail::check(onecclMemFree(memory), "mem_free"); }

inline void comm_register(const communicator& comm, void* buffer, size_t bytes, void** handle) {
    detail::check(onecclCommRegister(comm.get_native(), buffer, bytes, handle), "comm_register");
}

inline void comm_deregister(const communicator& comm, void* handle) {
    detail::check(onecclCommDeregister(comm.get_native(), handle), "comm_deregister");
}

/** All ranks call it. */
inline window_t comm_window_register_v2(const communicator& comm, void* buffer, size_t bytes, int flags) {
    window_t handle = nullptr;
    detail::check(onecclCommWindowRegister(comm.get_native(), buffer, bytes, &handle, flags), "comm_window_register");
    return handle;
}

inline void comm_window_deregister(const communicator& comm, window_t& handle) {
    detail::check(onecclCommWindowDeregister(comm.get_native(), handle), "comm_window_deregister");
    handle = nullptr;
}

/** A window that is deregistered when its last copy goes. */
class window {
public:
    window() {}
    window(const communicator& comm, window_t handle) {
        const onecclComm_t owner = comm.get_native();
        handle_.reset(handle, [owner](window_t it) { onecclCommWindowDeregister(owner, it); });
    }

    /** The handle, which stays this object's. */
    window_t get_native() const { return handle_.get(); }

private:
    std::shared_ptr<void> handle_;
};

inline window comm_window_register(const communicator& comm, void* buffer, size_t bytes, int flags) {
    return window(comm, comm_window_register_v2(comm, buffer, bytes, flags));
}

inline void comm_window_deregister(const communicator&, window& it) { it = window(); }

inline void dev_comm_create(const communicator& comm, const dev_comm_requirements* needs, dev_comm_t* made) {
    detail::check(onecclDevCommCreate(comm.get_native(), needs, made), "dev_comm_create");
}

inline void dev_comm_destroy(const communicator& comm, const dev_comm_t* made) {
    detail::check(onecclDevCommDestroy(comm.get_native(), made), "dev_comm_destroy");
}

namespace detail {

/** For a peer that is out of reach the pointer is null, and nothing is thrown. */
inline void check_pointer(onecclResult_t result, const char* function) {
    if (result != onecclInvalidUsage) check(result, function);
}

}  // namespace detail

inline void get_peer_device_pointer(window_t handle, size_t offset, int peer, void** out) {
    detail::check_pointer(onecclGetPeerDevicePointer(handle, offset, peer, out), "get_peer_device_pointer");
}

inline void get_lsa_device_pointer(window_t handle, size_t offset, int peer, void** out) {
    detail::check_pointer(onecclGetLsaDevicePointer(handle, offset, peer, out), "get_lsa_device_pointer");
}

inline void get_local_device_pointer(window_t handle, size_t offset, void** out) {
    detail::check(onecclGetLocalDevicePointer(handle, offset, out), "get_local_device_pointer");
}

}  // namespace ccl

#endif
