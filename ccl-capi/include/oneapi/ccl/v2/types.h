/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * The types and constants of oneCCL's C API, as ccl-rs implements it. Values and layouts are fixed by oneCCL's ABI.
 */
#ifndef CCL_RS_ONEAPI_CCL_V2_TYPES_H
#define CCL_RS_ONEAPI_CCL_V2_TYPES_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
/* Programs written for oneCCL use these without including them. */
extern "C++" {
#include <cstddef>
#include <cstdint>
}
#endif

/** The release of oneCCL whose interface this is. */
#define ONECCL_MAJOR 2022
#define ONECCL_MINOR 2
#define ONECCL_PATCH 0
#define ONECCL_SUFFIX 0
#define ONECCL_VERSION_CODE 20220200

/** A release as one number, to compare with ONECCL_VERSION_CODE or with what onecclGetVersion() gives. */
#define ONECCL_VERSION(major, minor, patch) ((major) * 10000 + (minor) * 100 + (patch))

/** How a call ended. onecclGetLastError() has the details. */
typedef enum {
    onecclSuccess = 0,
    /** A failure that fits no other code. */
    onecclError = 1,
    /** The operating system refused something, a needed rank died or left, or CCL_TIMEOUT passed. */
    onecclSystemError = 2,
    /** A fault in the library. */
    onecclInternalError = 3,
    /** An argument or setting is wrong. Nothing was sent, and the communicator still works. */
    onecclInvalidArgument = 4,
    /** The call is not allowed at this point, or the ranks made different calls. */
    onecclInvalidUsage = 5,
    /** No failure: the call goes on in the background, or is queued. */
    onecclInProgress = 6,
    /* The library returns none of the next five. */
    onecclFailureGPU = 7,
    onecclFailureCPU = 8,
    onecclAllocFailureCPU = 9,
    onecclAllocFailureGPU = 10,
    onecclPluginException = 11,
    /** The library lacks this function or option. Nothing was changed. */
    onecclNotImplemented = 12
} onecclResult_t;

/** The type of a buffer's elements. oneapi/ccl_ext.h adds 16-bit integers. */
typedef enum
#ifdef __cplusplus
    : int /* Without this, C++ would not let it hold the added types. */
#endif
{
    onecclInt8 = 0,
    onecclChar = 0,
    onecclUint8 = 1,
    onecclInt32 = 2,
    onecclInt = 2,
    onecclUint32 = 3,
    onecclInt64 = 4,
    onecclUint64 = 5,
    /** IEEE 754 binary16. Reduced as float, and rounded once. */
    onecclFloat16 = 6,
    onecclHalf = 6,
    onecclFloat32 = 7,
    onecclFloat = 7,
    onecclFloat64 = 8,
    onecclDouble = 8,
    /** The upper half of a float. Reduced as float, and rounded once. */
    onecclBfloat16 = 9
} onecclDataType_t;

/** How a reduction combines the ranks' elements. */
typedef enum {
    /** Integer sums and products wrap. */
    onecclSum = 0,
    onecclProd = 1,
    /** NaN wins in both, and -0 is below +0. */
    onecclMax = 2,
    onecclMin = 3,
    /** The sum, divided once by the number of ranks. Integers don't overflow, and truncate toward zero. */
    onecclAvg = 4,
    /** Not operations: the number of built-in ones, and the bound on those that a program creates. */
    onecclNumOps = 5,
    onecclMaxRedOp = 0x7fffffff
} onecclRedOp_t;

/** Where the scalar of a pre-multiplied sum lies. */
typedef enum {
    /** To be read each time that a call is made with the operation. */
    onecclScalarDevice = 0,
    /** To be read when the operation is created. */
    onecclScalarHostImmediate = 1
} onecclScalarResidence_t;

/** One rank's membership in a set of ranks. It is an opaque value, not an address. */
typedef struct onecclComm *onecclComm_t;
#define ONECCL_COMM_NULL NULL

/** The color of a rank that joins no child in onecclCommSplit(). */
#define ONECCL_SPLIT_NOCOLOR (-1)

/** What the ranks of a new communicator have in common. It holds a secret: whoever knows it may join. */
#define ONECCL_UNIQUE_ID_BYTES 4096
typedef struct {
    char data[ONECCL_UNIQUE_ID_BYTES];
} onecclUniqueId;

/* C99's enumerators must fit an int, so there the same 32 bits are negative. */
#ifdef __cplusplus
#define CCL_RS_BITS(bits) bits
#else
#define CCL_RS_BITS(bits) ((int)bits)
#endif

/** oneCCL's back ends. ccl-rs has one, which stands in for onecclPluginAny, onecclLegacy and onecclLegacyCPU. */
typedef enum {
    onecclPluginAny = 0,
    onecclNull = CCL_RS_BITS(0xDEADBEEF),
    onecclLegacy = CCL_RS_BITS(0xBAAAAAAD),
    onecclLegacyCPU = CCL_RS_BITS(0xBAAAAAAE),
    onecclUserBackend = CCL_RS_BITS(0xF8F8F8F8)
} onecclPluginType_t;

#undef CCL_RS_BITS

/** A communicator's options. Start from ONECCL_CONFIG_INITIALIZER, and leave the first three fields alone. */
typedef struct onecclConfig {
    size_t size;
    unsigned int magic;
    unsigned int version;
    /** 1 by default. With 0, joining and finalising return onecclInProgress. Collectives and messages still block. */
    int blocking;
    /** Hints for GPU launches, which are ignored. */
    int cgaClusterSize;
    int minCTAs;
    int maxCTAs;
    /** A network to use. Only NULL is implemented. */
    const char *netName;
    /** 0 or 1: whether this communicator and its children share their parent's resources. A child inherits it. */
    int splitShare;
    /** 0 or 1: whether ranks are threads of one process. They may be, whatever this says. */
    int multiThreaded;
    /** onecclNull and onecclUserBackend are not implemented. */
    onecclPluginType_t plugin;
} onecclConfig_t;

/** The values that leave an option at its default. */
#define ONECCL_CONFIG_UNDEF_INT INT_MIN
#define ONECCL_CONFIG_UNDEF_PTR NULL
#define ONECCL_UNDEF_FLOAT (-1.0f)

#define ONECCL_CONFIG_INITIALIZER                                                                             \
    {                                                                                                         \
        sizeof(onecclConfig_t), 0xcafebeef, ONECCL_VERSION_CODE, ONECCL_CONFIG_UNDEF_INT,                     \
        ONECCL_CONFIG_UNDEF_INT, ONECCL_CONFIG_UNDEF_INT, ONECCL_CONFIG_UNDEF_INT, ONECCL_CONFIG_UNDEF_PTR,   \
        ONECCL_CONFIG_UNDEF_INT, ONECCL_CONFIG_UNDEF_INT, onecclPluginAny                                     \
    }

/** Memory that all ranks have registered together. */
typedef void *onecclWindow_t;

/** How a window will be used. Symmetric: all ranks pass a collective the same offsets. Both work alike. */
typedef int onecclWindowFlags_t;
#define ONECCL_WINDOW_DEFAULT 0
#define ONECCL_WINDOW_COLL_SYMMETRIC 1

/** A communicator for use inside GPU kernels. */
#define ONECCL_DEV_COMM_WORDS 8
typedef struct {
    void *opaque[ONECCL_DEV_COMM_WORDS];
} onecclDevComm_t;

/** What kernels need of an onecclDevComm_t. */
typedef struct {
    /** The number of barriers among ranks that share memory. */
    int lsa_barrier_count;
} onecclDevCommRequirements_t;

#endif
