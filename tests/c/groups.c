/* Messages, barriers and groups. Any number of ranks. */
#include "buffers.h"

#include <pthread.h>
#include <time.h>

static int next, previous;

static void messages_keep_their_order(void) {
    for (int32_t i = 0; ranks > 1 && i < 100; i++) {
        int32_t got = -1;
        if (rank == 0) OK(onecclSend(&i, 1, onecclInt32, 1, world, NULL));
        if (rank == 1) OK(onecclRecv(&got, 1, onecclInt32, 0, world, NULL));
        CHECK(rank != 1 || got == i);
    }
}

static double now(void) {
    struct timespec time;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void barrier_waits_for_the_last(void) {
    if (rank == ranks - 1) nanosleep(&(struct timespec){0, 50 * 1000 * 1000}, NULL);
    double arrived = now();
    OK(onecclBarrier(world, NULL));
    double left = now();
    OK(onecclAllReduce(&arrived, &arrived, 1, onecclFloat64, onecclMax, world, NULL));
    CHECK(left >= arrived);
}

static void receive_before_send(size_t count, int from, int to) {
    Buffers b = prepare(count, count, 0, 0);
    OK(onecclGroupStart());
    OK(onecclRecv(b.recv, count, onecclInt32, from, world, NULL));
    OK(onecclSend(b.send, count, onecclInt32, to, world, NULL));
    OK(onecclGroupEnd());
    check_copied(b.recv, count, from, 0);
    finish(b);
}

static void results_appear_at_the_outermost_end(void) {
    Buffers sums = prepare(9, 9, 0, 0), ring = prepare(9, 9, 0, 0);
    OK(onecclGroupStart());
    OK(onecclRecv(ring.recv, 9, onecclInt32, previous, world, NULL));
    OK(onecclGroupStart());
    OK(onecclAllReduce(sums.send, sums.recv, 9, onecclInt32, onecclSum, world, NULL));
    OK(onecclGroupEnd());
    CHECK(sums.recv[0] == UNWRITTEN);
    OK(onecclSend(ring.send, 9, onecclInt32, next, world, NULL));
    OK(onecclGroupEnd());
    check_summed(sums.recv, 9, 0);
    check_copied(ring.recv, 9, previous, 0);
    finish(sums);
    finish(ring);
}

static void counts_are_copied(void) {
    size_t counts[MOST_RANKS];
    int32_t mine = rank, all[MOST_RANKS];
    for (int r = 0; r < ranks; r++) counts[r] = 1;
    OK(onecclGroupStart());
    OK(onecclAllGatherV(&mine, 1, all, counts, onecclInt32, world, NULL));
    memset(counts, 0xff, sizeof counts);
    OK(onecclGroupEnd());
    for (int r = 0; r < ranks; r++) CHECK(all[r] == r);
}

static void a_refused_call_is_left_out(void) {
    int32_t sum = 1;
    OK(onecclGroupStart());
    OK(onecclAllReduce(&sum, &sum, 1, onecclInt32, onecclSum, world, NULL));
    FAILS(onecclSend(&sum, 1, onecclInt32, ranks, world, NULL), onecclInvalidArgument, "peer");
    FAILS(onecclRecv(NULL, 1, onecclInt32, 0, world, NULL), onecclInvalidArgument, "recv buffer is NULL");
    OK(onecclGroupEnd());
    CHECK(sum == ranks);
}

static void an_end_needs_a_start(void) {
    OK(onecclGroupStart());
    OK(onecclGroupEnd());
    FAILS(onecclGroupEnd(), onecclInvalidUsage, "onecclGroupEnd: this thread has not started a group");
    check_works(world);
}

/* Neighbouring ranks also queue the two communicators in opposite orders. */
static void a_group_outlasts_a_destroyed_communicator(void) {
    onecclComm_t comms[2] = {world, NULL};
    int32_t sums[2] = {1, 2};
    OK(onecclCommInitFromEnv(&comms[1]));
    OK(onecclGroupStart());
    for (int turn = 0; turn < 2; turn++) {
        int i = (rank + turn) % 2;
        OK(onecclAllReduce(&sums[i], &sums[i], 1, onecclInt32, onecclSum, comms[i], NULL));
    }
    OK(onecclCommDestroy(comms[1]));
    FAILS(onecclBarrier(comms[1], NULL), onecclInvalidArgument, "destroyed");
    OK(onecclGroupEnd());
    CHECK(sums[0] == ranks && sums[1] == 2 * ranks);
}

static void *call_then_abandon_a_group(void *unused) {
    check_works(world);
    FAILS(onecclGroupEnd(), onecclInvalidUsage, "has not started");
    OK(onecclGroupStart());
    OK(onecclBarrier(world, NULL));
    return unused;
}

static void a_group_belongs_to_its_thread(void) {
    pthread_t thread;
    OK(onecclGroupStart());
    CHECK(pthread_create(&thread, NULL, call_then_abandon_a_group, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    OK(onecclGroupEnd());
    check_works(world);
}

/* Runs after the main thread's thread-local destructors. */
static void groups_work_at_exit(void) {
    receive_before_send(3, previous, next);
    an_end_needs_a_start();
    leave_world();
}

int main(void) {
    join_world();
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;

    messages_keep_their_order();
    barrier_waits_for_the_last();
    const size_t counts[] = {0, 1, 1000, 1 << 22};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        receive_before_send(counts[i], previous, next);
        receive_before_send(counts[i], rank, rank);
    }
    results_appear_at_the_outermost_end();
    counts_are_copied();
    a_refused_call_is_left_out();
    an_end_needs_a_start();
    a_group_outlasts_a_destroyed_communicator();
    a_group_belongs_to_its_thread();
    CHECK(atexit(groups_work_at_exit) == 0);
    return 0;
}
