/* onecclCommSplit and onecclCommAbort. Three ranks. */
#include "check.h"

#include <pthread.h>
#include <time.h>

static void bad_arguments(void) {
    onecclComm_t child = world;
    FAILS(onecclCommSplit(world, -2, 0, &child, NULL), onecclInvalidArgument, "color is -2");
    CHECK(child == ONECCL_COMM_NULL);
    FAILS(onecclCommSplit(world, 0, 0, NULL, NULL), onecclInvalidArgument, "child is NULL");
    FAILS(onecclCommAbort(NULL), onecclInvalidArgument, "comm is NULL");
}

static void a_pair_in_reverse(void) {
    onecclComm_t pair = world;
    int32_t own = rank, members[2];
    OK(onecclCommSplit(world, rank == 1 ? ONECCL_SPLIT_NOCOLOR : 7, -rank, &pair, NULL));
    CHECK((pair == ONECCL_COMM_NULL) == (rank == 1));
    if (rank == 1) return;
    OK(onecclAllGather(&own, members, 1, onecclInt32, pair, NULL));
    CHECK(members[0] == 2 && members[1] == 0);
    OK(onecclCommDestroy(pair));
}

static void *abort_soon(void *comm) {
    nanosleep(&(struct timespec){0, 100000000}, NULL);
    OK(onecclCommAbort(comm));
    return NULL;
}

/* Each rank waits for a message that never comes. */
static void abort_releases_every_rank(void) {
    onecclComm_t comm;
    pthread_t aborter;
    int32_t message;
    OK(onecclCommSplit(world, 0, 0, &comm, NULL));
    check_works(comm);
    if (rank == 0) CHECK(pthread_create(&aborter, NULL, abort_soon, comm) == 0);
    FAILS(onecclRecv(&message, 1, onecclInt32, rank == 0, comm, NULL), onecclError, "rank 0 aborted");
    if (rank == 0) CHECK(pthread_join(aborter, NULL) == 0);
    check_works(world);
    OK(onecclCommDestroy(comm));
}

int main(void) {
    join_world();
    CHECK(ranks == 3);
    bad_arguments();
    a_pair_in_reverse();
    abort_releases_every_rank();
    leave_world();
    return 0;
}
