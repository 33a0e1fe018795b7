/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * NCCL's API, as ccl-rs implements it, for C99 and C++11. Link with -lnccl.
 *
 * A function that fails returns a code other than ncclSuccess, and leaves a message for ncclGetLastError(). NULL
 * pointers, unknown enumerators, ranks out of range and destroyed communicators are all such failures. A pointer
 * or stream that is not NULL must be valid for what the function does with it. Any thread may call any function.
 */
#ifndef CCL_RS_NCCL_H
#define CCL_RS_NCCL_H

#include <limits.h>
#include <stddef.h>

/* Programs expect this header to bring in CUDA's runtime API. It needs only the stream's type itself. */
#ifdef __has_include
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#define CCL_RS_HAS_CUDA_HEADERS
#endif
#endif
#ifndef CCL_RS_HAS_CUDA_HEADERS
typedef struct CUstream_st *cudaStream_t;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** The release of NCCL whose interface this is. Codes had one digit fewer up to 2.8. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 28
#define NCCL_PATCH 9
#define NCCL_SUFFIX ""
#define NCCL_VERSION(major, minor, patch) \
    ((major) * ((major) > 2 || (minor) > 8 ? 10000 : 1000) + (minor) * 100 + (patch))
#define NCCL_VERSION_CODE NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError, /**< There is no driver or GPU, or a call to the driver failed. */
    ncclSystemError,        /**< The system refused something, or CCL_TIMEOUT passed. */
    ncclInternalError,      /**< A fault in the library. */
    ncclInvalidArgument,    /**< Nothing was sent, and the communicator still works. */
    ncclInvalidUsage,       /**< Ranks made different calls, or the call is out of place or not implemented. */
    ncclRemoteError,        /**< A rank died, left or aborted. */
    ncclInProgress,         /**< It goes on in the background: see ncclCommGetAsyncError(). */
    ncclNumResults
} ncclResult_t;

typedef enum {
    ncclInt8,
    ncclUint8,
    ncclInt32,
    ncclUint32,
    ncclInt64,
    ncclUint64,
    ncclFloat16,
    ncclFloat32,
    ncclFloat64,
    ncclBfloat16,
    ncclFloat8e4m3, /**< A result beyond 448 stops there. */
    ncclFloat8e5m2, /**< A result beyond 57344 is infinite. */
    ncclNumTypes,
    ncclChar = ncclInt8,
    ncclInt = ncclInt32,
    ncclHalf = ncclFloat16,
    ncclFloat = ncclFloat32,
    ncclDouble = ncclFloat64
} ncclDataType_t;

typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps, ncclMaxRedOp = INT_MAX } ncclRedOp_t;

/** One rank's membership in a communicator. */
typedef struct ncclComm *ncclComm_t;
#define NCCL_COMM_NULL NULL

/** The color of a rank that joins no child in ncclCommSplit(). */
#define NCCL_SPLIT_NOCOLOR (-1)

/** What the ranks of a new communicator have in common. It holds a secret: whoever knows it may join. */
#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
    char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

/** A communicator's options. Start from NCCL_CONFIG_INITIALIZER. Older and newer versions of it are accepted. */
typedef struct {
    size_t size;
    unsigned magic, version;
    /** 1 by default. With 0, joining, splitting, shrinking and finalising return ncclInProgress. */
    int blocking;
    /* Ignored. */
    int cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
    /** With 1, a split from this communicator, or into it, shares connections. Those that share fail together. */
    int splitShare;
    /* The rest are ignored. */
    int trafficClass;
    const char *commName;
    int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
} ncclConfig_t;

#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_CONFIG_INITIALIZER                                                                     \
    {sizeof(ncclConfig_t), 0xcafebeef, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, \
     INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN}
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

/** The result of ncclGroupSimulateEnd(). Start from NCCL_SIM_INFO_INITIALIZER. */
typedef struct {
    size_t size;
    unsigned magic, version;
    float estimatedTime;
} ncclSimInfo_t;

#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

