/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * From the arguments of a C++ call to onecclStart().
 */
#ifndef CCL_RS_ONEAPI_CCL_CALL_HPP
#define CCL_RS_ONEAPI_CCL_CALL_HPP

#include "communicator.hpp"
#include "event.hpp"

#include <cstdlib>

namespace ccl {
namespace detail {

using counts = vector_class<size_t>;

/** A reduction_fn as an operation of the C API, for one call. */
class custom_op {
public:
    custom_op(reduction_fn fold, datatype dtype, const string& match_id, onecclComm_t comm, const char* function)
        : comm_(comm) {
        if (!fold) throw invalid_argument("ccl", function, "reduction::custom needs the attribute reduction_fn");
        std::unique_ptr<state> kept(new state{fold, dtype, match_id});
        check(onecclRedOpCreate(&code, apply, size_of(dtype, function), kept.get(), release, comm), function);
        kept.release();
    }
    custom_op(const custom_op&) = delete;
    ~custom_op() { onecclRedOpDestroy(code, comm_); }

    onecclRedOp_t code;

private:
    struct state {
        reduction_fn fold;
        datatype dtype;
        string match_id;
    };

    static void apply(void* left, const void* right, size_t count, size_t offset, void* kept) noexcept {
        const state& it = *static_cast<state*>(kept);
        const fn_context where = {it.match_id.c_str(), offset};
        size_t out_count = count;
        it.fold(right, count, left, &out_count, it.dtype, &where);
    }

    static void release(void* kept) noexcept { delete static_cast<state*>(kept); }

    onecclComm_t comm_;
};

/** A call's arguments, gathered one at a time. */
class call {
public:
    call(const char* function, onecclCallKind_t kind, const communicator& comm, const operation_options& attr,
         const vector_class<event>& deps)
        : function_(function), comm_(comm), attr_(attr) {
        const size_t priority = attr.get<operation_attr_id::priority>();
        raw_.kind = kind;
        raw_.priority = priority > UINT_MAX ? UINT_MAX : static_cast<uint32_t>(priority);
        if (!attr.get<operation_attr_id::match_id>().empty() && ordered_on()) refuse_unordered();
        for (const event& dependency : deps) follow(dependency);
    }

    call& data(const void* send, void* recv, size_t count, datatype dtype) {
        raw_.send = send;
        raw_.recv = recv;
        raw_.count = count;
        dtype_ = dtype;
        return *this;
    }

    call& root(int rank) { return raw_.root = rank, *this; }
    call& send_counts(const counts& list) { return raw_.send_counts = listed("send_counts", list), *this; }
    call& recv_counts(const counts& list) { return raw_.recv_counts = listed("recv_counts", list), *this; }

    /** For a gathering call whose `send` equals `recv`, the input is already in this rank's block. */
    call& gathering() {
        if (!raw_.send || raw_.send != raw_.recv) return *this;
        size_t before = 0;
        for (int r = 0; r < comm_.rank(); r++) before += raw_.recv_counts ? raw_.recv_counts[r] : raw_.count;
        raw_.send = static_cast<const char*>(raw_.send) + before * size_of(dtype_, function_);
        return *this;
    }

    /** Starts a call that only moves data. */
    event start() {
        const builtin_type* type = find_builtin(dtype_);
        return type ? submit(type->code) : start_on_bytes();
    }

    /** Starts a reduction. */
    event start(reduction op, reduction_fn fold) {
        const builtin_type* type = find_builtin(dtype_);
        if (op == reduction::custom || !type || op < reduction::sum) return start_custom(op, fold, type);
        // Operations that a program has created have their C numbers.
        raw_.op = op == reduction::min ? onecclMin : op == reduction::max ? onecclMax : static_cast<onecclRedOp_t>(op);
        return submit(type->code);
    }

    /** Starts, as one event, the calls that `queue` makes with this one. */
    template <class Queue> event start_several(Queue queue) {
        group_start();
        try {
            queue(*this);
        } catch (...) {
            onecclGroupEnd();
            throw;
        }
        event started;
        check(is_synchronous() ? onecclGroupEnd() : onecclGroupEndAsync(&started.state_.request), function_);
        return started;
    }

    call& message(onecclCallKind_t kind, uint32_t tag) { return raw_.kind = kind, raw_.tag = tag, *this; }

    template <class T> const T* listed(const char* name, const vector_class<T>& list) const {
        if (list.size() == static_cast<size_t>(comm_.size())) return list.data();
        refuse(text(name, " has ", list.size(), " entries, but there are ", comm_.size(), " ranks"));
    }

    [[noreturn]] void refuse(const string& cause) const { throw invalid_argument("ccl", function_, cause); }

private:
    bool is_synchronous() const { return attr_.get<operation_attr_id::synchronous>(); }

