/* Averages a gradient over all ranks.
 *
 *     cc allreduce.c $(pkg-config --cflags --libs ccl) -o allreduce
 *     ccl run -n 4 -- ./allreduce
 */
#include <oneapi/ccl_ext.h>
#include <stdio.h>
#include <stdlib.h>

static void check(onecclResult_t result) {
    if (result != onecclSuccess) {
        fprintf(stderr, "%s\n", onecclGetLastError(NULL));
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    onecclComm_t world;
    int rank, ranks;
    check(onecclCommInitFromEnv(&world));
    check(onecclCommUserRank(world, &rank));
    check(onecclCommCount(world, &ranks));

    /* Passing one buffer twice reduces it in place. */
    float gradient[2] = {(float)rank, 1.0f};
    check(onecclAllReduce(gradient, gradient, 2, onecclFloat32, onecclAvg, world, NULL));
    if (rank == 0) {
        printf("the mean over %d ranks is [%g, %g]\n", ranks, gradient[0], gradient[1]);
    }

    check(onecclCommDestroy(world));
    return EXIT_SUCCESS;
}
