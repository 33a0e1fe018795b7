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

    event(event&& other) noexcept : request_(other.request_), ordered_on_(other.ordered_on_) {
        other.request_.pending = 0;
    }

    /** Waits for the call that it held. */
    event& operator=(event&& other) noexcept {
        event old(std::move(other));
        std::swap(request_, old.request_);
        std::swap(ordered_on_, old.ordered_on_);
        return *this;
    }

    /** Waits, so that the buffers are free. If the call fails, the communicator's next one throws. */
    ~event() {
        if (request_.pending && !(request_.pending & ONECCL_REQUEST_GROUPED)) onecclWait(&request_);
    }

    /** Throws if the call failed. Inside the call's group it returns at once, and group_end() does the waiting. */
    void wait() {
        if (request_.pending) has_ended(onecclWait(&request_), "event::wait");
    }

    /** Whether the call has finished. Throws if it failed. */
    bool test() { return !request_.pending || has_ended(onecclTest(&request_), "event::test"); }

    explicit operator bool() { return test(); }

    /** A call cannot be taken back, so this only tells whether nothing is left to cancel. */
    bool cancel() { return test(); }

    /** Events that are known to have finished are all equal. */
    bool operator==(const event& other) const noexcept { return request_.pending == other.request_.pending; }
    bool operator!=(const event& other) const noexcept { return !(*this == other); }

private:
    friend class detail::call;

    static bool has_ended(onecclResult_t result, const char* function) {
        if (result != onecclInProgress) detail::check(result, function);
        return result == onecclSuccess;
    }

    /** Mutable, because calls wait for their dependencies through const references. */
    mutable onecclRequest_t request_ = onecclRequest_t();
    /** For a collective, its communicator: in a group, later collectives of that one follow it. */
    onecclComm_t ordered_on_ = nullptr;
};

/** Until the outermost group_end(), this thread's calls are only queued. The C API's groups are the same ones. */
inline void group_start() { detail::check(onecclGroupStart(), "group_start"); }

/** The outermost one runs the queued calls together and waits for them, so their events may have been dropped. */
inline void group_end() { detail::check(onecclGroupEnd(), "group_end"); }

}  // namespace ccl

#endif
