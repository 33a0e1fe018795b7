/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Calls that are under way, and groups of them.
 */
#ifndef CCL_RS_ONEAPI_CCL_EVENT_HPP
#define CCL_RS_ONEAPI_CCL_EVENT_HPP

#include "exception.hpp"

namespace ccl {
namespace detail {
class call;
}

/** A call that has been started. One thread at a time may use it. */
class event {
public:
    /** One that has finished. */
    event() noexcept {}

    event(event&& other) noexcept { std::swap(state_, other.state_); }

    /** Waits for the call that it held. */
    event& operator=(event&& other) noexcept {
        event old(std::move(other));
        std::swap(state_, old.state_);
        return *this;
    }

    /** Waits, so that the buffers are free. If the call fails, the communicator's next one throws. */
    ~event() {
        if (state_.request.pending && !(state_.request.pending & ONECCL_REQUEST_GROUPED)) onecclWait(&state_.request);
    }

    /** Throws if the call failed. Inside the call's group it returns at once, and group_end() does the waiting. */
    void wait() { has_ended(onecclWait, "event::wait"); }

    /** Whether the call has finished. Throws if it failed. */
    bool test() { return has_ended(onecclTest, "event::test"); }

    explicit operator bool() { return test(); }

    /** A call cannot be taken back, so this only tells whether nothing is left to cancel. */
    bool cancel() { return test(); }

    /** Events that are known to have finished are all equal. */
    bool operator==(const event& other) const noexcept {
        return state_.request.pending == other.state_.request.pending;
    }
    bool operator!=(const event& other) const noexcept { return !(*this == other); }

private:
    friend class detail::call;

    struct state {
        onecclRequest_t request;
        /** For a collective, its communicator: later collectives of that one follow it. */
        onecclComm_t ordered_on;
        bool has_failed;
    };

    bool has_ended(onecclResult_t (*ask)(onecclRequest_t*), const char* function) const {
        if (state_.has_failed) throw exception("ccl", function, "the event's call failed, as was thrown before");
        const onecclResult_t result = state_.request.pending ? ask(&state_.request) : onecclSuccess;
        if (result == onecclSuccess || result == onecclInProgress) return result == onecclSuccess;
        state_.has_failed = true;
        detail::raise(result, function);
    }

    /** Mutable, because calls wait for their dependencies through const references. */
    mutable state state_ = state();
};

/** Until the outermost group_end(), this thread's calls are only queued. The C API's groups are the same ones. */
inline void group_start() { detail::check(onecclGroupStart(), "group_start"); }

/** The outermost one runs the queued calls together and waits for them, so their events may have been dropped. */
inline void group_end() { detail::check(onecclGroupEnd(), "group_end"); }

}  // namespace ccl

#endif
