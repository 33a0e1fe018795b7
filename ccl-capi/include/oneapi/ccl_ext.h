/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * What ccl-rs adds to oneCCL's C API. A program that uses any of it does not run on Intel's library.
 *
 * The rules of oneapi/ccl.h hold here too. A list of counts has one entry for each rank.
 */
#ifndef CCL_RS_ONEAPI_CCL_EXT_H
#define CCL_RS_ONEAPI_CCL_EXT_H

#include "ccl.h"

/** 16-bit integers and 8-bit floats, for any call that takes an onecclDataType_t. */
#ifdef __cplusplus
#define onecclInt16 (static_cast<onecclDataType_t>(0x1000))
#define onecclUint16 (static_cast<onecclDataType_t>(0x1001))
#define onecclFloat8e4m3 (static_cast<onecclDataType_t>(0x1002))
#define onecclFloat8e5m2 (static_cast<onecclDataType_t>(0x1003))
#else
#define onecclInt16 ((onecclDataType_t)0x1000)
#define onecclUint16 ((onecclDataType_t)0x1001)
#define onecclFloat8e4m3 ((onecclDataType_t)0x1002)
#define onecclFloat8e5m2 ((onecclDataType_t)0x1003)
#endif

/** A config with further options. Start from ONECCL_CONFIG_EXT_INITIALIZER, and pass the address of `base`. */
typedef struct {
    onecclConfig_t base;
    /** As for onecclCommSetTimeout(), and it also limits joining, except in a split. 0 leaves it as it would be. */
    double timeout;
} onecclConfigExt_t;

#define ONECCL_CONFIG_EXT_INITIALIZER                                                                      \
    {{sizeof(onecclConfigExt_t), 0xcafebeef, ONECCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, \
      INT_MIN, INT_MIN, onecclPluginAny}, 0}

/** What onecclCommFormerRank() gives for a rank that has none. */
#define ONECCL_NO_RANK (-1)

/** The peer of a receive that takes a message from whichever rank sends one. Only onecclStart() accepts it. */
#define ONECCL_ANY_RANK (-2)

/** What an onecclCall_t does. Each is like the function of that name. */
typedef enum {
    onecclCallAllReduce = 0,
    onecclCallReduce = 1,
    onecclCallBroadcast = 2,
    onecclCallAllGather = 3,
    onecclCallAllGatherV = 4,
    onecclCallReduceScatter = 5,
    onecclCallReduceScatterV = 6,
    onecclCallAllToAll = 7,
    onecclCallAllToAllV = 8,
    onecclCallGather = 9,
    onecclCallGatherV = 10,
    onecclCallScatter = 11,
    onecclCallScatterV = 12,
    onecclCallBarrier = 13,
    onecclCallSend = 14,
    onecclCallRecv = 15
} onecclCallKind_t;

/** Any collective, send or receive, as a value. Leave at zero the fields that its function lacks. */
typedef struct {
    onecclCallKind_t kind;
    onecclDataType_t datatype;
    onecclRedOp_t op;
    /** The root, or the peer of a send or receive. */
    int root;
    const void *send;
    void *recv;
    /** The function's `count`, `send_count` or `recv_count`. */
    size_t count;
    const size_t *send_counts;
    const size_t *recv_counts;
    /** Where CCL_PRIORITY allows it, a collective overtakes those with a lower number. */
    uint32_t priority;
    /** A receive takes only a send with its tag. A send whose tag is not 0 ends only once it is being received. */
    uint32_t tag;
} onecclCall_t;

/** A call that has been started. One that is all zeros has finished. */
typedef struct {
    /** Not 0 until onecclTest() or onecclWait() has seen the call end, unless it had ended at once. */
    uint64_t pending;
    /** Once a receive from any rank has ended outside a group, its sender. Otherwise ONECCL_NO_RANK. */
    int source;
} onecclRequest_t;

/** The bit of `pending` that marks a call of a group. Such a request holds nothing, and may be forgotten. */
#define ONECCL_REQUEST_GROUPED 1u

