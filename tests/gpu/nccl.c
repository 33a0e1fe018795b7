/* NCCL's API on GPUs: ranks as processes, as threads, and all on one thread. Rank r uses GPU r mod their number.
 *
 * It loads the CUDA driver itself, so it builds without CUDA:
 *     cc nccl.c -pthread -I PREFIX/lib/ccl/nccl -L PREFIX/lib/ccl/nccl -lnccl -ldl
 */
#define _POSIX_C_SOURCE 200809L

#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define OK(call) CHECK((call) == ncclSuccess)
#define FAILS(call, result, text) (CHECK((call) == (result)), CHECK(strstr(ncclGetLastError(NULL), text)))
#define CUDA(call) CHECK(cuda.call == 0)

/* Checks each element `i` at the start of the output of `rank`. */
#define EXPECT(rank, count, expected)                                          \
    do {                                                                       \
        const int32_t *found = download(rank);                                 \
        for (int i = 0; i < (count); i++) CHECK(found[i] == (expected));       \
    } while (0)

enum { RANKS = 3, COUNT = 20011, BYTES = RANKS * COUNT * sizeof(int32_t) };

static void fail(int line, const char *condition) {
    fprintf(stderr, "nccl.c:%d: failed: %s\n  last error: %s\n", line, condition, ncclGetLastError(NULL));
    _exit(EXIT_FAILURE);
}

static struct {
    int (*cuInit)(unsigned);
    int (*cuDeviceGetCount)(int *);
    int (*cuDevicePrimaryCtxRetain)(void **, int);
    int (*cuCtxPushCurrent_v2)(void *);
    int (*cuCtxPopCurrent_v2)(void **);
    int (*cuStreamCreate)(cudaStream_t *, unsigned);
    int (*cuStreamSynchronize)(cudaStream_t);
    int (*cuMemcpyAsync)(void *, const void *, size_t, cudaStream_t);
} cuda;
static int gpus;

static void load_cuda(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(library);
#define LOAD(name) CHECK(*(void **)&cuda.name = dlsym(library, #name))
    LOAD(cuInit);
    LOAD(cuDeviceGetCount);
    LOAD(cuDevicePrimaryCtxRetain);
    LOAD(cuCtxPushCurrent_v2);
    LOAD(cuCtxPopCurrent_v2);
    LOAD(cuStreamCreate);
    LOAD(cuStreamSynchronize);
    LOAD(cuMemcpyAsync);
    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&gpus));
}

typedef struct {
    int number;
    ncclComm_t comm;
    cudaStream_t stream;
    ncclWindow_t windows[2];
    int32_t *in, *out, host[RANKS * COUNT];
} Rank;

static Rank ranks[RANKS];
static ncclUniqueId id;

static void select_gpu(const Rank *rank) {
    void *context;
    (void)cuda.cuCtxPopCurrent_v2(&context); /* It fails if none was selected. */
    CUDA(cuDevicePrimaryCtxRetain(&context, rank->number % gpus));
    CUDA(cuCtxPushCurrent_v2(context));
}

/* A copy that waits inside the driver can hold up other ranks' launches, so the stream is drained first. */
static void copy(const Rank *rank, void *to, const void *from) {
    select_gpu(rank);
    CUDA(cuStreamSynchronize(rank->stream));
    CUDA(cuMemcpyAsync(to, from, BYTES, rank->stream));
    CUDA(cuStreamSynchronize(rank->stream));
}

static const int32_t *download(Rank *rank) {
    copy(rank, rank->host, rank->out);
    return rank->host;
}

static int32_t input(int rank, int index) { return rank * 1000003 + index; }

static int32_t sum(int index) { return input(0, index) + input(1, index) + input(2, index); }

static int32_t weighted_sum(int index) {
    uint32_t total = 0;
    for (int rank = 0; rank < RANKS; rank++) total += (uint32_t)input(rank, 1) * (uint32_t)input(rank, index);
    return (int32_t)total;
}

