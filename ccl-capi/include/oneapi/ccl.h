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
 * It returns once all have joined. Inside a group it only gives the handle, so that one thread can join as several
 * ranks. It reads the CCL_* environment variables and the calling thread's CPU affinity.
 */
onecclResult_t onecclCommInitRank(onecclComm_t *comm, size_t nranks, onecclUniqueId id, int rank);

/** onecclCommInitRank() with options. A NULL `config` means the defaults.
 *
 * With `blocking = 0` it gives the handle and returns onecclInProgress at once. onecclCommGetAsyncError() gives the
 * same until joining has ended, and then its outcome. Until then the handle may only be aborted or destroyed.
 */
onecclResult_t onecclCommInitRankConfig(onecclComm_t *comm, size_t nranks, onecclUniqueId id, int rank,
                                        const onecclConfig_t *config);

/** Makes all `ndev` ranks of one communicator in this process. Use them from a thread each, or inside a group.
 * `devices` has their numbers for onecclCommDevice(), and NULL means 0, 1, 2 and so on. */
onecclResult_t onecclCommInitAll(onecclComm_t *comms, int ndev, const int *devices);

/** Joins a new communicator of the ranks that pass the same `color`, ordered by `key` and then by rank in `comm`.
 *
 * All ranks of `comm` call it, and outside a group it waits for them. A color is not negative, or is
 * ONECCL_SPLIT_NOCOLOR, which leaves NULL in `*child`. A NULL `config` means the options of `comm`.
 *
 * With `splitShare = 1` the child uses the connections and memory of `comm`, and a failure or abort of one ends both.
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

/** Waits for the calls that were started, and returns the error that ended `comm`, if one has. It is optional, and
 * does not replace onecclCommDestroy().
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

/** Sets the device number of the communicators that this thread joins from now on. It is 0 at first. It is only a
 * label: buffers, and what onecclMemAlloc() gives, are host memory all the same. */
onecclResult_t onecclSetDevice(uint32_t device);

/** Gives the device number of `comm`. A child has its parent's. */
onecclResult_t onecclCommDevice(onecclComm_t comm, int *device);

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
 *
 * Joins, splits and window registrations are queued too, and run side by side before the other calls. Using one's
 * handle before the end runs those that are queued at once.
 */
onecclResult_t onecclGroupStart(void);

/** Ends a group. The outermost end runs the queued calls together, waits for all, and returns the first error. */
onecclResult_t onecclGroupEnd(void);

/** @}
 * @name Memory and windows
 * @{ */

/** Gives zeroed, page-aligned host memory that the other ranks on this host read directly, on any communicator.
 * It is shared with forked children, not copied. */
onecclResult_t onecclMemAlloc(void **memory, size_t bytes);

/** Frees what onecclMemAlloc() gave, as soon as no window holds it. NULL is allowed. */
onecclResult_t onecclMemFree(void *memory);

/** Gives a handle for one rank's buffer, of any kind of memory. Calls are as fast without it. */
onecclResult_t onecclCommRegister(onecclComm_t comm, void *buffer, size_t bytes, void **handle);

/** Ends that handle. NULL is allowed. */
onecclResult_t onecclCommDeregister(onecclComm_t comm, void *handle);

/** Opens a buffer of each rank to the others. All ranks call it, and outside a group it waits for them.
 *
 * Sizes may differ, and may be 0. Any memory will do, but peers get pointers only into that of onecclMemAlloc().
 */
onecclResult_t onecclCommWindowRegister(onecclComm_t comm, void *buffer, size_t bytes, onecclWindow_t *window,
                                        onecclWindowFlags_t flags);

/** Ends this rank's use of a window, and its pointers to peers, without waiting. NULL is allowed. Destroying `comm`
 * does the same. */
onecclResult_t onecclCommWindowDeregister(onecclComm_t comm, onecclWindow_t window);

/** Gives the address, in this process, of a byte of rank `peer`'s part of a window. It gives NULL and
 * onecclInvalidUsage if that rank is on another host, or has ordinary memory. */
onecclResult_t onecclGetPeerDevicePointer(onecclWindow_t window, size_t byte_offset, int peer, void **out);

/** The same, where `peer` counts only the ranks that share memory with the caller, itself included, in rank order. */
onecclResult_t onecclGetLsaDevicePointer(onecclWindow_t window, size_t byte_offset, int peer, void **out);

/** The same for the caller's own part. */
onecclResult_t onecclGetLocalDevicePointer(onecclWindow_t window, size_t byte_offset, void **out);

/** Makes and ends the handle that GPU kernels would use. On the host it holds nothing, and waits for no rank. */
onecclResult_t onecclDevCommCreate(onecclComm_t comm, const onecclDevCommRequirements_t *requirements,
                                   onecclDevComm_t *dev_comm);
onecclResult_t onecclDevCommDestroy(onecclComm_t comm, const onecclDevComm_t *dev_comm);

/** @}
 * @name Operations
 * @{ */

/** Makes a sum in which each rank's input is first multiplied by that rank's `scalar`, which is one element of
 * `datatype` in host memory. It is for calls on `comm` with that type. */
onecclResult_t onecclRedOpCreatePreMulSum(onecclRedOp_t *op, void *scalar, onecclDataType_t datatype,
                                          onecclScalarResidence_t residence, onecclComm_t comm);

/** Ends an operation. Calls that have been queued or started with it still run. Destroying `comm` does the same. */
onecclResult_t onecclRedOpDestroy(onecclRedOp_t op, onecclComm_t comm);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