    /** Null for a send or receive. */
    onecclComm_t ordered_on() const { return raw_.kind < onecclCallSend ? comm_.get_native() : nullptr; }

    /** Such a program counts on `match_id` to pair calls that it makes in any order, and would get wrong results. */
    void refuse_unordered() const {
        static const char* const setting = std::getenv("CCL_UNORDERED_COLL");
        static const bool is_unordered = setting && std::atoi(setting) != 0;
        if (!is_unordered) return;
        throw unsupported("ccl", function_,
                          "CCL_UNORDERED_COLL is set, but calls are paired by their order and not by match_id: "
                          "make them in one order on all ranks and unset it, or use a communicator for each match_id");
    }

    void follow(const event& dependency) {
        // Its communicator keeps the order, so this thread is free to go on, or to drive other ranks.
        if (ordered_on() && dependency.state_.ordered_on == ordered_on() && dependency.state_.request.pending) {
            must_keep_order_ = true;
            return;
        }
        if (dependency.has_ended(onecclWait, function_)) return;
        // It is queued in an open group.
        check(onecclGroupFlush(), function_);
        if (!dependency.has_ended(onecclWait, function_)) {
            refuse("deps has an event of another thread's open group");
        }
    }

    event submit(onecclDataType_t type) {
        raw_.datatype = type;
        event started;
        if (must_keep_order_) {
            // A group's calls overtake none, whatever their priority.
            started = start_several([](call& it) { it.start_raw(nullptr); });
        } else {
            start_raw(is_synchronous() ? nullptr : &started.state_.request);
        }
        started.state_.ordered_on = ordered_on();
        return started;
    }

    void start_raw(onecclRequest_t* request) { check(onecclStart(&raw_, comm_.get_native(), request), function_); }

    event start_custom(reduction op, reduction_fn fold, const builtin_type* type) {
        size_of(dtype_, function_);
        if (op != reduction::custom) {
            refuse(type ? "op is not a known reduction" : "only reduction::custom can reduce a registered dtype");
        }
        const custom_op made(fold, dtype_, attr_.get<operation_attr_id::match_id>(), comm_.get_native(), function_);
        raw_.op = made.code;
        return submit(type ? type->code : onecclUint8);
    }

    event start_on_bytes() {
        const size_t size = size_of(dtype_, function_);
        call scaled = *this;
        counts sent, received;
        scaled.raw_.count = in_bytes(raw_.count, size);
        scaled.raw_.send_counts = in_bytes(raw_.send_counts, size, sent);
        scaled.raw_.recv_counts = in_bytes(raw_.recv_counts, size, received);
        return scaled.submit(onecclUint8);
    }

    size_t in_bytes(size_t count, size_t size) const {
        if (count > static_cast<size_t>(-1) / size) refuse("a count is more bytes than memory can hold");
        return count * size;
    }

    const size_t* in_bytes(const size_t* list, size_t size, counts& bytes) const {
        for (int rank = 0; list && rank < comm_.size(); rank++) bytes.push_back(in_bytes(list[rank], size));
        return bytes.data();
    }

    const char* function_;
    const communicator& comm_;
    const operation_options& attr_;
    onecclCall_t raw_ = onecclCall_t();
    datatype dtype_ = datatype::uint8;
    bool must_keep_order_ = false;
};

}  // namespace detail
}  // namespace ccl

/** Defines `name` with these parameters and then (comm, attr, deps), and again with a stream after `comm`. */
#define CCL_RS_DEFINE(head, name, Attr, parameters, result)                                                        \
    head event name(CCL_RS_LIST parameters, const communicator& comm, const Attr& attr = default_##Attr,           \
                    const vector_class<event>& deps = {}) {                                                        \
        return result;                                                                                             \
    }                                                                                                              \
    head event name(CCL_RS_LIST parameters, const communicator& comm, const stream&,                               \
                    const Attr& attr = default_##Attr, const vector_class<event>& deps = {}) {                     \
        return result;                                                                                             \
    }
#define CCL_RS_LIST(...) __VA_ARGS__

/** The form with a datatype. `steps` goes on from a detail::call. */
#define CCL_RS_UNTYPED(name, Attr, kind, parameters, steps) \
    CCL_RS_DEFINE(inline, name, Attr, parameters, detail::call(#name, onecclCall##kind, comm, attr, deps).steps)

/** The form with pointers to T, which passes `arguments` to the other. */
#define CCL_RS_TYPED(name, Attr, parameters, arguments) \
    CCL_RS_DEFINE(CCL_RS_OVER_T, name, Attr, parameters, ccl::name(CCL_RS_LIST arguments, comm, attr, deps))
#define CCL_RS_OVER_T template <class T, datatype dtype = native_type_info<T>::dtype>

#endif
