/* Communicators with `blocking = 0`. */
#include "team.h"

static onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;

static onecclComm_t start_joining(onecclUniqueId id) {
    onecclComm_t comm;
    CHECK(onecclCommInitRankConfig(&comm, ranks, id, rank, &config) == onecclInProgress);
    return comm;
}

static void await_admission(void) { AWAIT(segments() > 0); }

static void check_not_ready(onecclComm_t comm) {
    int count;
    onecclComm_t child;
    CHECK(state_of(comm) == onecclInProgress);
    FAILS(onecclCommCount(comm, &count), onecclInvalidArgument, "comm is not ready");
    FAILS(onecclBarrier(comm, NULL), onecclInvalidArgument, "comm is not ready");
    FAILS(onecclCommSplit(comm, 0, 0, &child, NULL), onecclInvalidArgument, "comm is not ready");
    FAILS(onecclCommFinalize(comm), onecclInvalidArgument, "comm is not ready");
}

/* Rank 0 makes each call before rank 1 does, so none of them can have blocked. */
static void a_whole_life(void) {
    const int baseline = holdings();
    const onecclUniqueId id = id_from(0);
    onecclComm_t child;
    if (rank == 1) meet();
    world = start_joining(id);
    if (rank == 0) CHECK(!*onecclGetLastError(world)), check_not_ready(world), meet();
    OK(outcome_of(world));
    check_works(world);

    if (rank == 1) meet();
    CHECK(onecclCommSplit(world, 0, 0, &child, NULL) == onecclInProgress);
    if (rank == 0) check_not_ready(world), check_not_ready(child), meet();
    /* Either one's state speaks for both. */
    OK(outcome_of(rank == 0 ? world : child));
    check_works(child);
    check_works(world);
    OK(onecclCommDestroy(child));

    CHECK(onecclCommSplit(world, ONECCL_SPLIT_NOCOLOR, 0, &child, NULL) == onecclInProgress && child == NULL);
    OK(outcome_of(world));
    CHECK(onecclCommFinalize(world) == onecclInProgress);
    OK(outcome_of(world));
    OK(onecclCommDestroy(world));
    AWAIT(holdings() == baseline);
}

static void one_thread_joins_for_all_ranks(void) {
    onecclComm_t comms[3];
    const onecclUniqueId id = id_from(0);
    for (ranks = 3, rank = 0; rank < ranks; rank++) comms[rank] = start_joining(id);
    for (int r = 0; r < ranks; r++) OK(outcome_of(comms[r]));
    OK(onecclGroupStart());
    for (int r = 0; r < ranks; r++) OK(onecclBarrier(comms[r], NULL));
    OK(onecclGroupEnd());
    for (int r = 0; r < ranks; r++) OK(onecclCommDestroy(comms[r]));
}

static void joining_fails(void) {
    onecclConfigExt_t hasty = ONECCL_CONFIG_EXT_INITIALIZER;
    const onecclUniqueId id = id_from(0);
    hasty.base.blocking = 0;
    hasty.timeout = 0.2;
    FAILS(onecclCommInitRankConfig(&world, 2, id, 2, &hasty.base), onecclInvalidArgument, "rank is 2");
    CHECK(world == NULL);
    CHECK(onecclCommInitRankConfig(&world, 2, id, 0, &hasty.base) == onecclInProgress);
    FAILS(outcome_of(world), onecclSystemError, "rank 1 did not join");
    FAILS(onecclBarrier(world, NULL), onecclSystemError, "rank 1 did not join");
    OK(onecclCommDestroy(world));
    FAILS(onecclCommDestroy(world), onecclInvalidArgument, "was destroyed");
}

/* Rank 2 never comes. */
static void abort_tells_those_who_have_come(void) {
    const int baseline = holdings();
    const onecclUniqueId id = id_from(0);
    if (rank < 2) world = start_joining(id), await_admission();
    meet();
    if (rank == 1) {
        OK(onecclCommAbort(world));
        FAILS(state_of(world), onecclError, "aborted");
    } else if (rank == 0) {
        CHECK(outcome_of(world) != onecclSuccess);
        SAYS("rank 1");
        OK(onecclCommDestroy(world));
    }
    AWAIT(holdings() == baseline);
}

static void end_while_the_first_to_come_is_stopped(void) {
    const int baseline = holdings();
    const onecclUniqueId id = id_from(0);
    if (rank == 0) world = start_joining(id), await_admission();
    meet();
    if (rank == 0) pause();
    if (rank == 1) stop(0), board->is_doomed[0] = 1;
    AWAIT(board->is_doomed[0]);
    world = start_joining(id);
    nap(200000);
    OK(rank == 1 ? onecclCommAbort(world) : onecclCommDestroy(world));
    AWAIT(holdings() == baseline);
    meet();
    if (rank == 1) doom(0);
}

/* Rank 1 never splits. */
static void abort_a_split(void) {
    const int baseline = holdings();
    for (int aborts_child = 0; aborts_child < 2; aborts_child++) {
        onecclComm_t child;
        world = join_team();
        if (rank == 0) {
            CHECK(onecclCommSplit(world, 0, 0, &child, &config) == onecclInProgress);
            OK(onecclCommAbort(aborts_child ? child : world));
            FAILS(outcome_of(child), onecclError, "aborted");
            OK(onecclCommDestroy(child));
        }
        AWAIT(outcome_of(world) != onecclSuccess);
        SAYS("rank 0 aborted");
        OK(onecclCommDestroy(world));
    }
    AWAIT(holdings() == baseline);
}

static void abort_at_any_moment(void) {
    const int baseline = holdings();
    for (int round = 0; round < rounds(100); round++) {
        world = start_joining(id_from(round % ranks));
        nap((round * 37 + rank * 500) % 4000);
        OK(onecclCommAbort(world));
    }
    AWAIT(holdings() == baseline);
}

int main(void) {
    config.blocking = 0;
    TEAM(2, a_whole_life);
    TEAM(1, one_thread_joins_for_all_ranks);
    TEAM(1, joining_fails);
    TEAM(3, abort_tells_those_who_have_come);
    TEAM(3, end_while_the_first_to_come_is_stopped);
    TEAM(2, abort_a_split);
    TEAM(2, abort_at_any_moment);
    return 0;
}
