/* Asynchronous calls: requests, tags, receives from any rank, and groups that end without waiting. */
#include "team.h"

#include "buffers.h"

static size_t large(void) { return RUNNING_ON_VALGRIND ? 100003 : 2000003; }

static onecclRequest_t start(onecclCall_t call) {
    onecclRequest_t request;
    call.datatype = onecclInt32;
    OK(onecclStart(&call, world, &request));
    return request;
}

static onecclRequest_t start_sum(Buffers b) {
    return start((onecclCall_t){.kind = onecclCallAllReduce, .send = b.send, .recv = b.recv, .count = b.send_length});
}

/* Rank 0 starts before the others have, and makes no call while they finish. */
static void it_goes_on_while_the_caller_is_away(void) {
    const Buffers b = prepare(large(), large(), 0, 0);
    onecclRequest_t request, copy;
    world = join_team();
    if (rank == 0) {
        copy = request = start_sum(b);
        CHECK(onecclTest(&request) == onecclInProgress && request.pending != 0);
    }
    meet();
    if (rank != 0) OK(onecclAllReduce(b.send, b.recv, large(), onecclInt32, onecclSum, world, NULL));
    meet();
    if (rank == 0) {
        AWAIT(onecclTest(&request) != onecclInProgress);
        CHECK(request.pending == 0 && request.source == ONECCL_NO_RANK);
        OK(onecclWait(&request));
        INVALID(onecclWait(&copy), "request (0x");
    }
    check_summed(b.recv, large(), 0);
    finish(b);
    leave_world();
}

/* With a blocking call among them, and waited for in reverse once the communicator has gone. */
static void many_in_flight(void) {
    enum { CALLS = 64 };
    Buffers b[CALLS];
    onecclRequest_t requests[CALLS];
    world = join_team();
    for (int i = 0; i < CALLS; i++) {
        const size_t length = 1 + (large() >> (i * 7 % 22));
        b[i] = prepare(length, length, i % 2, 0);
        requests[i] = start((onecclCall_t){
            .kind = onecclCallAllReduce, .send = b[i].send, .recv = b[i].recv, .count = length, .priority = i % 5});
        if (i == CALLS / 2) check_works(world);
    }
    OK(onecclCommDestroy(world));
    for (int i = CALLS - 1; i >= 0; i--) {
        OK(onecclWait(&requests[i]));
        check_summed(b[i].recv, b[i].recv_length, 0);
        finish(b[i]);
    }
}

static void counts_are_copied(void) {
    size_t counts[] = {5, 0, 70001};
    const Buffers b = prepare(counts[rank], 70006, 1, rank ? 5 : 0);
    world = join_team();
    onecclRequest_t request = start((onecclCall_t){
        .kind = onecclCallAllGatherV, .send = b.send, .recv = b.recv, .count = counts[rank], .recv_counts = counts});
    memset(counts, 0xff, sizeof counts);
    OK(onecclWait(&request));
    check_copied(b.recv, 5, 0, 0);
    check_copied(b.recv + 5, 70001, 2, 0);
    finish(b);
    leave_world();
}

static void tags_and_any_rank(void) {
    int32_t first = 100 + rank, second = 200 + rank, got = 0;
    world = join_team();
    if (rank != 0) {
        onecclRequest_t a = start((onecclCall_t){.kind = onecclCallSend, .send = &first, .count = 1, .tag = 1});
        onecclRequest_t b = start((onecclCall_t){.kind = onecclCallSend, .send = &second, .count = 1, .tag = 2});
        OK(onecclWait(&a));
        OK(onecclWait(&b));
    } else {
        onecclCall_t call = {.kind = onecclCallRecv, .datatype = onecclInt32, .recv = &got, .count = 1, .tag = 2};
        int senders = 0;
        for (call.root = 1; call.root < ranks; call.root++) {
            OK(onecclStart(&call, world, NULL));
            CHECK(got == 200 + call.root);
        }
        call.root = ONECCL_ANY_RANK, call.tag = 1;
        for (int i = 1; i < ranks; i++) {
            onecclRequest_t request = start(call);
            OK(onecclWait(&request));
            CHECK(got == 100 + request.source);
            senders |= 1 << request.source;
        }
        CHECK(senders == (1 << ranks) - 2);
    }
    leave_world();
}

