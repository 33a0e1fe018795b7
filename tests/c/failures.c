/* Errors that end a communicator: their codes, and their texts. Two ranks. */
#include "check.h"

#include <pthread.h>

static int32_t data[3];

static void *watch(void *comm) {
    CHECK(strcmp(onecclGetLastError(NULL), "") == 0);
    CHECK(strstr(onecclGetLastError(comm), "call 2 differs") != NULL);
    return NULL;
}

static void mismatched_counts(void) {
    onecclComm_t comm;
    onecclResult_t result;
    OK(onecclCommInitFromEnv(&comm));
    check_works(comm);
    OK(onecclCommGetAsyncError(comm, &result));
    CHECK(result == onecclSuccess);

    FAILS(onecclAllReduce(data, data, 2 + (size_t)rank, onecclInt32, onecclSum, comm, NULL), onecclInvalidUsage,
          "onecclAllReduce: call 2 differs");
    SAYS("rank 0 called allreduce(count 2");
    SAYS("rank 1 called allreduce(count 3");

    FAILS(onecclBarrier(comm, NULL), onecclInvalidUsage, "onecclBarrier: call 2 differs");
    OK(onecclCommGetAsyncError(comm, &result));
    FAILS(result, onecclInvalidUsage, "onecclCommGetAsyncError: call 2 differs");
    pthread_t watcher;
    CHECK(pthread_create(&watcher, NULL, watch, comm) == 0 && pthread_join(watcher, NULL) == 0);
    FAILS(onecclCommFinalize(comm), onecclInvalidUsage, "onecclCommFinalize: call 2 differs");
    OK(onecclCommDestroy(comm));
}

static void a_failed_group_is_closed(void) {
    onecclComm_t comm;
    OK(onecclCommInitFromEnv(&comm));
    OK(onecclGroupStart());
    OK(onecclAllReduce(data, data, 1, onecclInt32, rank == 0 ? onecclSum : onecclMax, comm, NULL));
    FAILS(onecclGroupEnd(), onecclInvalidUsage, "onecclGroupEnd: call 1 differs");
    check_works(world);
    OK(onecclCommDestroy(comm));
}

static void a_peer_leaves(void) {
    onecclComm_t comm;
    OK(onecclCommInitFromEnv(&comm));
    if (rank == 0) FAILS(onecclBarrier(comm, NULL), onecclSystemError, "rank 1 left");
    OK(onecclCommDestroy(comm));
}

int main(void) {
    join_world();
    CHECK(ranks == 2);
    mismatched_counts();
    a_failed_group_is_closed();
    a_peer_leaves();
    check_works(world);
    leave_world();
    return 0;
}
