/* A program that runs MPI itself, at the thread level that its argument numbers from 0, with MPI as the transport. */
#include "check.h"

#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

enum { LONG = 300000, OWN_TAG = 77 };

static int level;

/* Our call comes between the start and the end of the program's messages, one short and one long. */
static void mix_traffic(MPI_Comm half) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    int32_t *sent = allocate(4 * LONG), *got = allocate(4 * LONG), *ours = allocate(4 * LONG);
    for (int turn = 0; turn < 10; turn++) {
        int count = turn % 2 ? LONG : 1, sum = rank;
        for (int index = 0; index < count; index++) sent[index] = ours[index] = rank + turn;
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(got, LONG, MPI_INT32_T, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &requests[0]);
        MPI_Isend(sent, count, MPI_INT32_T, next, OWN_TAG, half, &requests[1]);
        OK(onecclAllReduce(ours, ours, (size_t)count, onecclInt32, onecclMax, world, NULL));
        MPI_Waitall(2, requests, statuses);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, half);
        CHECK(statuses[0].MPI_TAG == OWN_TAG && got[count - 1] == previous + turn);
        CHECK(ours[count - 1] == ranks - 1 + turn && sum == ranks * (ranks - 1) / 2);
    }
    free(sent), free(got), free(ours);
}

/* The caller stays away for long enough that a worker would take over, which the lower levels must not allow. */
static void start_and_stay_away(void) {
    int32_t *data = allocate(4 * LONG);
    onecclRequest_t request;
    const onecclCall_t call = {.datatype = onecclInt32, .op = onecclMax, .send = data, .recv = data, .count = LONG};
    data[LONG - 1] = rank;
    OK(onecclStart(&call, world, &request));
    usleep(20000);
    OK(onecclWait(&request));
    CHECK(data[LONG - 1] == ranks - 1);
    free(data);
}

static void *use_on_another_thread(void *comm) {
    if (level >= 2) check_works(comm);
    else CHECK(onecclBarrier(comm, NULL) != onecclSuccess), SAYS("only the thread that initialised MPI");
    return NULL;
}

int main(int count, char **arguments) {
    const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE};
    CHECK(count == 2);
    level = atoi(arguments[1]);
    MPI_Comm all = MPI_COMM_WORLD, none = MPI_COMM_NULL, half;
    onecclComm_t other, late;
    FAILS(onecclCommInitFromMpi(&world, &all), onecclInvalidUsage, "MPI is not initialised");

    int provided, world_rank, found, stray, has_stray;
    MPI_Init_thread(NULL, NULL, levels[level], &provided);
    CHECK(provided == levels[level]);
    FAILS(onecclCommInitFromMpi(&world, &none), onecclInvalidArgument, "MPI_COMM_NULL");
    FAILS(onecclCommInitFromMpi(&world, NULL), onecclInvalidArgument, "NULL");

    MPI_Comm_rank(all, &world_rank);
    MPI_Comm_split(all, world_rank % 2, -world_rank, &half);
    MPI_Comm_rank(half, &rank);
    MPI_Comm_size(half, &ranks);
    MPI_Request wildcard;
    MPI_Irecv(&stray, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, all, &wildcard);

    OK(onecclCommInitFromMpi(&world, &half));
    CHECK(onecclCommUserRank(world, &found) == onecclSuccess && found == rank);
    CHECK(onecclCommCount(world, &found) == onecclSuccess && found == ranks);
    mix_traffic(half);
    start_and_stay_away();
    OK(onecclCommInitFromMpi(&other, &half));
    OK(onecclCommInitFromMpi(&late, &half));
    MPI_Comm_free(&half);
    check_works(world);

    if (level > 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, use_on_another_thread, other) == 0 && pthread_join(thread, NULL) == 0);
    }
    OK(onecclCommDestroy(other));
    check_works(world);
    leave_world();

    MPI_Test(&wildcard, &has_stray, MPI_STATUS_IGNORE);
    CHECK(!has_stray);
    MPI_Cancel(&wildcard);
    MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
    MPI_Finalize();
    CHECK(onecclBarrier(late, NULL) != onecclSuccess), SAYS("after MPI_Finalize");
    OK(onecclCommDestroy(late));
    return 0;
}
