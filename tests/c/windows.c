/* Shareable memory, registration, windows and pointers into them. */
#include "team.h"

#include "buffers.h"

static int shares_memory(void) { return getenv("CCL_ATL_SHM") == NULL; }

static void *shareable(size_t bytes) {
    void *memory;
    OK(onecclMemAlloc(&memory, bytes));
    return memory;
}

static void allocating(void) {
    void *memory = shareable(5000), *empty = shareable(0), *handle, *other;
    CHECK((uintptr_t)memory % 4096 == 0 && ((char *)memory)[4999] == 0 && empty != NULL);
    INVALID(onecclMemAlloc(NULL, 1), "memory is NULL");
    CHECK(onecclMemAlloc(&other, SIZE_MAX) != onecclSuccess && other == NULL);
    INVALID(onecclMemFree((char *)memory + 64), "memory (0x");
    INVALID(onecclMemFree(&other), "is not from");

    world = join_team();
    OK(onecclCommRegister(world, memory, 5000, &handle));
    OK(onecclCommRegister(world, &other, sizeof other, &other));
    INVALID(onecclCommWindowDeregister(world, handle), "window (0x");
    OK(onecclCommDeregister(world, handle));
    INVALID(onecclCommDeregister(world, handle), "handle (0x");
    OK(onecclCommDeregister(world, NULL));
    INVALID(onecclCommRegister(world, (char *)memory + 1, 5000, &handle), "bytes is 5000, but only 4999");
    INVALID(onecclCommRegister(world, NULL, 1, &handle), "buffer is NULL");
    INVALID(onecclCommRegister(world, &handle, SIZE_MAX, &handle), "bytes is");
    INVALID(onecclCommRegister(world, memory, 1, NULL), "handle is NULL");
    INVALID(onecclCommRegister(NULL, memory, 1, &handle), "comm is NULL");

    onecclDevCommRequirements_t requirements = {4};
    onecclDevComm_t dev_comm;
    OK(onecclDevCommCreate(world, &requirements, &dev_comm));
    OK(onecclDevCommDestroy(world, &dev_comm));
    INVALID(onecclDevCommDestroy(world, &dev_comm), "dev_comm (0x");
    INVALID(onecclDevCommDestroy(world, NULL), "dev_comm is NULL");
    INVALID(onecclDevCommCreate(world, NULL, &dev_comm), "requirements is NULL");
    requirements.lsa_barrier_count = -1;
    INVALID(onecclDevCommCreate(world, &requirements, &dev_comm), "lsa_barrier_count is -1");
    leave_world();

    OK(onecclMemFree(memory));
    INVALID(onecclMemFree(memory), "was freed");
    OK(onecclMemFree(empty));
    OK(onecclMemFree(NULL));
}

static void collectives_on(int32_t *send, int32_t *recv, size_t block) {
    const size_t whole = block * ranks;
    for (size_t i = 0; i < whole; i++) send[i] = input(rank, i);
    OK(onecclAllReduce(send, recv, whole, onecclInt32, onecclSum, world, NULL));
    check_summed(recv, whole, 0);
    OK(onecclAllGather(send, recv, block, onecclInt32, world, NULL));
    for (int r = 0; r < ranks; r++) check_copied(recv + r * block, block, r, 0);
    OK(onecclReduceScatter(send, recv, block, onecclInt32, onecclSum, world, NULL));
    check_summed(recv, block, rank * block);
    OK(onecclAllToAll(send, recv, block, onecclInt32, world, NULL));
    for (int r = 0; r < ranks; r++) check_copied(recv + r * block, block, r, rank * block);
    check_copied(send, whole, rank, 0);
    OK(onecclAllReduce(send, send, whole, onecclInt32, onecclSum, world, NULL));
    check_summed(send, whole, 0);
}

/* Every rank has shareable memory, and then all but rank 1. */
static void collectives(void) {
    const size_t block = RUNNING_ON_VALGRIND ? 20003 : 300007, bytes = (2 * block * ranks + 3) * sizeof(int32_t);
    world = join_team();
    for (int is_mixed = 0; is_mixed < 2; is_mixed++) {
        const int is_ordinary = is_mixed && rank == 1;
        int32_t *memory = is_ordinary ? allocate(bytes) : shareable(bytes);
        onecclWindow_t window;
        OK(onecclCommWindowRegister(world, memory, bytes, &window, ONECCL_WINDOW_COLL_SYMMETRIC));
        collectives_on(memory + rank, memory + block * ranks + 3, block);
        collectives_on(memory, memory + block * ranks, 5);
        OK(onecclCommWindowDeregister(world, window));
        if (is_ordinary) free(memory);
        else OK(onecclMemFree(memory));
    }
    leave_world();
}

