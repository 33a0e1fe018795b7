/* A bad argument gets an error that names it, and leaves the communicator working. Two ranks. */
#include "check.h"

#define TYPE onecclInt32

static int32_t in[8], out[8];
static const size_t ones[] = {1, 1};

static void ranks_out_of_range(void) {
    INVALID(onecclBroadcast(in, out, 1, TYPE, -1, world, NULL), "onecclBroadcast: root is -1");
    INVALID(onecclReduce(in, out, 1, TYPE, onecclSum, 2, world, NULL), "root is 2");
    INVALID(onecclScatter(in, out, 1, TYPE, INT_MIN, world, NULL), "root is -2147483648");
    INVALID(onecclGatherV(in, 1, out, ones, TYPE, INT_MAX, world, NULL), "root is 2147483647");
    INVALID(onecclSend(in, 1, TYPE, -1, world, NULL), "peer is -1");
    INVALID(onecclRecv(out, 1, TYPE, 2, world, NULL), "peer is 2");
}

static void buffers(void) {
    INVALID(onecclAllReduce(NULL, out, 1, TYPE, onecclSum, world, NULL), "send buffer is NULL");
    INVALID(onecclAllReduce(in, NULL, 1, TYPE, onecclSum, world, NULL), "recv buffer is NULL");
    INVALID(onecclGather(in, NULL, 1, TYPE, rank, world, NULL), "recv buffer is NULL");
    INVALID(onecclAllReduce(in, in + 1, 2, TYPE, onecclSum, world, NULL), "overlap");
}

static void counts(void) {
    const size_t huge[] = {SIZE_MAX / 2 + 1, SIZE_MAX / 2 + 1};
    INVALID(onecclAllReduce(in, out, SIZE_MAX / 4 + 1, TYPE, onecclSum, world, NULL), "count is");
    INVALID(onecclAllToAll(in, out, huge[0], onecclInt8, world, NULL), "count is");
    INVALID(onecclAllToAllV(in, huge, out, huge, onecclInt8, world, NULL), "send_counts add up");
    INVALID(onecclAllGatherV(in, 2, out, ones, TYPE, world, NULL), "the send count is 2");

    INVALID(onecclAllToAllV(in, NULL, out, ones, TYPE, world, NULL), "send_counts is NULL");
    INVALID(onecclAllToAllV(in, ones, out, NULL, TYPE, world, NULL), "recv_counts is NULL");
    INVALID(onecclAllGatherV(in, 1, out, NULL, TYPE, world, NULL), "recv_counts is NULL");
    INVALID(onecclReduceScatterV(in, NULL, out, 1, TYPE, onecclSum, world, NULL), "send_counts is NULL");
    INVALID(onecclGatherV(in, 1, out, NULL, TYPE, rank, world, NULL), "recv_counts is NULL");
    INVALID(onecclScatterV(in, NULL, out, 1, TYPE, rank, world, NULL), "send_counts is NULL");
}

static void enumerators(void) {
    INVALID(onecclAllGather(in, out, 1, (onecclDataType_t)10, world, NULL), "datatype is 10");
    INVALID(onecclAllGather(in, out, 1, (onecclDataType_t)-1, world, NULL), "datatype is -1");
    INVALID(onecclAllReduce(in, out, 1, TYPE, onecclNumOps, world, NULL), "op is 5");
    INVALID(onecclAllReduce(in, out, 1, TYPE, (onecclRedOp_t)-1, world, NULL), "op is -1");
    CHECK(strcmp(onecclGetErrorString(onecclInvalidArgument), "invalid argument") == 0);
    CHECK(strstr(onecclGetErrorString((onecclResult_t)-1), "unknown") != NULL);
}

static void null_out_pointers(void) {
    int number;
    INVALID(onecclGetVersion(NULL), "version is NULL");
    INVALID(onecclExtractVersionComponents(1, &number, NULL, &number), "minor is NULL");
    INVALID(onecclGetUniqueId(NULL), "id is NULL");
    INVALID(onecclCommInitFromEnv(NULL), "comm is NULL");
    INVALID(onecclCommCount(world, NULL), "count is NULL");
    INVALID(onecclCommUserRank(world, NULL), "rank is NULL");
    INVALID(onecclCommGetAsyncError(world, NULL), "result is NULL");
}

static void refused_everywhere(onecclComm_t comm, const char *text) {
    int number;
    onecclResult_t result;
    INVALID(onecclAllReduce(in, out, 1, TYPE, onecclSum, comm, NULL), text);
    INVALID(onecclCommCount(comm, &number), text);
    INVALID(onecclCommUserRank(comm, &number), text);
    INVALID(onecclCommGetAsyncError(comm, &result), text);
    INVALID(onecclCommFinalize(comm), text);
    INVALID(onecclCommDestroy(comm), text);
    CHECK(strstr(onecclGetLastError(comm), text) != NULL);
}

static void handles(void) {
    refused_everywhere(ONECCL_COMM_NULL, "comm is NULL");
    refused_everywhere((onecclComm_t)in, "not a communicator");
    refused_everywhere((onecclComm_t)(uintptr_t)1, "not a communicator");
    refused_everywhere((onecclComm_t)UINTPTR_MAX, "not a communicator");

    onecclComm_t old, successor;
    OK(onecclCommInitFromEnv(&old));
    OK(onecclCommDestroy(old));
    refused_everywhere(old, "was destroyed");
    OK(onecclCommInitFromEnv(&successor));
    refused_everywhere(old, "was destroyed");
    check_works(successor);
    OK(onecclCommDestroy(successor));
}

int main(void) {
    join_world();
    CHECK(ranks == 2);
    CHECK(strcmp(onecclGetLastError(world), "") == 0);
    ranks_out_of_range();
    buffers();
    counts();
    enumerators();
    null_out_pointers();
    handles();
    check_works(world);

    /* The stream is ignored. */
    OK(onecclBarrier(world, in));
    leave_world();
    return 0;
}