static void prepare(Rank *rank, int number) {
    enum { NON_BLOCKING = 1 };
    rank->number = number;
    select_gpu(rank);
    CUDA(cuStreamCreate(&rank->stream, NON_BLOCKING));
    OK(ncclMemAlloc((void **)&rank->in, BYTES));
    OK(ncclMemAlloc((void **)&rank->out, BYTES));
    for (int i = 0; i < RANKS * COUNT; i++) rank->host[i] = input(number, i);
    copy(rank, rank->in, rank->host);
}

static void nap(long milliseconds) { nanosleep(&(struct timespec){0, milliseconds * 1000000}, NULL); }

/* Waits for a call that may have gone on in the background. */
static void await(ncclResult_t result, ncclComm_t *comm) {
    for (; result == ncclInProgress; nap(1)) OK(ncclCommGetAsyncError(*comm, &result));
    OK(result);
}

static void release(Rank *rank) {
    await(ncclCommFinalize(rank->comm), &rank->comm);
    OK(ncclCommDestroy(rank->comm));
    FAILS(ncclCommFinalize(rank->comm), ncclInvalidArgument, "was destroyed");
    OK(ncclMemFree(rank->in));
    OK(ncclMemFree(rank->out));
}

static void check_place(ncclComm_t comm, int rank, int size, const Rank *owner) {
    int found[3];
    OK(ncclCommUserRank(comm, &found[0]));
    OK(ncclCommCount(comm, &found[1]));
    OK(ncclCommCuDevice(comm, &found[2]));
    CHECK(found[0] == rank && found[1] == size && found[2] == owner->number % gpus);
}

static void collectives(Rank *r) {
    const int own = r->number;
    OK(ncclAllReduce(r->in, r->out, COUNT, ncclInt32, ncclSum, r->comm, r->stream));
    EXPECT(r, COUNT, sum(i));
    OK(ncclAllReduce(r->out, r->out, 5, ncclInt32, ncclSum, r->comm, r->stream));
    EXPECT(r, 6, (i < 5 ? RANKS : 1) * sum(i));
    OK(ncclReduce(r->in, r->out, COUNT, ncclInt32, ncclMax, 1, r->comm, r->stream));
    if (own == 1) EXPECT(r, COUNT, input(2, i));
    OK(ncclReduceScatter(r->in, r->out, COUNT, ncclInt32, ncclAvg, r->comm, r->stream));
    EXPECT(r, COUNT, input(1, own * COUNT + i));
    for (int is_on_host = 0; is_on_host < 2; is_on_host++) {
        ncclRedOp_t op;
        int32_t scalar = input(own, 1);
        OK(ncclRedOpCreatePreMulSum(&op, is_on_host ? &scalar : r->in + 1, ncclInt32,
                                    is_on_host ? ncclScalarHostImmediate : ncclScalarDevice, r->comm));
        FAILS(ncclAllReduce(r->in, r->out, 1, ncclFloat, op, r->comm, r->stream), ncclInvalidArgument, "made for i32");
        OK(ncclAllReduce(r->in, r->out, COUNT, ncclInt32, op, r->comm, r->stream));
        OK(ncclRedOpDestroy(op, r->comm));
        EXPECT(r, COUNT, weighted_sum(i));
    }
    OK(ncclBroadcast(r->in, r->out, COUNT, ncclInt32, 2, r->comm, r->stream));
    EXPECT(r, COUNT, input(2, i));
    OK(ncclAllGather(r->in, r->out, 4 * COUNT, ncclFloat8e4m3, r->comm, r->stream));
    EXPECT(r, RANKS * COUNT, input(i / COUNT, i % COUNT));
    OK(ncclAlltoAll(r->in, r->out, COUNT, ncclInt32, r->comm, r->stream));
    EXPECT(r, RANKS * COUNT, input(i / COUNT, own * COUNT + i % COUNT));
    OK(ncclGather(r->in, r->out, COUNT, ncclInt32, 2, r->comm, r->stream));
    if (own == 2) EXPECT(r, RANKS * COUNT, input(i / COUNT, i % COUNT));
    OK(ncclScatter(r->in, r->out, COUNT, ncclInt32, 1, r->comm, r->stream));
    EXPECT(r, COUNT, input(1, own * COUNT + i));
    OK(ncclBcast(r->out, COUNT, ncclInt32, 2, r->comm, r->stream));
    EXPECT(r, COUNT, input(1, 2 * COUNT + i));
}

