/* Pre-multiplied sums, and functions of the program's own. */
#include "buffers.h"
#include "elements.h"

static onecclRedOp_t premultiplying(void *scalar, onecclDataType_t type, onecclScalarResidence_t residence) {
    onecclRedOp_t op;
    OK(onecclRedOpCreatePreMulSum(&op, scalar, type, residence, world));
    return op;
}

/* The scalar is in an allocation of its own width, so memcheck sees a wider read. */
static void every_type(void) {
    const onecclDataType_t types[] = {onecclFloat16, onecclBfloat16, onecclFloat32, onecclFloat64, onecclInt8,
                                      onecclUint16,  onecclInt32,    onecclUint64};
    for (size_t t = 0; t < LENGTH(types); t++) {
        const double factor = t < 4 ? 0.5 : 3;
        char value[8], expected[8];
        const size_t size = encode(value, types[t], rank + 1);
        void *scalar = malloc(size);
        encode(scalar, types[t], factor);
        const onecclRedOp_t op = premultiplying(scalar, types[t], onecclScalarHostImmediate);
        free(scalar);
        OK(onecclAllReduce(value, value, 1, types[t], op, world, NULL));
        encode(expected, types[t], factor * ranks * (ranks + 1) / 2);
        CHECK(memcmp(value, expected, size) == 0);
        OK(onecclRedOpDestroy(op, world));
    }
}

/* Each rank has its own scalar, which is read at each call. The operation is destroyed before the calls run. */
static void late_scalars(void) {
    int32_t scalar = 0, one = 1, first, second;
    const onecclRedOp_t op = premultiplying(&scalar, onecclInt32, onecclScalarDevice);
    OK(onecclGroupStart());
    scalar = rank + 1;
    OK(onecclAllReduce(&one, &first, 1, onecclInt32, op, world, NULL));
    scalar = 7;
    OK(onecclAllReduce(&one, &second, 1, onecclInt32, op, world, NULL));
    scalar = 0;
    OK(onecclRedOpDestroy(op, world));
    OK(onecclGroupEnd());
    CHECK(first == ranks * (ranks + 1) / 2 && second == 7 * ranks);
}

/* Its size is no power of two. Appending digits depends on the order and on the brackets. */
typedef struct {
    uint32_t digits, index, folds;
} Element;

static int releases;

static void append(void *left, const void *right, size_t count, size_t byte_offset, void *base) {
    Element *a = left;
    const Element *b = right;
    for (size_t i = 0; i < count; i++) {
        CHECK(a[i].index == byte_offset / sizeof *a + i && b[i].index == a[i].index);
        a[i].digits = a[i].digits * *(uint32_t *)base + b[i].digits;
        a[i].folds++;
    }
}

static void count_release(void *base) {
    free(base);
    __sync_add_and_fetch(&releases, 1);
}

static onecclRedOp_t appending(onecclComm_t comm) {
    onecclRedOp_t op;
    uint32_t *base = allocate(sizeof *base);
    *base = 10;
    OK(onecclRedOpCreate(&op, append, sizeof(Element), base, count_release, comm));
    return op;
}

static void check_appended(const Element *elements, size_t count, size_t first) {
    uint32_t digits = 0;
    for (int r = 0; r < ranks; r++) digits = digits * 10 + r + 1;
    for (size_t i = 0; i < count; i++) {
        CHECK(elements[i].digits == digits && elements[i].index == first + i && elements[i].folds + 1 == (uint32_t)ranks);
    }
}

static void functions(size_t block) {
    const size_t whole = block * ranks;
    Element *send = allocate(whole * sizeof *send), *recv = allocate(whole * sizeof *recv);
    for (size_t i = 0; i < whole; i++) send[i] = (Element){rank + 1, i, 0};
    const onecclRedOp_t op = appending(world);
    OK(onecclAllReduce(send, recv, whole, onecclUint8, op, world, NULL));
    check_appended(recv, whole, 0);
    OK(onecclReduceScatter(send, recv, block, onecclUint8, op, world, NULL));
    check_appended(recv, block, rank * block);
    OK(onecclReduce(send, recv, whole, onecclUint8, op, ranks - 1, world, NULL));
    if (rank == ranks - 1) check_appended(recv, whole, 0);

    onecclRequest_t request;
    const onecclCall_t in_place = {.kind = onecclCallAllReduce, .op = op, .send = send, .recv = send, .count = whole};
    OK(onecclStart(&in_place, world, &request));
    OK(onecclRedOpDestroy(op, world));
    OK(onecclWait(&request));
    check_appended(send, whole, 0);
    free(send), free(recv);
}

static void bad_arguments(void) {
    float value = 1;
    onecclComm_t other;
    onecclRedOp_t op = premultiplying(&value, onecclFloat32, onecclScalarHostImmediate);
    OK(onecclCommSplit(world, 0, 0, &other, NULL));
    INVALID(onecclAllReduce(&value, &value, 1, onecclInt32, op, world, NULL), "data type is i32");
    INVALID(onecclAllReduce(&value, &value, 1, onecclFloat32, op, other, NULL), "another communicator");
    INVALID(onecclRedOpDestroy(op, other), "op (0x");
    OK(onecclRedOpDestroy(op, world));
    INVALID(onecclRedOpDestroy(op, world), "op (0x");
    INVALID(onecclRedOpDestroy(onecclSum, world), "op (0x0)");
    INVALID(onecclAllReduce(&value, &value, 1, onecclFloat32, op, world, NULL), "op is");

    INVALID(onecclRedOpCreatePreMulSum(NULL, &value, onecclFloat32, onecclScalarDevice, world), "op is NULL");
    INVALID(onecclRedOpCreatePreMulSum(&op, NULL, onecclFloat32, onecclScalarDevice, world), "scalar is NULL");
    INVALID(onecclRedOpCreatePreMulSum(&op, &value, (onecclDataType_t)99, onecclScalarDevice, world), "datatype is 99");
    INVALID(onecclRedOpCreatePreMulSum(&op, &value, onecclFloat32, (onecclScalarResidence_t)2, world), "residence is 2");
    INVALID(onecclRedOpCreatePreMulSum(&op, &value, onecclFloat32, onecclScalarDevice, NULL), "comm is NULL");
    INVALID(onecclRedOpCreate(&op, NULL, 4, NULL, count_release, world), "function is NULL");
    INVALID(onecclRedOpCreate(&op, append, 0, NULL, count_release, world), "element has 0 bytes");
    INVALID(onecclRedOpCreate(&op, append, 257, NULL, count_release, world), "element has 257 bytes");

    appending(other);
    CHECK(releases == 0);
    OK(onecclCommDestroy(other));
    CHECK(releases == 1);
}

int main(void) {
    join_world();
    bad_arguments();
    every_type();
    late_scalars();
    functions(1);
    functions(50021);
    leave_world();
    CHECK(releases == 3);
    return 0;
}