/** @name Versions and errors
 * @{ */

/** Gives the NCCL_VERSION_CODE of the library that is loaded. */
ncclResult_t ncclGetVersion(int *version);

/** A few words for a result code, in a static string. Never NULL. */
const char *ncclGetErrorString(ncclResult_t result);

/** The message of the calling thread's latest failure, which names the function and the argument or rank at fault.
 *
 * A thread that has had no failure gets the error that ended `comm`, or "" if there is none. `comm` may be NULL.
 * The string is overwritten by this thread's next failure, and is valid until the thread ends.
 */
const char *ncclGetLastError(ncclComm_t comm);

/** @}
 * @name Communicators
 *
 * A communicator has 1 to 4096 ranks, which may share GPUs.
 * @{ */

/** Makes the id of one new communicator. One rank calls it, and passes the id to the others by any private means. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);

/** Joins as `rank` of the `nranks` that have `id`, on the calling thread's current GPU. If it fails, `*comm` is NULL.
 *
 * It returns once all have joined. In a group it gives the handle at once, and the outermost end does the joining:
 * the handle is valid only when that has succeeded.
 */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId id, int rank);

/** ncclCommInitRank() with options. A NULL `config` means the defaults.
 *
 * With `blocking = 0` it, or the group's end, returns ncclInProgress at once. ncclCommGetAsyncError() gives the
 * same until joining has ended, and then its outcome. Until then the handle may only be aborted or destroyed.
 */
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId id, int rank, ncclConfig_t *config);

/** ncclCommInitRankConfig() with the first of `ids`, which must be the same on all ranks. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int nranks, int rank, int id_count, ncclUniqueId *ids,
                                      ncclConfig_t *config);

/** Makes all `count` ranks of a communicator. Rank r is on GPU `devices[r]`, or on GPU r if `devices` is NULL. */
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices);

/** Joins a new communicator of the ranks that pass the same `color`, ordered by `key` and then by rank in `comm`.
 *
 * All ranks of `comm` call it, and it waits like ncclCommInitRank(). A color is not negative, or is
 * NCCL_SPLIT_NOCOLOR, which leaves NULL in `*child`. A NULL `config` means the options of `comm`. If the child
 * doesn't block, both communicators are in progress until it is done.
 */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child, ncclConfig_t *config);

/** Ends `comm`, and joins a new communicator of its ranks, in order, without the `excluded` and any that have gone.
 *
 * All the others call it with the same list, and it waits like ncclCommSplit(). With NCCL_SHRINK_DEFAULT it first
 * waits for the calls on `comm`, and with NCCL_SHRINK_ABORT they give up. Destroy or abort `comm` afterwards.
 */
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int excluded_count, ncclComm_t *child,
                            ncclConfig_t *config, int flags);

/** Waits for the calls on `comm` that are not in graphs, and returns the error that ended it, if one has. If `comm`
 * doesn't block it returns ncclInProgress, and ncclCommGetAsyncError() gives the outcome. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);

/** Waits for the calls on `comm` that are not in graphs, and frees it. Freeing waits for the GPU's other kernels. */
ncclResult_t ncclCommDestroy(ncclComm_t comm);

/** Ends and frees `comm`, even while it joins. Its kernels and other threads' calls on it give up, as do ranks that
 * wait for this one. Aborting a child that is still joining also ends its parent. */
ncclResult_t ncclCommAbort(ncclComm_t comm);

/** Gives ncclSuccess, ncclInProgress, or the error that ended `comm`, whose message ncclGetLastError() then has. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result);

/** Give the number of ranks, the caller's rank, and its GPU. */
ncclResult_t ncclCommCount(ncclComm_t comm, int *count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);

/** @}
 * @name Memory
 * @{ */

/** Memory on the calling thread's current GPU, which a window can open to other ranks. It takes a multiple of 2 MiB. */
ncclResult_t ncclMemAlloc(void **memory, size_t bytes);
ncclResult_t ncclMemFree(void *memory);