static void queue_ring(Rank *r) {
    OK(ncclGroupStart());
    OK(ncclRecv(r->out, COUNT, ncclInt32, (r->number + RANKS - 1) % RANKS, r->comm, r->stream));
    OK(ncclSend(r->in, COUNT, ncclInt32, (r->number + 1) % RANKS, r->comm, r->stream));
    OK(ncclGroupEnd());
}

static void check_ring(Rank *r) { EXPECT(r, COUNT, input((r->number + RANKS - 1) % RANKS, i)); }

/* None of these may send anything, or the ranks would be out of step afterwards. */
static void calls_that_do_nothing(Rank *r) {
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    void *handle = NULL;
    FAILS(ncclBcast(r->out, 1, ncclInt32, RANKS, r->comm, r->stream), ncclInvalidArgument, "root is 3");
    FAILS(ncclBcast(r->host, 1, ncclInt32, 0, r->comm, r->stream), ncclInvalidArgument, "GPU can reach");
    OK(ncclGroupStart());
    OK(ncclAllReduce(r->in, r->out, 1, ncclInt32, ncclSum, r->comm, r->stream));
    OK(ncclGroupSimulateEnd(&info));
    OK(ncclCommRegister(r->comm, r->in, BYTES, &handle));
    CHECK(handle);
    OK(ncclCommDeregister(r->comm, handle));
}

/* In two parts, of which the second starts at an odd place. */
static void register_input(Rank *r) {
    enum { FIRST = COUNT + 1 };
    OK(ncclCommWindowRegister(r->comm, r->in, 4 * FIRST, &r->windows[0], NCCL_WIN_COLL_SYMMETRIC));
    OK(ncclCommWindowRegister(r->comm, r->in + FIRST, BYTES - 4 * FIRST, &r->windows[1], NCCL_WIN_DEFAULT));
}

static void deregister_input(Rank *r) {
    OK(ncclCommWindowDeregister(r->comm, r->windows[0]));
    OK(ncclCommWindowDeregister(r->comm, r->windows[1]));
    FAILS(ncclCommWindowDeregister(r->comm, r->windows[1]), ncclInvalidArgument, "has been ended");
    FAILS(ncclCommWindowRegister(r->comm, r->in, BYTES + 1, r->windows, 0), ncclInvalidArgument, "the memory has");
    FAILS(ncclCommWindowRegister(r->comm, r->in, BYTES, r->windows, 2), ncclInvalidArgument, "flags is 2");
}

/* The child works although its parent has been destroyed. */
static void split_with_sharing(Rank *r) {
    ncclComm_t parent, child;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.splitShare = 1;
    OK(ncclCommSplit(r->comm, 0, -r->number, &parent, &config));
    OK(ncclCommSplit(parent, 0, r->number, &child, NULL));
    OK(ncclCommDestroy(parent));
    OK(ncclCommSplit(child, NCCL_SPLIT_NOCOLOR, 0, &(ncclComm_t){NULL}, NULL));
    OK(ncclAllReduce(r->in, r->out, COUNT, ncclInt32, ncclSum, child, r->stream));
    EXPECT(r, COUNT, sum(i));
    OK(ncclCommDestroy(child));
}

/* Ranks 2 and 0, in that order. */
static void split_pair(Rank *r, ncclComm_t *pair) {
    await(ncclCommSplit(r->comm, r->number == 1 ? NCCL_SPLIT_NOCOLOR : 7, -r->number, pair, NULL), &r->comm);
    CHECK((*pair == NULL) == (r->number == 1));
}

static void queue_on_pair(Rank *r, ncclComm_t pair) {
    check_place(pair, r->number == 0, 2, r);
    OK(ncclAllGather(r->in, r->out, COUNT, ncclInt32, pair, r->stream));
}

static void check_pair(Rank *r) { EXPECT(r, 2 * COUNT, input(i < COUNT ? 2 : 0, i % COUNT)); }

static void *abort_soon(void *comm) {
    nap(300);
    OK(ncclCommAbort(comm));
    return NULL;
}

