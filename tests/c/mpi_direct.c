/* `direct` runs MPI's own collectives, as its profiling interface shows, and only where they mean the same. */
#include "check.h"

#include <mpi.h>

enum { BLOCK = 1000, ROOM = (MOST_RANKS + 1) * BLOCK * MOST_RANKS, ROOT = 1 };

static const char *last_in_mpi;

#define NOTE(name, parameters, ...) \
    int MPI_##name parameters { return last_in_mpi = #name, PMPI_##name(__VA_ARGS__); }
#define IN const void *s
#define LIST(name) const int name[]
#define TYPE MPI_Datatype

NOTE(Barrier, (MPI_Comm c), c)
NOTE(Bcast, (void *r, int n, TYPE t, int root, MPI_Comm c), r, n, t, root, c)
NOTE(Allreduce, (IN, void *r, int n, TYPE t, MPI_Op o, MPI_Comm c), s, r, n, t, o, c)
NOTE(Reduce, (IN, void *r, int n, TYPE t, MPI_Op o, int root, MPI_Comm c), s, r, n, t, o, root, c)
NOTE(Reduce_scatter_block, (IN, void *r, int n, TYPE t, MPI_Op o, MPI_Comm c), s, r, n, t, o, c)
NOTE(Reduce_scatter, (IN, void *r, LIST(n), TYPE t, MPI_Op o, MPI_Comm c), s, r, n, t, o, c)
NOTE(Allgather, (IN, int n, TYPE t, void *r, int m, TYPE u, MPI_Comm c), s, n, t, r, m, u, c)
NOTE(Alltoall, (IN, int n, TYPE t, void *r, int m, TYPE u, MPI_Comm c), s, n, t, r, m, u, c)
NOTE(Gather, (IN, int n, TYPE t, void *r, int m, TYPE u, int root, MPI_Comm c), s, n, t, r, m, u, root, c)
NOTE(Scatter, (IN, int n, TYPE t, void *r, int m, TYPE u, int root, MPI_Comm c), s, n, t, r, m, u, root, c)
NOTE(Allgatherv, (IN, int n, TYPE t, void *r, LIST(m), LIST(e), TYPE u, MPI_Comm c), s, n, t, r, m, e, u, c)
NOTE(Gatherv, (IN, int n, TYPE t, void *r, LIST(m), LIST(e), TYPE u, int root, MPI_Comm c), s, n, t, r, m, e, u,
     root, c)
NOTE(Scatterv, (IN, LIST(n), LIST(d), TYPE t, void *r, int m, TYPE u, int root, MPI_Comm c), s, n, d, t, r, m, u,
     root, c)
NOTE(Alltoallv, (IN, LIST(n), LIST(d), TYPE t, void *r, LIST(m), LIST(e), TYPE u, MPI_Comm c), s, n, d, t, r, m, e,
     u, c)

/* Each collective's setting, and MPI's name for it. */
static const char *const names[][2] = {
    {"CCL_ALLREDUCE", "Allreduce"},   {"CCL_REDUCE", "Reduce"},
    {"CCL_BCAST", "Bcast"},           {"CCL_BARRIER", "Barrier"},
    {"CCL_ALLGATHER", "Allgather"},   {"CCL_GATHER", "Gather"},
    {"CCL_SCATTER", "Scatter"},       {"CCL_REDUCE_SCATTER", "Reduce_scatter_block"},
    {"CCL_ALLTOALL", "Alltoall"},     {"CCL_ALLGATHERV", "Allgatherv"},
    {"CCL_GATHERV", "Gatherv"},       {"CCL_SCATTERV", "Scatterv"},
    {"CCL_REDUCE_SCATTERV", "Reduce_scatter"}, {"CCL_ALLTOALLV", "Alltoallv"},
};
enum { FIRST_UNEVEN = 9 };

static int32_t memory[2 * ROOM];