/** Hints that a buffer will be used often, or no longer. They change nothing. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle);

typedef struct ncclWindow_vidmem *ncclWindow_t;
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

/** Opens a buffer of each rank to the others. All ranks must call it, and it waits for them, or at the end of a group
 * that does. Buffers may have any length and alignment. Only those from ncclMemAlloc() are then read where they lie. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags);

/** Waits for this rank's calls outside graphs, and ends its window. It must have enqueued every call in which any
 * rank's buffer lies in the window, and the replays of such calls must have ended. */
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);

/** @}
 * @name Collectives
 *
 * All ranks make the same calls in the same order. A call is put on `stream`, where NULL is the default stream, and
 * returns without waiting. If it fails later, its output is undefined and ncclCommGetAsyncError() says why.
 *
 * Counts are in elements. Where a buffer has a block for each rank, they lie packed in rank order and `count` is
 * one block's. A call works in place if `send` equals `recv`, or, where only one of them has a block for each
 * rank, if the other is this rank's block of it. A buffer that is empty, or unused on this rank, may be NULL.
 * @{ */

/** Gives every rank the reduction of all ranks' `send`. */
ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream);

/** Gives `root` the reduction of all ranks' `send`. */
ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream);

/** Gives rank r block r of the reduction of all ranks' `send`. */
ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream);

/** Copies `root`'s `send` to every rank's `recv`. */
ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t stream);

/** ncclBroadcast() in place. */
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream);

/** Copies rank r's `send` to block r of every rank's `recv`. */
ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t datatype, ncclComm_t comm,
                           cudaStream_t stream);

/** Copies block j of rank i's `send` to block i of rank j's `recv`. */
ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t datatype, ncclComm_t comm,
                          cudaStream_t stream);

/** Copies rank r's `send` to block r of `root`'s `recv`. */
ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t datatype, int root,
                        ncclComm_t comm, cudaStream_t stream);

/** Copies block r of `root`'s `send` to rank r's `recv`. */
ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t datatype, int root,
                         ncclComm_t comm, cudaStream_t stream);

/** @}
 * @name Messages and groups
 * @{ */

/** Sends to `peer`. The stream may wait for the receive, so ranks that send to each other must use a group. */
ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream);

/** Receives `peer`'s next message, which must have this count and type. */
ncclResult_t ncclRecv(void *recv, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream);

/** Starts a group on the calling thread. Groups nest.
 *
 * Until the outermost end, this thread's joins, splits, collectives, sends and receives are only queued. One that
 * returns an error is left out.
 */
ncclResult_t ncclGroupStart(void);

/** Ends a group. The outermost end runs the joins side by side, launches the calls, and returns the first error. */
ncclResult_t ncclGroupEnd(void);

/** Ends a group, and at the outermost drops what was queued. The time is not estimated, and is NCCL_UNDEF_FLOAT. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *info);

/** @}
 * @name Pre-multiplied sums
 * @{ */

typedef enum {
    ncclScalarDevice,       /**< The scalar is in GPU memory, and is read each time that a call runs. */
    ncclScalarHostImmediate /**< It is in host memory, and is read when the operation is created. */
} ncclScalarResidence_t;

/** Creates, for calls on `comm` with `datatype`, a sum in which each rank's input is first multiplied by its scalar.
 * Floats narrower than 32 bits are multiplied and added in 32, and rounded once. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);

/** It may come as soon as the operation's last call has been enqueued, or put in a group. */
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/** @}
 * @name Not implemented
 *
 * These exist so that programs link. Each returns ncclInvalidUsage, and does not touch its arguments.
 * @{ */

/** Not implemented: stopping a communicator's calls, and keeping it. */
#define NCCL_REVOKE_DEFAULT 0
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);

/** Not implemented: communicators for use inside GPU kernels. */
struct ncclDevComm;
struct ncclDevCommRequirements;
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const struct ncclDevCommRequirements *requirements,
                               struct ncclDevComm *dev_comm);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const struct ncclDevComm *dev_comm);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