/* Rank 0 waits for a call that no other rank makes, until a second thread aborts it. */
static void abort_a_stuck_call(Rank *r, ncclComm_t comm) {
    ncclResult_t result = ncclSuccess;
    if (r->number == 0) {
        pthread_t aborter;
        OK(ncclAllReduce(r->in, r->out, COUNT, ncclInt32, ncclSum, comm, r->stream));
        CHECK(pthread_create(&aborter, NULL, abort_soon, comm) == 0);
        CHECK(ncclCommFinalize(comm) != ncclSuccess);
        CHECK(pthread_join(aborter, NULL) == 0);
        CUDA(cuStreamSynchronize(r->stream));
        FAILS(ncclCommDestroy(comm), ncclInvalidArgument, "was destroyed");
        return;
    }
    for (; result == ncclSuccess; nap(1)) OK(ncclCommGetAsyncError(comm, &result));
    FAILS(result, ncclRemoteError, "rank 0 aborted");
    OK(ncclCommAbort(comm));
}

/* Ranks 0 and 2 go on without rank 1. With NCCL_SHRINK_ABORT, a call of theirs still waits for it. */
static void shrink(Rank *r, int flags) {
    ncclComm_t parent, rest;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    int excluded = 1;
    OK(ncclCommSplit(r->comm, 0, 0, &parent, &config));
    if (r->number != excluded) {
        if (flags == NCCL_SHRINK_ABORT && r->number == 0) {
            OK(ncclRecv(r->out, COUNT, ncclInt32, excluded, parent, r->stream));
        }
        OK(ncclCommShrink(parent, &excluded, 1, &rest, NULL, flags));
        check_place(rest, r->number / 2, 2, r);
        OK(ncclAllGather(r->in, r->out, COUNT, ncclInt32, rest, r->stream));
        EXPECT(r, 2 * COUNT, input(i < COUNT ? 0 : 2, i % COUNT));
    }
    /* A split that makes nothing is a barrier on the host, after which no kernel waits while a rank frees. */
    OK(ncclCommSplit(r->comm, NCCL_SPLIT_NOCOLOR, 0, &(ncclComm_t){NULL}, &config));
    if (r->number != excluded) OK(ncclCommDestroy(rest));
    OK(ncclCommDestroy(parent));
}

static void *play_rank(void *rank) {
    Rank *r = rank;
    ncclComm_t pair, doomed;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER, blocking = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    prepare(r, (int)(r - ranks));
    if (r->number == 0) OK(ncclCommInitRank(&r->comm, RANKS, id, 0));
    if (r->number == 1) await(ncclCommInitRankConfig(&r->comm, RANKS, id, 1, &config), &r->comm);
    if (r->number == 2) OK(ncclCommInitRankScalable(&r->comm, RANKS, 2, 1, &id, NULL));
    check_place(r->comm, r->number, RANKS, r);
    if (r->number == 0) calls_that_do_nothing(r);
    collectives(r);
    queue_ring(r);
    check_ring(r);
    register_input(r);
    collectives(r);
    deregister_input(r);
    split_with_sharing(r);
    split_pair(r, &pair);
    if (pair) queue_on_pair(r, pair), check_pair(r);
    shrink(r, NCCL_SHRINK_DEFAULT);
    shrink(r, NCCL_SHRINK_ABORT);
    OK(ncclCommSplit(r->comm, 0, 0, &doomed, &blocking));
    abort_a_stuck_call(r, doomed);
    OK(ncclCommDestroy(pair));
    release(r);
    return NULL;
}

/* It must come first: a forked child cannot use a driver that its parent has started. */
static void ranks_as_processes(void) {
    OK(ncclGetUniqueId(&id));
    for (Rank *r = ranks; r < ranks + RANKS; r++) {
        if (fork() == 0) {
            load_cuda();
            play_rank(r);
            _exit(EXIT_SUCCESS);
        }
    }
    for (int r = 0, status; r < RANKS; r++) CHECK(wait(&status) > 0 && status == 0);
}

static void ranks_as_threads(void) {
    pthread_t threads[RANKS];
    OK(ncclGetUniqueId(&id));
    for (int r = 0; r < RANKS; r++) CHECK(pthread_create(&threads[r], NULL, play_rank, &ranks[r]) == 0);
    for (int r = 0; r < RANKS; r++) CHECK(pthread_join(threads[r], NULL) == 0);
}

