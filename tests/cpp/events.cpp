// Events, dependencies and groups, on two ranks, beside the C API.
#include "check.hpp"

static const ccl::communicator comm = ccl::preview::create_communicator();
/** For meeting while `comm` has a call pending. */
static const ccl::communicator side = ccl::preview::create_communicator();
static const int me = comm.rank(), other = 1 - me;
static const size_t large = 300007;

static ccl::event sum(const ints& from, ints& to, const std::vector<ccl::event>& deps = {},
                      const ccl::communicator& on = comm) {
    return ccl::allreduce(from.data(), to.data(), from.size(), ccl::reduction::sum, on, ccl::default_allreduce_attr, deps);
}

static std::vector<ccl::event> after(ccl::event event) {
    std::vector<ccl::event> deps;
    deps.push_back(std::move(event));
    return deps;
}

static void starting_does_not_wait() {
    for (const size_t count : {size_t(1), large}) {
        ints data(count, me + 1);
        if (me == 1) ccl::barrier(side).wait();
        ccl::event event = sum(data, data);
        if (me == 0) CHECK(!event.test() && !event.cancel()), ccl::barrier(side).wait();
        while (!event.test()) continue;
        CHECK(data == ints(count, 3));
    }
}

static void dropping_waits() {
    ints data(large, 1), more(large, 5);
    sum(data, data);
    CHECK(data == ints(large, 2));
    ccl::event event = sum(data, data);
    event = sum(more, more);
    CHECK(data == ints(large, 4));
    event = ccl::event();
    CHECK(more == ints(large, 10));

    auto attr = ccl::create_operation_attr<ccl::allreduce_attr>(ccl::attr_val<ccl::operation_attr_id::synchronous>(true));
    event = ccl::allreduce(data.data(), data.data(), large, ccl::reduction::sum, comm, attr);
    CHECK(data == ints(large, 8));
}

static void dependencies(bool is_grouped, size_t count) {
    ints a(count, 1), b(count), c(count), d(count), theirs(count);
    if (is_grouped) ccl::group_start();
    const auto first = after(sum(a, b));
    const auto second = after(sum(b, c, first));
    const auto third = after(sum(c, d, second, side));
    ccl::event sent = ccl::send(d.data(), count, other, comm, ccl::default_pt2pt_attr, third);
    ccl::event received = ccl::recv(theirs.data(), count, other, comm);
    if (is_grouped) ccl::group_end();
    received.wait();
    CHECK(theirs == ints(count, 8));
}

/** One thread makes all of rank 0's calls before any of rank 1's, and the later ones have higher priorities. */
static void a_dependency_on_the_same_communicator_does_not_block(size_t count) {
    onecclComm_t handles[2];
    CHECK(onecclCommInitAll(handles, 2, nullptr) == onecclSuccess);
    const ccl::communicator comms[] = {ccl::communicator(handles[0]), ccl::communicator(handles[1])};
    ints data[] = {ints(count, 1), ints(count, 1)};
    std::vector<ccl::event> chains[2];
    auto attr = ccl::create_operation_attr<ccl::allreduce_attr>();
    for (int r = 0; r < 2; r++) {
        for (size_t step = 0; step < 4; step++) {
            attr.set<ccl::operation_attr_id::priority>(step);
            int* const buffer = data[r].data();
            chains[r].push_back(ccl::allreduce(buffer, buffer, count, ccl::reduction::sum, comms[r], attr, chains[r]));
        }
    }
    for (int r = 0; r < 2; r++) chains[r].back().wait(), CHECK(data[r] == ints(count, 16));
}

/** Events are dropped, waited for too early, or kept, and the two APIs share the group. */
static void groups() {
    ints mine(large, me), theirs(large), small = tabulate(200, [](int i) { return i + me; });
    CHECK(onecclGroupStart() == onecclSuccess);
    ccl::group_start();
    ccl::recv(theirs.data(), large, other, comm).wait();
    ccl::event kept = ccl::send(mine.data(), large, other, comm);
    for (int i = 0; i < 199; i++) ccl::allreduce(&small[i], &small[i], 1, ccl::reduction::sum, comm);
    CHECK(onecclAllReduce(&small[199], &small[199], 1, onecclInt32, onecclSum, comm.get_native(), nullptr) == 0);
    CHECK(onecclGroupEnd() == onecclSuccess && !kept.test());
    ccl::group_end();
    CHECK(kept.test() && theirs == ints(large, other) && small == tabulate(200, [](int i) { return 2 * i + 1; }));
    THROWS(exception, "not started a group", ccl::group_end());
}

static void splitting() {
    ccl::communicator child = ccl::split_communicator(comm, 0, -me);
    CHECK(child.rank() == other && child.size() == 2);
    ints data(large, 1);
    ccl::event event = sum(data, data, {}, child);
    child = child.split(me == 0 ? 5 : ONECCL_SPLIT_NOCOLOR, 0);
    event.wait();
    CHECK(data == ints(large, 2) && child.size() == other);
    if (me == 0) check_works(child), child.finalize();
    else INVALID("comm is NULL", ccl::barrier(child));
}

static void splitting_with_options() {
    onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;
    config.splitShare = 1;
    const ccl::communicator parent = comm.split(0, 0), child = parent.split(0, 0, config);
    check_works(child);
    ccl::barrier(side).wait();
    CHECK(onecclCommAbort(child.get_native()) == onecclSuccess);
    THROWS(exception, "aborted", ccl::barrier(parent).wait());
}

/** The ranks pass different counts. */
static void failures(bool is_dropped) {
    const ccl::communicator doomed = ccl::preview::create_communicator();
    ints data(large + me);
    if (me == 1) ccl::barrier(side).wait();
    if (me == 1) THROWS(exception, "300008", sum(data, data, {}, doomed).wait());
    if (me == 0) {
        ccl::event event = sum(data, data, {}, doomed);
        ccl::barrier(side).wait();
        if (!is_dropped) {
            THROWS(exception, "300008", event.wait());
            THROWS(exception, "failed", event.test());
        }
    }
    THROWS(exception, "300008", ccl::barrier(doomed).wait());
    ccl::barrier(side).wait();
}

static void unordered_calls_are_refused() {
    const auto attr = ccl::create_operation_attr<ccl::barrier_attr>(ccl::attr_val<ccl::operation_attr_id::match_id>("a"));
    THROWS(unsupported, "CCL_UNORDERED_COLL", ccl::barrier(comm, attr));
    check_works(comm);
}

int main() {
    setenv("CCL_UNORDERED_COLL", "1", 1);
    CHECK(comm.size() == 2);
    starting_does_not_wait();
    dropping_waits();
    for (const bool is_grouped : {false, true}) dependencies(is_grouped, 3), dependencies(is_grouped, large);
    for (const size_t count : {size_t(1), large}) a_dependency_on_the_same_communicator_does_not_block(count);
    groups();
    splitting();
    splitting_with_options();
    failures(false);
    failures(true);
    unordered_calls_are_refused();
}
