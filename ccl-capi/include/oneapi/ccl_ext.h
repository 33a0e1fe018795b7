/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * What ccl-rs adds to oneCCL's C API. A program that uses any of it does not run on Intel's library.
 *
 * The rules of oneapi/ccl.h hold here too. A list of counts has one entry for each rank.
 */
#ifndef CCL_RS_ONEAPI_CCL_EXT_H
#define CCL_RS_ONEAPI_CCL_EXT_H

#include "ccl.h"

/** 16-bit integers, for any call that takes an onecclDataType_t. */
#ifdef __cplusplus
#define onecclInt16 (static_cast<onecclDataType_t>(0x1000))
#define onecclUint16 (static_cast<onecclDataType_t>(0x1001))
#else
#define onecclInt16 ((onecclDataType_t)0x1000)
#define onecclUint16 ((onecclDataType_t)0x1001)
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

#ifdef __cplusplus
}
#endif

#endif
