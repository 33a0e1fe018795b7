/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * oneCCL's C API, as ccl-rs implements it, for C99 and C++11. Link with -lccl.
 *
 * A function that fails returns a code other than onecclSuccess, and leaves a message for onecclGetLastError().
 * NULL pointers, unknown enumerators, ranks out of range and destroyed communicators are all such failures. A
 * pointer that is not NULL must be valid for what the function does with it.
 *
 * Any thread may call any function.
 */
#ifndef CCL_RS_ONEAPI_CCL_H
#define CCL_RS_ONEAPI_CCL_H

#include "ccl/v2/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/** @name Versions, errors and logging
 * @{ */

/** Gives the ONECCL_VERSION_CODE of the library that is loaded. */
onecclResult_t onecclGetVersion(int *version);

/** Undoes ONECCL_VERSION(). */
onecclResult_t onecclExtractVersionComponents(int version, int *major, int *minor, int *patch);

/** A few words for a result code, in a static string. Never NULL. */
const char *onecclGetErrorString(onecclResult_t result);

/** The message of the calling thread's latest failure, which names the function and the argument or rank at fault.
 *
 * A thread that has had no failure gets the error that ended `comm`, or "" if there is none. `comm` may be NULL.
 * The string is overwritten by this thread's next failure, and is valid until the thread ends.
 */
const char *onecclGetLastError(onecclComm_t comm);

/** These do nothing: each communicator reads CCL_LOG_LEVEL and CCL_LOG_FILE afresh when it is created. */
void onecclDebugInit(void);
void onecclResetDebugInit(void);

/** @}
 * @name Communicators
 * @{ */

/** Makes the id of one new communicator. One rank calls it, and passes the id to the others by any private means. */
onecclResult_t onecclGetUniqueId(onecclUniqueId *id);

/** Joins as `rank` of the `nranks` that have `id`. If it fails, `*comm` is NULL.
 *
 * It returns once all have joined, even inside a group, so each rank needs a process or thread of its own. It
 * reads the CCL_* environment variables and the calling thread's CPU affinity.
 */
onecclResult_t onecclCommInitRank(onecclComm_t *comm, size_t nranks, onecclUniqueId id, int rank);

/** onecclCommInitRank() with options. A NULL `config` means the defaults.
 *
 * With `blocking = 0` it gives the handle and returns onecclInProgress at once. onecclCommGetAsyncError() gives the
 * same until joining has ended, and then its outcome. Until then the handle may only be aborted or destroyed.
 */
onecclResult_t onecclCommInitRankConfig(onecclComm_t *comm, size_t nranks, onecclUniqueId id, int rank,
                                        const onecclConfig_t *config);

/** Joins a new communicator of the ranks that pass the same `color`, ordered by `key` and then by rank in `comm`.
 *
 * All ranks of `comm` call it, and it waits for them, even inside a group. A color is not negative, or is
 * ONECCL_SPLIT_NOCOLOR, which leaves NULL in `*child`. A NULL `config` means the options of `comm`.
 *
 * If the child doesn't block, it returns onecclInProgress, and both communicators are in progress until it is done.
 */
onecclResult_t onecclCommSplit(onecclComm_t comm, int color, int key, onecclComm_t *child, onecclConfig_t *config);

/** Ends `comm`, or its joining, without waiting. Other threads' calls on it fail and no longer touch their buffers,
 * and the calls of ranks that wait for this one fail too.
 *
 * Its memory, sockets and threads go as soon as those calls have returned. The handle still gives the error, so
 * onecclCommDestroy() may follow, but need not. Aborting a child that is still joining also ends its parent.
 */
onecclResult_t onecclCommAbort(onecclComm_t comm);

/** Returns the error that ended `comm`, if one has. It is optional, and does not replace onecclCommDestroy().
 *
 * After a collective with a root it waits up to a second, to compare that call with the other ranks'. If `comm`
 * doesn't block it returns onecclInProgress, and onecclCommGetAsyncError() gives the outcome.
 */
onecclResult_t onecclCommFinalize(onecclComm_t comm);

/** Frees `comm`, failed or not, without waiting for other ranks. Calls that other threads are in, or that are
 * in an open group, still run. If `comm` is still joining, it is aborted. */
onecclResult_t onecclCommDestroy(onecclComm_t comm);

/** Gives onecclSuccess, onecclInProgress, or the error that ended `comm`, whose message onecclGetLastError() then has. */
onecclResult_t onecclCommGetAsyncError(onecclComm_t comm, onecclResult_t *result);

/** Gives the number of ranks. */
onecclResult_t onecclCommCount(onecclComm_t comm, int *count);

/** Gives the caller's rank. */
onecclResult_t onecclCommUserRank(onecclComm_t comm, int *rank);

/** @}
 * @name Collectives
 *
 * All ranks make the same calls in the same order. Outside a group, a call returns when this rank's part is done.
 *
 * Buffers are host memory of any alignment, and `stream` is ignored. Counts are in elements. Where a buffer has
 * a block for each rank, they lie packed in rank order. A buffer that is empty, or unused on this rank, may be NULL.
 *
 * A call works in place if `send` equals `recv`, or, where only one of them has a block for each rank, if the
 * other is this rank's block of it. Any other overlap is an error.
 * @{ */

/** Gives every rank the reduction of all ranks' `send`. It writes to `send` only if that is `recv`. */
onecclResult_t onecclAllReduce(void *send, void *recv, size_t count, onecclDataType_t datatype, onecclRedOp_t op,
                               onecclComm_t comm, void *stream);

/** Gives `root` the reduction of all ranks' `send`. Only the root uses `recv`. */
onecclResult_t onecclReduce(const void *send, void *recv, size_t count, onecclDataType_t datatype,
                            onecclRedOp_t op, int root, onecclComm_t comm, void *stream);

/** Gives rank r block r of the reduction of all ranks' `send`, whose blocks have `recv_count` elements each. */
onecclResult_t onecclReduceScatter(const void *send, void *recv, size_t recv_count, onecclDataType_t datatype,
                                   onecclRedOp_t op, onecclComm_t comm, void *stream);

/** Copies `root`'s `send` to every rank's `recv`. Only the root uses `send`. */
onecclResult_t onecclBroadcast(const void *send, void *recv, size_t count, onecclDataType_t datatype, int root,
                               onecclComm_t comm, void *stream);

/** Gives rank r block r of `root`'s `send`, whose blocks have `count` elements each. Only the root uses `send`. */
onecclResult_t onecclScatter(const void *send, void *recv, size_t count, onecclDataType_t datatype, int root,
                             onecclComm_t comm, void *stream);

/** Copies the `count` elements of rank r's `send` to block r of every rank's `recv`. */
onecclResult_t onecclAllGather(const void *send, void *recv, size_t count, onecclDataType_t datatype,
                               onecclComm_t comm, void *stream);

/** Copies block j of rank i's `send` to block i of rank j's `recv`. Each block has `count` elements. */
onecclResult_t onecclAllToAll(const void *send, void *recv, size_t count, onecclDataType_t datatype,
                              onecclComm_t comm, void *stream);

/** onecclAllToAll() that sends `send_counts[r]` elements to rank r, and gets `recv_counts[r]` from it.
 * In place, the two lists must be equal. */
onecclResult_t onecclAllToAllV(const void *send, const size_t *send_counts, void *recv, const size_t *recv_counts,
                               onecclDataType_t datatype, onecclComm_t comm, void *stream);

/** @}
 * @name Messages and groups
 * @{ */

/** Sends to `peer`, which receives messages in the order that they were sent.
 *
 * It may wait until `peer` receives. So ranks that send to each other, or to themselves, must use a group.
 */
onecclResult_t onecclSend(const void *send, size_t count, onecclDataType_t datatype, int peer, onecclComm_t comm,
                          void *stream);

/** Receives `peer`'s next message, which must have this count and type. */
onecclResult_t onecclRecv(void *recv, size_t count, onecclDataType_t datatype, int peer, onecclComm_t comm,
                          void *stream);

/** Starts a group on the calling thread. Groups nest.
 *
 * Until the outermost end, this thread's collectives, sends and receives, on any communicators, only check their
 * arguments and are queued. One that fails the check is left out. Their buffers must be left alone until that
 * end; their lists of counts are copied.
 */
onecclResult_t onecclGroupStart(void);

/** Ends a group. The outermost end runs the queued calls together, waits for all, and returns the first error. */
onecclResult_t onecclGroupEnd(void);

/** @}
 * @name Not implemented
 *
 * These exist so that programs link. Each returns onecclNotImplemented, and does not touch its arguments.
 * @{ */

/** Not implemented: makes a communicator's ranks, one for each device, in one process. */
onecclResult_t onecclCommInitAll(onecclComm_t *comms, int ndev, const int *devices);

/** Not implemented: chooses the calling thread's GPU, and gives a communicator's. */
onecclResult_t onecclSetDevice(uint32_t device);
onecclResult_t onecclCommDevice(onecclComm_t comm, int *device);

/** Not implemented: memory that peers can reach directly. */
onecclResult_t onecclMemAlloc(void **memory, size_t bytes);
onecclResult_t onecclMemFree(void *memory);

/** Not implemented: prepares one rank's buffer for repeated use. */
onecclResult_t onecclCommRegister(onecclComm_t comm, void *buffer, size_t bytes, void **handle);
onecclResult_t onecclCommDeregister(onecclComm_t comm, void *handle);

/** Not implemented: opens a buffer of each rank to the others. */
onecclResult_t onecclCommWindowRegister(onecclComm_t comm, void *buffer, size_t bytes, onecclWindow_t *window,
                                        onecclWindowFlags_t flags);
onecclResult_t onecclCommWindowDeregister(onecclComm_t comm, onecclWindow_t window);

/** Not implemented: an address in a window, by rank, by index among ranks that share memory, or the caller's own. */
onecclResult_t onecclGetPeerDevicePointer(onecclWindow_t window, size_t byte_offset, int peer, void **out);
onecclResult_t onecclGetLsaDevicePointer(onecclWindow_t window, size_t byte_offset, int peer, void **out);
onecclResult_t onecclGetLocalDevicePointer(onecclWindow_t window, size_t byte_offset, void **out);

/** Not implemented: communicators for use inside GPU kernels. */
onecclResult_t onecclDevCommCreate(onecclComm_t comm, const onecclDevCommRequirements_t *requirements,
                                   onecclDevComm_t *dev_comm);
onecclResult_t onecclDevCommDestroy(onecclComm_t comm, const onecclDevComm_t *dev_comm);

/** Not implemented: a sum in which each rank's input is first multiplied by its scalar. */
onecclResult_t onecclRedOpCreatePreMulSum(onecclRedOp_t *op, void *scalar, onecclDataType_t datatype,
                                          onecclScalarResidence_t residence, onecclComm_t comm);
onecclResult_t onecclRedOpDestroy(onecclRedOp_t op, onecclComm_t comm);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
