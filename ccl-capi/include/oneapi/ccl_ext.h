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

#ifdef __cplusplus
extern "C" {
#endif

/** Joins the other processes that `ccl run`, mpirun, torchrun or srun started. Each time that all call it, they
 * get a new communicator. If it fails, `*comm` is NULL. */
onecclResult_t onecclCommInitFromEnv(onecclComm_t *comm);

/** Joins the other ranks of the `MPI_Comm` at `mpi_comm`, with the same numbers. All of them must call it, after
 * MPI_Init(). If it fails, `*comm` is NULL. */
onecclResult_t onecclCommInitFromMpi(onecclComm_t *comm, const void *mpi_comm);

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
