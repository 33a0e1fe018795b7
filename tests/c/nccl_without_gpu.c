/* libnccl.so.2 with no GPU: it loads, checks arguments, and fails clearly. Compiled as both C and C++. */
#include <nccl.h>

#undef NDEBUG
#include <assert.h>
#include <string.h>

#define FAILS(call, result, text) (assert((call) == (result)), assert(strstr(ncclGetLastError(NULL), text)))
#define MISSING(function, ...) \
    FAILS(function(__VA_ARGS__), ncclInvalidUsage, #function ": this function is not implemented")

static ncclUniqueId id;
static ncclComm_t comm;

static void numbers_that_binaries_rely_on(void) {
    int version;
    assert(ncclGetVersion(&version) == ncclSuccess && version == 22809 && NCCL_VERSION(2, 8, 4) == 2804);
    assert(ncclUnhandledCudaError == 1 && ncclInvalidArgument == 4 && ncclInProgress == 7);
    assert(ncclInt == 2 && ncclHalf == 6 && ncclBfloat16 == 9 && ncclFloat8e5m2 == 11 && ncclAvg == 4);
    assert(sizeof id == 128 && sizeof(ncclConfig_t) == 80 && offsetof(ncclConfig_t, commName) == 48);
    assert(strcmp(ncclGetErrorString(ncclInvalidArgument), "invalid argument") == 0);
}

static void there_is_no_gpu(void) {
    void *memory = &id;
    comm = (ncclComm_t)&id;
    FAILS(ncclCommInitRank(&comm, 1, id, 0), ncclUnhandledCudaError, "CUDA");
    assert(comm == NCCL_COMM_NULL);
    FAILS(ncclCommInitAll(&comm, 1, NULL), ncclUnhandledCudaError, "CUDA");
    FAILS(ncclMemAlloc(&memory, 8), ncclUnhandledCudaError, "CUDA");
    assert(memory == NULL && ncclMemFree(memory) == ncclSuccess);
    assert(ncclCommDestroy(comm) == ncclSuccess && ncclCommAbort(comm) == ncclSuccess);
}

static void configs(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.size = 48; /* NCCL 2.18's. It passes, and the call gets as far as the GPU. */
    FAILS(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclUnhandledCudaError, "CUDA");
    config.blocking = 2;
    FAILS(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInvalidArgument, "config.blocking is 2");
    config.magic = 0;
    FAILS(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInvalidArgument, "config.magic");
    config.size = 8;
    FAILS(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInvalidArgument, "config.size");
}

static void bad_arguments(void) {
    const ncclUniqueId zeroed = {{0}};
    FAILS(ncclCommInitRank(&comm, 1, zeroed, 0), ncclInvalidArgument, "id is not a unique id");
    FAILS(ncclCommInitRank(&comm, -1, id, 0), ncclInvalidArgument, "nranks is -1");
    FAILS(ncclCommInitRank(NULL, 1, id, 0), ncclInvalidArgument, "is NULL");
    FAILS(ncclCommInitRankScalable(&comm, 1, 0, 0, &id, NULL), ncclInvalidArgument, "id_count is 0");
    FAILS(ncclCommInitAll(&comm, 1025, NULL), ncclInvalidArgument, "count is 1025");
    FAILS(ncclCommInitAll(NULL, 2, NULL), ncclInvalidArgument, "comms is NULL");
    FAILS(ncclCommShrink(NULL, NULL, 0, &comm, NULL, 2), ncclInvalidArgument, "flags is 2");
    FAILS(ncclCommShrink(NULL, NULL, 0, &comm, NULL, NCCL_SHRINK_ABORT), ncclInvalidArgument, "comm is NULL");
    FAILS(ncclMemFree(&id), ncclInvalidArgument, "not from ncclMemAlloc");
    FAILS(ncclBcast(NULL, 0, ncclInt, 0, NULL, NULL), ncclInvalidArgument, "ncclBcast: comm is NULL");
    FAILS(ncclBcast(NULL, 0, ncclNumTypes, 0, NULL, NULL), ncclInvalidArgument, "datatype is 12");
    FAILS(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclNumOps, NULL, NULL), ncclInvalidArgument, "op is 5");
}

static void groups_nest(void) {
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    info.estimatedTime = 1;
    assert(ncclGroupStart() == ncclSuccess && ncclGroupStart() == ncclSuccess && ncclGroupEnd() == ncclSuccess);
    assert(ncclGroupSimulateEnd(&info) == ncclSuccess && info.estimatedTime == NCCL_UNDEF_FLOAT);
    FAILS(ncclGroupEnd(), ncclInvalidUsage, "has not started a group");
}

static void what_is_not_implemented(void) {
    MISSING(ncclCommRevoke, comm, NCCL_REVOKE_DEFAULT);
    MISSING(ncclDevCommCreate, comm, NULL, NULL);
    MISSING(ncclDevCommDestroy, comm, NULL);
}

int main(void) {
    assert(ncclGetUniqueId(&id) == ncclSuccess);
    numbers_that_binaries_rely_on();
    there_is_no_gpu();
    configs();
    bad_arguments();
    groups_nest();
    what_is_not_implemented();
    return 0;
}
