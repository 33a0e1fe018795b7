/* The numbers, layouts and signatures that binaries built for oneCCL rely on. Compiled as both C and C++. */
#include <oneapi/ccl/v2/types.h>

#include <oneapi/ccl_ext.h>

#undef NDEBUG
#include <assert.h>

typedef onecclResult_t R;
typedef onecclDataType_t T;
typedef onecclRedOp_t O;
typedef struct onecclComm *C;

/* Compiles without a warning only if the function has these parameters. */
#define TAKES(function, ...)                   \
    {                                          \
        R (*pointer)(__VA_ARGS__) = &function; \
        assert(pointer);                       \
    }

#ifdef __cplusplus
static_assert(sizeof(std::size_t) >= sizeof(std::uint32_t), "the header brings these names");
#endif

static void signatures(void) {
    TAKES(onecclCommInitRank, C *, size_t, onecclUniqueId, int)
    TAKES(onecclCommInitRankConfig, C *, size_t, onecclUniqueId, int, const onecclConfig_t *)
    TAKES(onecclAllReduce, void *, void *, size_t, T, O, C, void *)
    TAKES(onecclReduce, const void *, void *, size_t, T, O, int, C, void *)
    TAKES(onecclReduceScatter, const void *, void *, size_t, T, O, C, void *)
    TAKES(onecclBroadcast, const void *, void *, size_t, T, int, C, void *)
    TAKES(onecclScatter, const void *, void *, size_t, T, int, C, void *)
    TAKES(onecclAllGather, const void *, void *, size_t, T, C, void *)
    TAKES(onecclAllToAll, const void *, void *, size_t, T, C, void *)
    TAKES(onecclAllToAllV, const void *, const size_t *, void *, const size_t *, T, C, void *)
    TAKES(onecclSend, const void *, size_t, T, int, C, void *)
    TAKES(onecclRecv, void *, size_t, T, int, C, void *)
}

static void enumerators(void) {
    assert(sizeof(struct onecclConfig) == 56 && sizeof(onecclDevComm_t) == ONECCL_DEV_COMM_WORDS * sizeof(void *));
    assert(ONECCL_SUFFIX == 0 && ONECCL_UNDEF_FLOAT == -1);
    const R results[] = {onecclSuccess,         onecclError,           onecclSystemError,     onecclInternalError,
                         onecclInvalidArgument, onecclInvalidUsage,    onecclInProgress,      onecclFailureGPU,
                         onecclFailureCPU,      onecclAllocFailureCPU, onecclAllocFailureGPU, onecclPluginException,
                         onecclNotImplemented};
    const T types[] = {onecclInt8,    onecclUint8,   onecclInt32,   onecclUint32,   onecclInt64, onecclUint64,
                       onecclFloat16, onecclFloat32, onecclFloat64, onecclBfloat16, onecclInt16, onecclUint16};
    const O ops[] = {onecclSum, onecclProd, onecclMax, onecclMin, onecclAvg, onecclNumOps};
    for (int i = 0; i < 13; i++) assert((int)results[i] == i);
    for (int i = 0; i < 12; i++) assert((int)types[i] == (i < 10 ? i : 0x1000 + i - 10));
    for (int i = 0; i < 6; i++) assert((int)ops[i] == i);
    assert(onecclChar == 0 && onecclInt == 2 && onecclHalf == 6 && onecclFloat == 7 && onecclDouble == 8);
    assert(onecclMaxRedOp == 0x7fffffff && onecclScalarDevice == 0 && onecclScalarHostImmediate == 1);
    assert((unsigned)onecclNull == 0xDEADBEEF && (unsigned)onecclUserBackend == 0xF8F8F8F8);
    assert((unsigned)onecclLegacy == 0xBAAAAAAD && (unsigned)onecclLegacyCPU == 0xBAAAAAAE);
    assert(ONECCL_WINDOW_DEFAULT == 0 && ONECCL_WINDOW_COLL_SYMMETRIC == 1 && ONECCL_SPLIT_NOCOLOR == -1);
    assert(ONECCL_VERSION(ONECCL_MAJOR, ONECCL_MINOR, ONECCL_PATCH) == 20220200);
    assert(ONECCL_VERSION_CODE == 20220200);
}

static void layouts(void) {
    const onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;
    assert(config.size == 56 && config.magic == 0xcafebeef && config.blocking == INT_MIN);
    assert(config.netName == NULL && config.multiThreaded == INT_MIN && config.plugin == 0);
    assert(offsetof(onecclConfig_t, blocking) == 16 && offsetof(onecclConfig_t, netName) == 32);
    assert(offsetof(onecclConfig_t, plugin) == 48 && sizeof config.plugin == 4);
    assert(sizeof(R) == 4 && sizeof(T) == 4 && sizeof(O) == 4 && sizeof(onecclWindowFlags_t) == 4);
    assert(sizeof(onecclUniqueId) == 4096 && sizeof(onecclDevComm_t) == 64);
    assert(sizeof(onecclDevCommRequirements_t) == 4);
}

int main(void) {
    signatures();
    enumerators();
    layouts();
    return 0;
}