/* The ranks take turns to end the group, so an end that waited would never return. */
static void groups(void) {
    const Buffers b = prepare(large(), large(), 0, 0);
    int32_t mine = rank, theirs = -1, again = -1;
    const int other = 1 - rank;
    onecclRequest_t whole, inner;
    world = join_team();
    OK(onecclGroupStart());
    onecclRequest_t member = start_sum(b), copy = member;
    OK(onecclGroupStart());
    OK(onecclRecv(&theirs, 1, onecclInt32, other, world, NULL));
    OK(onecclSend(&mine, 1, onecclInt32, other, world, NULL));
    OK(onecclGroupEndAsync(&inner));
    CHECK(onecclWait(&member) == onecclInProgress && onecclTest(&inner) == onecclInProgress);
    if (rank == 1) meet();
    OK(onecclGroupEndAsync(&whole));
    if (rank == 0) CHECK(onecclTest(&member) == onecclInProgress), meet();
    OK(onecclWait(&member));
    check_summed(b.recv, large(), 0);
    OK(onecclWait(&whole));
    OK(onecclWait(&inner));
    OK(onecclTest(&copy));
    CHECK(theirs == other);

    OK(onecclGroupStart());
    OK(onecclRecv(&again, 1, onecclInt32, other, world, NULL));
    member = start((onecclCall_t){.kind = onecclCallSend, .root = other, .send = &theirs, .count = 1});
    OK(onecclGroupFlush());
    OK(onecclTest(&member));
    CHECK(again == rank);
    OK(onecclGroupEnd());
    finish(b);
    leave_world();
}

/* The ranks pass different counts. */
static void a_failed_group_fails_its_requests(void) {
    for (int is_async = 0; is_async < 2; is_async++) {
        int32_t data[2] = {0, 0};
        onecclRequest_t whole;
        world = join_team();
        OK(onecclGroupStart());
        onecclRequest_t member = start((onecclCall_t){.send = data, .recv = data, .count = 1 + rank});
        onecclResult_t result = is_async ? onecclGroupEndAsync(&whole) : onecclGroupEnd();
        if (is_async && result == onecclSuccess) result = onecclWait(&whole);
        CHECK(result == onecclInvalidUsage);
        FAILS(onecclTest(&member), onecclInvalidUsage, "onecclTest: call 1 differs");
        meet();
        OK(onecclCommDestroy(world));
    }
}

static void bad_arguments(void) {
    int32_t value = 0;
    onecclCall_t call = {.kind = (onecclCallKind_t)16};
    onecclRequest_t request = {0, 0};
    world = join_team();
    OK(onecclWait(&request));
    INVALID(onecclStart(NULL, world, &request), "call is NULL");
    INVALID(onecclStart(&call, world, &request), "kind is 16");
    call = (onecclCall_t){.kind = onecclCallSend, .root = ONECCL_ANY_RANK, .send = &value, .count = 1};
    INVALID(onecclStart(&call, world, &request), "peer is -2");
    INVALID(onecclStart(&call, NULL, &request), "comm is NULL");
    call.kind = onecclCallAllToAllV;
    INVALID(onecclStart(&call, world, &request), "send_counts is NULL");
    CHECK(request.pending == 0);
    INVALID(onecclWait(NULL), "request is NULL");
    for (request.pending = 6; request.pending < 8; request.pending++) INVALID(onecclTest(&request), "request (0x");
    INVALID(onecclGroupEndAsync(NULL), "request is NULL");
    FAILS(onecclGroupEndAsync(&request), onecclInvalidUsage, "not started a group");
    FAILS(onecclGroupFlush(), onecclInvalidUsage, "not started a group");
    check_works(world);
    leave_world();
}

/* Rank 0's call is pending when its child looks at it, and then rank 1 dies. */
static void a_fork_and_a_death(void) {
    const Buffers b = prepare(large(), large(), 0, 0);
    int status;
    world = join_team();
    meet();
    while (rank == 1) pause();
    onecclRequest_t request = start_sum(b);
    const pid_t child = fork();
    if (child == 0) {
        INVALID(onecclWait(&request), "this process");
        /* On exit, memcheck would report what only the parent's worker thread points to. */
        CHECK(execl("/bin/true", "true", (char *)NULL) == 0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    doom(1);
    FAILS(onecclWait(&request), onecclSystemError, "rank 1");
    CHECK(request.pending == 0);
    finish(b);
    OK(onecclCommDestroy(world));
}

static void aborting(void) {
    const Buffers b = prepare(large(), large(), 0, 0);
    world = join_team();
    meet();
    if (rank == 0) {
        onecclRequest_t request = start_sum(b);
        OK(onecclCommAbort(world));
        FAILS(onecclWait(&request), onecclError, "aborted");
    }
    finish(b);
    meet();
    OK(onecclCommDestroy(world));
}

int main(void) {
    TEAM(3, it_goes_on_while_the_caller_is_away);
    TEAM(2, many_in_flight);
    TEAM(3, counts_are_copied);
    TEAM(3, tags_and_any_rank);
    TEAM(2, groups);
    TEAM(2, a_failed_group_fails_its_requests);
    TEAM(1, bad_arguments);
    TEAM(2, a_fork_and_a_death);
    TEAM(2, aborting);
    return 0;
}
