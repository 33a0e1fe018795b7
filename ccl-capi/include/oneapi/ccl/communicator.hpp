/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Communicators, and the host's one device, context and stream.
 */
#ifndef CCL_RS_ONEAPI_CCL_COMMUNICATOR_HPP
#define CCL_RS_ONEAPI_CCL_COMMUNICATOR_HPP

#include "datatype.hpp"

namespace ccl {
namespace detail {

/** All values of such a type are the same. */
template <class Self> struct of_the_host : maybe_unused {
    friend bool operator==(const Self&, const Self&) { return true; }
    friend bool operator!=(const Self&, const Self&) { return false; }
    friend bool operator<(const Self&, const Self&) { return false; }
};

}  // namespace detail

class device : public detail::of_the_host<device> {};
class context : public detail::of_the_host<context> {};
class stream : public detail::of_the_host<stream> {};

static const stream default_stream = stream();

inline device create_device() { return device(); }
inline context create_context() { return context(); }
inline stream create_stream() { return stream(); }

/** One rank's membership in a set of ranks. Destroying it waits for no one, and its started calls still run. */
class communicator final {
public:
    /** Takes over a communicator of the C API. */
    explicit communicator(onecclComm_t handle) : handle_(handle) {
        detail::check(onecclCommUserRank(handle, &rank_), "communicator");
        detail::check(onecclCommCount(handle, &size_), "communicator");
    }

    communicator(communicator&& other) noexcept { swap(other); }

    communicator& operator=(communicator&& other) noexcept {
        communicator(std::move(other)).swap(*this);
        return *this;
    }

    ~communicator() {
        if (handle_) onecclCommDestroy(handle_);
    }

    int rank() const { return rank_; }
    int size() const { return size_; }
    device get_device() const { return device(); }
    context get_context() const { return context(); }

    /** The handle, for calls of the C API. It stays this object's. */
    onecclComm_t get_native() const { return handle_; }

    /** Waits for the calls that have been started, and throws the error that ended the communicator, if one has. */
    void finalize() { detail::check(onecclCommFinalize(handle_), "communicator::finalize"); }

    /** Joins the ranks that pass the same `color`, ordered by `key` and then by rank. All ranks call it.
     * With ONECCL_SPLIT_NOCOLOR the result has size 0, and takes no calls. */
    communicator split(int color, int key, bool = false) const {
        const onecclConfig_t defaults = ONECCL_CONFIG_INITIALIZER;
        return split(color, key, defaults);
    }

    /** With options of the C API, such as `splitShare`. It always waits for the other ranks. */
    communicator split(int color, int key, onecclConfig_t config) const {
        config.size = sizeof config;  // The copy has lost any extension.
        config.blocking = 1;
        onecclComm_t child = nullptr;
        detail::check(onecclCommSplit(handle_, color, key, &child, &config), "split_communicator");
        return child ? communicator(child) : communicator();
    }

private:
    communicator() {}

    void swap(communicator& other) noexcept {
        std::swap(handle_, other.handle_);
        std::swap(rank_, other.rank_);
        std::swap(size_, other.size_);
    }

    onecclComm_t handle_ = nullptr;
    int rank_ = ONECCL_NO_RANK;
    int size_ = 0;
};

inline communicator split_communicator(const communicator& comm, int color, int key) { return comm.split(color, key); }

/** Makes a sum in which each rank's input is first multiplied by its `scalar`, which is one element of `dtype`. */
inline void reduction_create_pre_mul_sum(reduction* op, void* scalar, datatype dtype, scalar_residence_type residence,
                                         const communicator& comm) {
    const char* const function = "reduction_create_pre_mul_sum";
    const detail::builtin_type* type = detail::find_builtin(dtype);
    if (!op || !type) throw invalid_argument("ccl", function, op ? "dtype is not a built-in type" : "op is NULL");
    onecclRedOp_t made = onecclSum;
    const auto where = static_cast<onecclScalarResidence_t>(residence);
    detail::check(onecclRedOpCreatePreMulSum(&made, scalar, type->code, where, comm.get_native()), function);
    *op = static_cast<reduction>(made);
}

/** Calls that have been started with it still run. */
inline void reduction_destroy(reduction op, const communicator& comm) {
    detail::check(onecclRedOpDestroy(static_cast<onecclRedOp_t>(op), comm.get_native()), "reduction_destroy");
}

}  // namespace ccl

#endif