#define EACH_RANK for (Rank *r = ranks; r < ranks + RANKS; r++)
#define GROUP_OF_EACH_RANK(statement) \
    do {                              \
        OK(ncclGroupStart());         \
        EACH_RANK statement;          \
        OK(ncclGroupEnd());           \
    } while (0)

static void drive_all_ranks(void) {
    ncclComm_t pairs[RANKS];
    EACH_RANK check_place(r->comm, r->number, RANKS, r);
    GROUP_OF_EACH_RANK(OK(ncclAllReduce(r->in, r->out, COUNT, ncclInt32, ncclSum, r->comm, r->stream)));
    EACH_RANK EXPECT(r, COUNT, sum(i));
    GROUP_OF_EACH_RANK(register_input(r));
    GROUP_OF_EACH_RANK(queue_ring(r));
    EACH_RANK check_ring(r);
    EACH_RANK deregister_input(r);
    GROUP_OF_EACH_RANK(split_pair(r, &pairs[r->number]));
    GROUP_OF_EACH_RANK(if (r->number != 1) queue_on_pair(r, pairs[r->number]));
    EACH_RANK if (r->number != 1) check_pair(r);
    EACH_RANK OK(ncclCommDestroy(pairs[r->number]));
    EACH_RANK release(r);
}

static void one_thread_with_init_all(void) {
    ncclComm_t comms[RANKS];
    const int devices[RANKS] = {0, 1 % gpus, 2 % gpus};
    OK(ncclCommInitAll(comms, RANKS, devices));
    EACH_RANK prepare(r, (int)(r - ranks)), r->comm = comms[r->number];
    drive_all_ranks();
}

static void one_thread_joining_in_a_group(void) {
    OK(ncclGetUniqueId(&id));
    GROUP_OF_EACH_RANK((prepare(r, (int)(r - ranks)), OK(ncclCommInitRank(&r->comm, RANKS, id, r->number))));
    drive_all_ranks();
}

static void one_thread_joining_without_blocking(void) {
    ncclComm_t comms[RANKS];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclResult_t state;
    int count;
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    select_gpu(&ranks[0]);
    CHECK(ncclCommInitRankConfig(&comms[0], RANKS, id, 0, &config) == ncclInProgress);
    OK(ncclCommGetAsyncError(comms[0], &state));
    CHECK(state == ncclInProgress);
    FAILS(ncclCommCount(comms[0], &count), ncclInvalidArgument, "not ready");
    OK(ncclCommAbort(comms[0]));
    FAILS(ncclCommGetAsyncError(comms[0], &state), ncclInvalidArgument, "was destroyed");

    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    EACH_RANK prepare(r, (int)(r - ranks)), OK(ncclCommInitRankConfig(&r->comm, RANKS, id, r->number, &config));
    CHECK(ncclGroupEnd() == ncclInProgress);
    EACH_RANK await(ncclInProgress, &r->comm);
    OK(ncclGroupStart());
    EACH_RANK OK(ncclCommSplit(r->comm, 0, 0, &comms[r->number], NULL));
    CHECK(ncclGroupEnd() == ncclInProgress);
    EACH_RANK await(ncclInProgress, &r->comm);
    GROUP_OF_EACH_RANK(OK(ncclAllReduce(r->in, r->out, COUNT, ncclInt32, ncclSum, comms[r->number], r->stream)));
    EACH_RANK CHECK(ncclCommFinalize(comms[r->number]) == ncclInProgress);
    EACH_RANK await(ncclInProgress, &comms[r->number]);
    EACH_RANK EXPECT(r, COUNT, sum(i));
    EACH_RANK OK(ncclCommDestroy(comms[r->number]));
    EACH_RANK release(r);
}

#define RUN(test) (test(), puts("ok     " #test), fflush(stdout))

int main(void) {
    RUN(ranks_as_processes);
    load_cuda();
    RUN(ranks_as_threads);
    RUN(one_thread_with_init_all);
    RUN(one_thread_joining_in_a_group);
    RUN(one_thread_joining_without_blocking);
    return 0;
}
