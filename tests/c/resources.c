/* Nothing is left behind, and running out of descriptors is an ordinary error. */
#include "team.h"

#include <sys/resource.h>

enum { DESCRIPTORS = 256 };

static void limit_descriptors(void) {
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) == 0);
}

static void many_cycles(void) {
    const int baseline = holdings();
    limit_descriptors();
    world = join_team();
    for (int round = 0; round < 1000; round++) {
        onecclComm_t comm;
        if (round % 2) comm = join_team();
        else OK(onecclCommSplit(world, 0, 0, &comm, NULL));
        check_works(comm);
        /* An abort may fail a peer that is still in the call. */
        check_works(world);
        if (round % 3 != 0) OK(onecclCommAbort(comm));
        if (round % 3 != 1) OK(onecclCommDestroy(comm));
    }
    leave_world();
    AWAIT(holdings() == baseline);
}

/* Rank 1 has one more descriptor to spare in each round, until it has enough. */
static void too_few_descriptors(void) {
    const int baseline = holdings();
    limit_descriptors();
    for (int spare = 0, has_joined = 0; !has_joined; spare++) {
        onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;
        const onecclUniqueId id = id_from(0);
        int hoard[DESCRIPTORS], count = 0;
        CHECK(spare < 64);
        while (rank == 1 && (hoard[count] = dup(STDERR_FILENO)) >= 0) count++;
        for (int i = 0; i < spare && count > 0; i++) close(hoard[--count]);
        config.blocking = rank;
        const onecclResult_t result = onecclCommInitRankConfig(&world, ranks, id, rank, &config);
        while (count > 0) close(hoard[--count]);
        if (rank == 1 && result != onecclSuccess) FAILS(result, onecclSystemError, "Too many open files");
        if (rank == 1) board->news = result == onecclSuccess;
        meet();
        has_joined = board->news;
        if (has_joined) OK(outcome_of(world)), check_works(world);
        if (world) OK(onecclCommDestroy(world));
        AWAIT(holdings() == baseline);
    }
}

static void join_and_work_for_ever(void) {
    static char data[1 << 20];
    for (;;) {
        onecclComm_t child;
        /* Others may be killed first, so any of these may fail. */
        if (onecclCommInitRank(&world, ranks, id_from(0), rank) != onecclSuccess) pause();
        onecclAllReduce(data, data, sizeof data, onecclInt8, onecclSum, world, NULL);
        if (onecclCommSplit(world, 0, 0, &child, NULL) != onecclSuccess) pause();
        onecclCommDestroy(child);
        onecclCommDestroy(world);
    }
}

/* The test has namespaces of its own, and so sees nobody else's. */
static int leftovers(void) {
    return count_entries("/dev/shm") + count_entries(".") + count_entries(getenv("TMPDIR")) +
           count_lines("/proc/sysvipc/shm", "") + count_lines("/proc/net/unix", "") +
           count_lines("/proc/net/tcp", ":0000 0A") + count_lines("/proc/net/tcp6", ":0000 0A");
}

static void kill_all_at_random_moments(void) {
    const int before = leftovers();
    strcpy(context, __func__);
    for (int round = 0; round < 50; round++) {
        start_team(3, join_and_work_for_ever);
        for (int r = 0; r < ranks; r++) AWAIT(board->pids[r]);
        nap(rand() % 30000);
        for (int r = 0; r < ranks; r++) doom((round + r) % ranks);
        reap_team();
        AWAIT(leftovers() == before);
    }
}

int main(void) {
    TEAM(2, many_cycles);
    TEAM(2, too_few_descriptors);
    kill_all_at_random_moments();
    return 0;
}