/** Sets `left[i]` to `left[i]` combined with `right[i]`, for `count` elements that start `byte_offset` into the input.
 *
 * `left` holds the result for lower ranks. It may run on any thread, and on several at once. It must return, and must
 * not call the library.
 */
typedef void (*onecclReduceFunction_t)(void *left, const void *right, size_t count, size_t byte_offset,
                                       void *context);

/** A key-value store, through which processes can pass ids. It is an opaque value, not an address. */
typedef struct onecclStore *onecclStore_t;
#define ONECCL_STORE_MAX_KEY_BYTES 1024
#define ONECCL_STORE_MAX_VALUE_BYTES 1048576

#ifdef __cplusplus
extern "C" {
#endif

/** Joins the other processes that `ccl run`, mpirun, torchrun or srun started. Each time that all call it, they
 * get a new communicator. If it fails, `*comm` is NULL. */
onecclResult_t onecclCommInitFromEnv(onecclComm_t *comm);

/** Joins the other ranks of the `MPI_Comm` at `mpi_comm`, with the same numbers. All of them must call it, after
 * MPI_Init(). If it fails, `*comm` is NULL. */
onecclResult_t onecclCommInitFromMpi(onecclComm_t *comm, const void *mpi_comm);

/** Ends `comm`, and joins a new communicator of its ranks that have not died, left or aborted, in the same order.
 *
 * All of those call it, usually because a call failed. `excluded` names live ranks to leave out too: they must not
 * call it, and all others must name the same. It waits like onecclCommInitRankConfig(), and a NULL `config` means
 * the options of `comm`. Other threads' calls on `comm` fail. Destroy `comm` afterwards, and don't abort it before.
 */
onecclResult_t onecclCommShrink(onecclComm_t comm, const int *excluded, int excluded_count, onecclComm_t *child,
                                const onecclConfig_t *config);

/** Ends `comm`, and joins a new communicator of `nranks`, in which its ranks keep their numbers.
 *
 * All of them call it with the same new `id`, which newcomers pass to onecclCommInitRank() as the further ranks. If
 * a rank dies meanwhile, or a newcomer doesn't come in time, it warns and shrinks instead: check the child's count.
 * Otherwise it is like onecclCommShrink().
 */
onecclResult_t onecclCommGrow(onecclComm_t comm, size_t nranks, onecclUniqueId id, onecclComm_t *child,
                              const onecclConfig_t *config);

/** Gives the number that `rank` had before the shrink or grow that made `comm`. It gives ONECCL_NO_RANK if `rank`
 * or the caller is a newcomer, and for any other communicator. */
onecclResult_t onecclCommFormerRank(onecclComm_t comm, int rank, int *former);

/** Sets how long a call on `comm` may wait without progress before it fails, in place of CCL_TIMEOUT. `seconds` is
 * above 0, and may be INFINITY. It holds at once, on this rank only, and for communicators made from `comm`. */
onecclResult_t onecclCommSetTimeout(onecclComm_t comm, double seconds);

/** Completes once every rank has called it. */
onecclResult_t onecclBarrier(onecclComm_t comm, void *stream);

/** Copies the `count` elements of rank r's `send` to block r of `root`'s `recv`. Only the root uses `recv`. */
onecclResult_t onecclGather(const void *send, void *recv, size_t count, onecclDataType_t datatype, int root,
                            onecclComm_t comm, void *stream);

/** onecclGather() in which rank r's `send_count` is `recv_counts[r]`. Only the root uses `recv_counts`. */
onecclResult_t onecclGatherV(const void *send, size_t send_count, void *recv, const size_t *recv_counts,
                             onecclDataType_t datatype, int root, onecclComm_t comm, void *stream);

/** onecclScatter() in which rank r's `recv_count` is `send_counts[r]`. Only the root uses `send_counts`. */
onecclResult_t onecclScatterV(const void *send, const size_t *send_counts, void *recv, size_t recv_count,
                              onecclDataType_t datatype, int root, onecclComm_t comm, void *stream);

/** onecclAllGather() in which rank r's `send_count` is `recv_counts[r]`. All ranks pass equal lists. */
onecclResult_t onecclAllGatherV(const void *send, size_t send_count, void *recv, const size_t *recv_counts,
                                onecclDataType_t datatype, onecclComm_t comm, void *stream);

/** onecclReduceScatter() in which rank r's `recv_count` is `send_counts[r]`. All ranks pass equal lists. */
onecclResult_t onecclReduceScatterV(const void *send, const size_t *send_counts, void *recv, size_t recv_count,
                                    onecclDataType_t datatype, onecclRedOp_t op, onecclComm_t comm, void *stream);

/** @name Asynchronous calls
 * @{ */

/** Starts a call, which then advances whether or not the caller waits. Its lists of counts are copied, and its buffers
 * must be left alone until the request has ended. With a NULL `request` it blocks, like the call's own function.
 *
 * Inside a group it queues the call, whose request ends with the group and has its outcome.
 */
onecclResult_t onecclStart(const onecclCall_t *call, onecclComm_t comm, onecclRequest_t *request);

/** Waits for the call, ends the request and returns the call's outcome. If the call's group has not ended, it
 * returns onecclInProgress at once. */
onecclResult_t onecclWait(onecclRequest_t *request);

/** onecclWait() that returns onecclInProgress instead of waiting. */
onecclResult_t onecclTest(onecclRequest_t *request);

/** onecclGroupEnd() that starts the queued calls and doesn't wait for them. It does wait for joins and windows. */
onecclResult_t onecclGroupEndAsync(onecclRequest_t *request);

/** Runs the calls that this thread's group holds, and leaves it open for those that need their results. */
onecclResult_t onecclGroupFlush(void);

/** @}
 * @name Operations of the program's own
 * @{ */

/** Makes an operation for calls on `comm` that folds the ranks' inputs in rank order. onecclRedOpDestroy() ends it.
 *
 * A call with it counts in elements of `element_bytes`, from 1 to 256, and its `datatype` need only be the same on
 * all ranks. Unless it is NULL or this fails, `release` gets `context` once the operation and its calls have ended.
 */
onecclResult_t onecclRedOpCreate(onecclRedOp_t *op, onecclReduceFunction_t function, size_t element_bytes,
                                 void *context, void (*release)(void *context), onecclComm_t comm);

/** @}
 * @name Stores
 * @{ */

/** With a NULL `address`, makes an empty store that this process keeps until it destroys the handle.
 *
 * With one such as "10.0.0.1_29600", every process calls it, and the first on that host keeps the store. The n-th
 * calls for an address give one store. Several hosts need CCL_SECRET, or the secret's file.
 */
onecclResult_t onecclStoreCreate(onecclStore_t *store, const char *address);

/** Gives the id by which other processes open the store. All but its first 128 bytes are zero. Keep it private. */
onecclResult_t onecclStoreGetId(onecclStore_t store, onecclUniqueId *id);
onecclResult_t onecclStoreOpen(onecclStore_t *store, const onecclUniqueId *id);

/** Gives `key` this value, in place of any other. */
onecclResult_t onecclStoreSet(onecclStore_t store, const char *key, const void *value, size_t bytes);

/** Waits until `key` has a value, for as long as joining would. It gives the length, and copies what fits. */
onecclResult_t onecclStoreGet(onecclStore_t store, const char *key, void *value, size_t capacity, size_t *bytes);

/** Gives how many times any process has called this with `key` before. Counts and values have separate keys. */
onecclResult_t onecclStoreCount(onecclStore_t store, const char *key, uint64_t *count);

onecclResult_t onecclStoreDestroy(onecclStore_t store);

/** @} */

/** Marks a part of the program in the trace that CCL_TRACE asks for, until the same thread calls onecclRangePop().
 * Ranges nest, and need no communicator. `name` is UTF-8, and its first 256 bytes are copied. */
onecclResult_t onecclRangePush(const char *name);

/** Ends the calling thread's innermost range. It is invalid usage if there is none. */
onecclResult_t onecclRangePop(void);

#ifdef __cplusplus
}
#endif

#endif