/* Makes a call on fresh memory. The last rank adds `excess` to its own counts. */
static onecclResult_t call(size_t which, onecclComm_t comm, int in_place, size_t excess) {
    size_t counts[MOST_RANKS], pairs[MOST_RANKS], before = 0;
    for (int peer = 0; peer < ranks; peer++) {
        size_t more = rank == ranks - 1 ? excess : 0;
        counts[peer] = (which < FIRST_UNEVEN ? BLOCK : (size_t)peer * BLOCK) + (peer == rank ? more : 0);
        pairs[peer] = (size_t)(peer + rank) * 100 + (peer == 0 ? more : 0);
        before += peer < rank ? counts[peer] : 0;
    }
    for (size_t index = 0; index < LENGTH(memory); index++) memory[index] = (int32_t)index * (rank + 3);
    int32_t *all = memory, *same = in_place ? all : all + ROOM, *own = in_place ? all + before : same;
    const onecclDataType_t type = onecclInt32;
    size_t count = counts[rank];
    last_in_mpi = "";
    switch (which) {
    case 0: return onecclAllReduce(all, same, count, type, onecclSum, comm, NULL);
    case 1: return onecclReduce(all, same, count, type, onecclMax, ROOT, comm, NULL);
    case 2: return onecclBroadcast(all, same, count, type, ROOT, comm, NULL);
    case 3: return onecclBarrier(comm, NULL);
    case 4: return onecclAllGather(own, all, count, type, comm, NULL);
    case 5: return onecclGather(own, all, count, type, ROOT, comm, NULL);
    case 6: return onecclScatter(all, own, count, type, ROOT, comm, NULL);
    case 7: return onecclReduceScatter(all, own, count, type, onecclSum, comm, NULL);
    case 8: return onecclAllToAll(all, same, count, type, comm, NULL);
    case 9: return onecclAllGatherV(own, count, all, counts, type, comm, NULL);
    case 10: return onecclGatherV(own, count, all, counts, type, ROOT, comm, NULL);
    case 11: return onecclScatterV(all, counts, own, count, type, ROOT, comm, NULL);
    case 12: return onecclReduceScatterV(all, counts, own, count, type, onecclMin, comm, NULL);
    default: return onecclAllToAllV(all, pairs, same, pairs, type, comm, NULL);
    }
}

static onecclComm_t join(void) {
    MPI_Comm all = MPI_COMM_WORLD;
    onecclComm_t comm;
    OK(onecclCommInitFromMpi(&comm, &all));
    return comm;
}

/* Each call is made twice, because a repeated one may take a shorter path. */
static void matches_our_own(size_t which, onecclComm_t direct) {
    static int32_t expected[LENGTH(memory)];
    for (int turn = 0; turn < 4; turn++) {
        OK(call(which, world, turn / 2, 0));
        CHECK(strcmp(last_in_mpi, "") == 0);
        memcpy(expected, memory, sizeof memory);
        OK(call(which, direct, turn / 2, 0));
        CHECK(strcmp(last_in_mpi, names[which][1]) == 0 && memcmp(expected, memory, sizeof memory) == 0);
    }
}

static void what_mpi_lacks_is_ours(onecclComm_t direct) {
    uint16_t one = rank < 2 ? 0x3f80 : 0, bf16_sum;
    int32_t twice = 2 * rank, mean;
    last_in_mpi = "";
    OK(onecclAllReduce(&one, &bf16_sum, 1, onecclBfloat16, onecclSum, direct, NULL));
    OK(onecclAllReduce(&twice, &mean, 1, onecclInt32, onecclAvg, direct, NULL));
    OK(onecclGroupStart());
    OK(onecclAllReduce(&twice, &twice, 1, onecclInt32, onecclSum, direct, NULL));
    OK(onecclGroupEnd());
    CHECK(bf16_sum == 0x4000 && mean == ranks - 1 && twice == ranks * mean && strcmp(last_in_mpi, "") == 0);
}

static void a_mismatch_never_reaches_mpi(size_t which) {
    onecclComm_t direct = join();
    /* A barrier has no count, so one rank makes another call. */
    FAILS(call(which == 3 && rank == 0 ? 0 : which, direct, 0, 1), onecclInvalidUsage, "differ");
    CHECK(strcmp(last_in_mpi, names[which][1]) != 0);
    OK(onecclCommDestroy(direct));
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks >= 3 && ranks <= MOST_RANKS);
    world = join();
    for (size_t which = 0; which < LENGTH(names); which++) setenv(names[which][0], "direct", 1);
    onecclComm_t direct = join();
    what_mpi_lacks_is_ours(direct);
    for (size_t which = 0; which < LENGTH(names); which++) {
        snprintf(context, sizeof context, "%s", names[which][0]);
        matches_our_own(which, direct);
        a_mismatch_never_reaches_mpi(which);
    }
    OK(onecclCommDestroy(direct));
    leave_world();
    MPI_Finalize();
    return 0;
}