/* Rank r's part has r + 1 pages, and starts inside its allocation. The last rank's is ordinary memory. */
static void pointers(void) {
    const int last = ranks - 1;
    const size_t bytes = 4096 * (rank + 1);
    char *memory = rank == last ? allocate(bytes + 100) : shareable(bytes + 100);
    onecclWindow_t window, empty;
    void *found, *by_index;
    world = join_team();
    memset(memory + 100, 'a' + rank, bytes);
    INVALID(onecclCommWindowRegister(world, memory, bytes, &window, 7), "flags is 7");
    INVALID(onecclCommWindowRegister(world, NULL, bytes, &window, 0), "buffer is NULL");
    INVALID(onecclCommWindowRegister(world, memory, bytes, NULL, 0), "window is NULL");
    OK(onecclCommWindowRegister(world, memory + 100, bytes, &window, ONECCL_WINDOW_DEFAULT));
    OK(onecclCommWindowRegister(world, NULL, 0, &empty, ONECCL_WINDOW_DEFAULT));
    /* The window keeps it. */
    if (rank == 0) OK(onecclMemFree(memory));
    meet();

    for (int peer = 0; peer < ranks; peer++) {
        const size_t end = 4096 * (peer + 1);
        if (peer != rank && (peer == last || !shares_memory())) {
            FAILS(onecclGetPeerDevicePointer(window, 0, peer, &found), onecclInvalidUsage, "rank ");
            CHECK(found == NULL);
            continue;
        }
        OK(onecclGetPeerDevicePointer(window, end - 1, peer, &found));
        OK(onecclGetLsaDevicePointer(window, end - 1, shares_memory() ? peer : 0, &by_index));
        CHECK(*(char *)found == 'a' + peer && by_index == found);
        INVALID(onecclGetPeerDevicePointer(window, end, peer, &found), "byte_offset is");
        INVALID(onecclGetPeerDevicePointer(window, SIZE_MAX, peer, &found), "byte_offset is");
    }
    if (rank == 1 && shares_memory()) OK(onecclGetPeerDevicePointer(window, 7, 0, &found)), *(char *)found = '!';
    OK(onecclBarrier(world, NULL));
    OK(onecclGetLocalDevicePointer(window, 7, &found));
    CHECK(found == memory + 107 && *(char *)found == (rank == 0 && shares_memory() ? '!' : 'a' + rank));

    INVALID(onecclGetPeerDevicePointer(window, 0, ranks, &found), "is 3");
    INVALID(onecclGetPeerDevicePointer(window, 0, -1, &found), "peer is -1");
    INVALID(onecclGetLsaDevicePointer(window, 0, shares_memory() ? ranks : 1, &found), "peer is");
    INVALID(onecclGetLocalDevicePointer(window, 0, NULL), "out is NULL");
    INVALID(onecclGetLocalDevicePointer(NULL, 0, &found), "window is NULL");
    INVALID(onecclGetLocalDevicePointer(empty, 0, &found), "has 0 bytes");
    OK(onecclCommWindowDeregister(world, empty));
    INVALID(onecclCommWindowDeregister(world, empty), "window (0x");
    INVALID(onecclGetLocalDevicePointer(empty, 0, &found), "window (0x");
    leave_world();
    INVALID(onecclGetLocalDevicePointer(window, 0, &found), "window (0x");
    if (rank == last) free(memory);
}

static void a_forked_child(void) {
    char *memory = shareable(4096);
    onecclWindow_t window;
    void *found;
    int status;
    world = join_team();
    OK(onecclCommWindowRegister(world, memory, 4096, &window, 0));
    const pid_t child = fork();
    if (child == 0) {
        INVALID(onecclGetLocalDevicePointer(window, 0, &found), "window (0x");
        INVALID(onecclMemFree(memory), "this process");
        FAILS(onecclCommWindowRegister(world, &status, 1, &window, 0), onecclInvalidUsage, "fork");
        OK(onecclMemFree(shareable(1 << 20)));
        OK(onecclCommDestroy(world));
        exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    collectives_on((int32_t *)memory, (int32_t *)memory + 512, 100);
    leave_world();
    OK(onecclMemFree(memory));
}

/* An aborted communicator's windows can be deregistered, and a destroyed one's need not be. */
static void nothing_is_left(void) {
    int before = 0;
    for (int round = 0; round < rounds(20); round++) {
        void *memory = shareable(1 << 20);
        onecclWindow_t window;
        world = join_team();
        OK(onecclCommWindowRegister(world, memory, 1 << 20, &window, 0));
        meet();
        if (round % 2) OK(onecclCommAbort(world)), OK(onecclCommWindowDeregister(world, window));
        OK(onecclCommDestroy(world));
        OK(onecclMemFree(memory));
        if (round == 0) before = holdings();
    }
    AWAIT(holdings() <= before);
}

int main(void) {
    TEAM(1, allocating);
    TEAM(3, collectives);
    TEAM(3, pointers);
    TEAM(2, a_forked_child);
    TEAM(2, nothing_is_left);
    return 0;
}
