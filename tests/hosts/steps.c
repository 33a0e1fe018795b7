/* Does what its arguments say, in order, so that tests can mix joining with MPI's own start and end. */
#include "../c/check.h"
#include <sys/wait.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static void join(void) {
    char host[256];
    CHECK(gethostname(host, sizeof host) == 0);
    join_world();
    check_works(world);
    printf("joined as rank %d of %d on %s\n", rank, ranks, host);
    fflush(stdout);
    leave_world();
}

/* A child that runs the exit handlers, as a data loader's may. */
static void fork_and_exit(void) {
    int status;
    if (fork() == 0) exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

#ifdef WITH_MPI
static void use_mpi(void) {
    int size, one = 1, sum;
    CHECK(MPI_Comm_size(MPI_COMM_WORLD, &size) == MPI_SUCCESS);
    CHECK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS);
    CHECK(size > 1 && sum == size);
}
#endif

int main(int count, char **steps) {
    for (char **step = steps + 1; step < steps + count; step++) {
        if (!strcmp(*step, "join")) join();
        else if (!strcmp(*step, "fork")) fork_and_exit();
#ifdef WITH_MPI
        else if (!strcmp(*step, "init")) CHECK(MPI_Init(NULL, NULL) == MPI_SUCCESS);
        else if (!strcmp(*step, "use")) use_mpi();
        else if (!strcmp(*step, "finalize")) CHECK(MPI_Finalize() == MPI_SUCCESS);
#endif
        else CHECK(!"a known step");
    }
    return 0;
}
