/* Abort, destroy and finalize, while calls are stuck or peers have gone. */
#include "team.h"

enum { LONG = 4 << 20 };

static onecclComm_t stuck[2];
static volatile int has_queued;

static void *receive(void *comm) {
    int32_t message;
    FAILS(onecclRecv(&message, 1, onecclInt32, !rank, comm, NULL), onecclError, "aborted");
    return NULL;
}

static void *receive_on_both(void *unused) {
    int32_t messages[2];
    OK(onecclGroupStart());
    for (int i = 0; i < 2; i++) OK(onecclRecv(&messages[i], 1, onecclInt32, !rank, stuck[i], NULL));
    has_queued = 1;
    FAILS(onecclGroupEnd(), onecclError, "aborted");
    return unused;
}

/* One thread waits on both in a group, or two threads on one each. Nothing is destroyed. */
static void abort_two_stuck_communicators(void) {
    const int baseline = holdings();
    for (int first = 0; first < 2; first++) {
        for (int threads = 1; threads <= 2; threads++) {
            pthread_t callers[2];
            for (int i = 0; i < 2; i++) stuck[i] = join_team();
            has_queued = 0;
            for (int i = 0; i < threads; i++) {
                callers[i] = start_thread(threads == 1 ? receive_on_both : receive, stuck[i]);
            }
            AWAIT(has_queued || threads == 2);
            meet();
            nap(50000);
            if (rank == 0) OK(onecclCommAbort(stuck[first])), OK(onecclCommAbort(stuck[!first]));
            for (int i = 0; i < threads; i++) finish_thread(callers[i]);
            if (rank == 1) OK(onecclCommAbort(stuck[!first])), OK(onecclCommAbort(stuck[first]));
            AWAIT(holdings() == baseline);
        }
    }
    world = join_team();
    check_works(world);
    leave_world();
}

static void the_handle_outlasts_an_abort(void) {
    int count, own;
    world = join_team();
    meet();
    if (rank == 0) OK(onecclCommAbort(world));
    FAILS(onecclBarrier(world, NULL), onecclError, "rank 0 aborted");
    OK(onecclCommAbort(world));
    FAILS(state_of(world), onecclError, "rank 0 aborted");
    FAILS(onecclCommFinalize(world), onecclError, "rank 0 aborted");
    OK(onecclCommCount(world, &count));
    OK(onecclCommUserRank(world, &own));
    CHECK(count == ranks && own == rank);
    OK(onecclCommDestroy(world));
    FAILS(onecclCommAbort(world), onecclInvalidArgument, "was destroyed");
}

static void *reduce_until_aborted(void *buffer) {
    onecclResult_t result;
    do result = onecclAllReduce(buffer, buffer, LONG, onecclInt8, onecclMax, world, NULL);
    while (result == onecclSuccess);
    FAILS(result, onecclError, "rank 0 aborted");
    return NULL;
}

/* The buffer becomes a trap before the call has returned. */
static void buffers_are_free_after_abort(void) {
    for (int round = 0; round < rounds(20); round++) {
        void *buffer = mmap(NULL, LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        world = join_team();
        meet();
        const pthread_t caller = start_thread(reduce_until_aborted, buffer);
        nap(5000 + round * 300);
        if (rank == 0) OK(onecclCommAbort(world)), CHECK(mprotect(buffer, LONG, PROT_NONE) == 0);
        finish_thread(caller);
        OK(onecclCommDestroy(world));
        CHECK(munmap(buffer, LONG) == 0);
    }
}

static void *call_until_destroyed(void *unused) {
    onecclResult_t result;
    while ((result = onecclBarrier(world, NULL)) != onecclInvalidArgument) {
        CHECK(result == onecclSuccess || result == onecclError);
        sched_yield();
    }
    SAYS("was destroyed");
    return unused;
}

static void end_under_other_threads(void) {
    const int baseline = holdings();
    for (int round = 0; round < rounds(200); round++) {
        pthread_t callers[3];
        world = join_team();
        for (size_t i = 0; i < LENGTH(callers); i++) callers[i] = start_thread(call_until_destroyed, NULL);
        nap(round);
        if (round % 2) OK(onecclCommAbort(world));
        OK(onecclCommDestroy(world));
        for (size_t i = 0; i < LENGTH(callers); i++) finish_thread(callers[i]);
    }
    AWAIT(holdings() == baseline);
}

static void a_peer_exits_without_destroy(void) {
    world = join_team();
    check_works(world);
    if (rank == 1) return;
    FAILS(onecclBarrier(world, NULL), onecclSystemError, "rank 1");
    FAILS(onecclCommFinalize(world), onecclSystemError, "rank 1");
    OK(onecclCommDestroy(world));
}

static void destroy_does_not_wait_for_a_stopped_peer(void) {
    world = join_team();
    check_works(world);
    meet();
    if (rank == 1) pause();
    stop(1);
    leave_world();
    doom(1);
}

static void a_root_exits_before_a_late_receiver_comes(void) {
    const size_t bytes = RUNNING_ON_VALGRIND ? 1 << 20 : 64 << 20;
    char *data = allocate(bytes);
    world = join_team();
    for (size_t i = 0; rank == 0 && i < bytes; i += 997) data[i] = (char)(i | 1);
    if (rank == 1) nap(500000);
    OK(onecclBroadcast(data, data, bytes, onecclInt8, 0, world, NULL));
    for (size_t i = 0; i < bytes; i += 997) CHECK(data[i] == (char)(i | 1));
    free(data);
    if (rank == 1) leave_world();
}

int main(void) {
    TEAM(2, abort_two_stuck_communicators);
    TEAM(2, the_handle_outlasts_an_abort);
    TEAM(2, buffers_are_free_after_abort);
    TEAM(1, end_under_other_threads);
    TEAM(3, a_peer_exits_without_destroy);
    TEAM(2, destroy_does_not_wait_for_a_stopped_peer);
    TEAM(2, a_root_exits_before_a_late_receiver_comes);
    return 0;
}
