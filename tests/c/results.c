/* The exact results of reductions. Each test runs at the number of ranks that it is written for: 2 to 5. */
#include "buffers.h"
#include "elements.h"

/* Long enough for a vector loop and its tail. */
enum { COUNT = 67 };

static const onecclDataType_t SIGNED[] = {onecclInt8, onecclInt16, onecclInt32, onecclInt64};
static const onecclDataType_t UNSIGNED[] = {onecclUint8, onecclUint16, onecclUint32, onecclUint64};
static const onecclDataType_t FLOATS[] = {onecclFloat16, onecclBfloat16, onecclFloat32, onecclFloat64};

/* Reduces one number from each rank, in every rotation among the ranks, in misaligned buffers. */
#define REDUCES(type, op, expected, ...) reduces(type, op, expected, (const double[MOST_RANKS]){__VA_ARGS__})

static void reduces(onecclDataType_t type, onecclRedOp_t op, double expected, const double *numbers) {
    char element[8], send[1 + COUNT * 8], recv[3 + COUNT * 8];
    size_t size = encode(element, type, expected);
    for (int turn = 0; turn < ranks; turn++) {
        sprintf(context, "type %d, op %d, expecting %g, turn %d", (int)type, (int)op, expected, turn);
        for (size_t i = 0; i < COUNT; i++) encode(send + 1 + i * size, type, numbers[(rank + turn) % ranks]);
        memset(recv, 0, sizeof recv);
        OK(onecclAllReduce(send + 1, recv + 3, COUNT, type, op, world, NULL));
        for (size_t i = 0; i < COUNT; i++) CHECK(memcmp(recv + 3 + i * size, element, size) == 0);
    }
}

static void every_operation(onecclDataType_t type) {
    REDUCES(type, onecclSum, 12, 2, 3, 7);
    REDUCES(type, onecclProd, 42, 2, 3, 7);
    REDUCES(type, onecclMax, 7, 2, 3, 7);
    REDUCES(type, onecclMin, 2, 2, 3, 7);
    REDUCES(type, onecclAvg, 4, 2, 3, 7);
}

static void every_type(void) {
    const double top_bits[] = {0x1p7, 0x1p15, 0x1p31, 0x1p63};
    for (int i = 0; i < 4; i++) {
        every_operation(SIGNED[i]);
        every_operation(UNSIGNED[i]);
        every_operation(FLOATS[i]);
        REDUCES(SIGNED[i], onecclMax, 2, -1, 1, 2);
        REDUCES(UNSIGNED[i], onecclMax, top_bits[i], top_bits[i], 1, 2);
    }
}

static void integer_averages(void) {
    REDUCES(onecclInt32, onecclAvg, 8, 7, 8, 10);
    REDUCES(onecclInt32, onecclAvg, -8, -7, -8, -10);
    REDUCES(onecclInt8, onecclAvg, 100, 100, 100, 100);
}

static void nan_wins(void) {
    for (size_t i = 0; i < LENGTH(FLOATS); i++) {
        REDUCES(FLOATS[i], onecclMin, NAN, 1, NAN, 3, 4);
        REDUCES(FLOATS[i], onecclMax, NAN, 1, NAN, 3, 4);
    }
}

static void bits_do_not_depend_on_the_count(void) {
    enum { ROW = 5120, ROWS = 2048 };
    float row[ROW], *tiled = allocate(ROWS * sizeof row);
    srand(1 + (unsigned)rank);
    for (int i = 0; i < ROW; i++) row[i] = (float)(rand() - RAND_MAX / 2) / (float)(1 + rand() % 1000);
    for (int i = 0; i < ROWS; i++) memcpy(tiled + i * ROW, row, sizeof row);

    OK(onecclAllReduce(row, row, ROW, onecclFloat32, onecclSum, world, NULL));
    OK(onecclAllReduce(tiled, tiled, ROWS * ROW, onecclFloat32, onecclSum, world, NULL));
    for (int i = 0; i < ROWS; i++) CHECK(memcmp(tiled + i * ROW, row, sizeof row) == 0);
    free(tiled);
}

static void allgatherv_in_place(void) {
    const size_t counts[] = {5, 0, 1000003}, starts[] = {0, 5, 5};
    Buffers b = prepare(counts[rank], 1000008, 1, starts[rank]);
    OK(onecclAllGatherV(b.send, counts[rank], b.recv, counts, onecclInt32, world, NULL));
    for (int r = 0; r < ranks; r++) check_copied(b.recv + starts[r], counts[r], r, 0);

    if (counts[rank] > 0) {
        FAILS(onecclAllGatherV(b.recv + 1, counts[rank], b.recv, counts, onecclInt32, world, NULL),
              onecclInvalidArgument, "overlap");
    }
    check_works(world);
    finish(b);
}

int main(void) {
    join_world();
    CHECK(ranks >= 2 && ranks <= 5);
    if (ranks == 2) {
        /* Truncating would give 1. */
        REDUCES(onecclBfloat16, onecclSum, 1.0078125, 1.0, 0.005859375);
    } else if (ranks == 3) {
        every_type();
        integer_averages();
        allgatherv_in_place();
    } else if (ranks == 4) {
        /* The sum is beyond binary16's range. */
        REDUCES(onecclFloat16, onecclAvg, 60000, 60000, 60000, 60000, 60000);
        nan_wins();
        bits_do_not_depend_on_the_count();
    } else {
        /* Rounding at each step would give 256. */
        REDUCES(onecclBfloat16, onecclSum, 260, 256, 1, 1, 1, 1);
    }
    leave_world();
    return 0;
}
