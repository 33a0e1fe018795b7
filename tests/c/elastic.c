/* Shrink, grow and timeouts. */
#include "team.h"

#include <math.h>

/* Makes `child` the world, and checks it. Each character of `former` is a rank's former number, or '-'. */
static void move_to(onecclComm_t child, const char *former) {
    int size, own, found;
    int32_t sum = 1;
    OK(onecclCommCount(child, &size));
    OK(onecclCommUserRank(child, &own));
    CHECK(size == (int)strlen(former) && (former[own] == '-' || former[own] - '0' == rank));
    for (int r = 0; r < size; r++) {
        OK(onecclCommFormerRank(child, r, &found));
        CHECK(found == (former[r] == '-' ? ONECCL_NO_RANK : former[r] - '0'));
    }
    OK(onecclAllReduce(&sum, &sum, 1, onecclInt32, onecclSum, child, NULL));
    CHECK(sum == size);
    if (world) OK(onecclCommDestroy(world));
    world = child;
}

static void bad_arguments(void) {
    onecclConfigExt_t config = ONECCL_CONFIG_EXT_INITIALIZER;
    onecclComm_t child;
    int former;
    world = join_team();
    const onecclUniqueId id = id_from(0);
    FAILS(onecclCommShrink(world, NULL, 1, &child, NULL), onecclInvalidArgument, "excluded is NULL");
    FAILS(onecclCommShrink(world, NULL, -1, &child, NULL), onecclInvalidArgument, "excluded_count is -1");
    FAILS(onecclCommShrink(world, &rank, 2, &child, NULL), onecclInvalidArgument, "excluded_count is 2");
    FAILS(onecclCommShrink(world, &rank, 1, &child, NULL), onecclInvalidArgument, "must be another rank");
    FAILS(onecclCommShrink(world, &ranks, 1, &child, NULL), onecclInvalidArgument, "excluded[0] is 2");
    FAILS(onecclCommShrink(world, NULL, 0, NULL, NULL), onecclInvalidArgument, "child is NULL");
    FAILS(onecclCommGrow(world, 1, id, &child, NULL), onecclInvalidArgument, "2 ranks already");
    CHECK(child == NULL);
    FAILS(onecclCommFormerRank(world, 2, &former), onecclInvalidArgument, "rank is 2");
    FAILS(onecclCommSetTimeout(world, 0), onecclInvalidArgument, "seconds is 0");
    FAILS(onecclCommSetTimeout(world, NAN), onecclInvalidArgument, "seconds is NaN");
    config.timeout = -1;
    FAILS(onecclCommSplit(world, 0, 0, &child, &config.base), onecclInvalidArgument, "config.timeout is -1");
    check_works(world);
    leave_world();
}

static void rank_0_dies(void) {
    const int baseline = holdings();
    onecclComm_t child;
    world = join_team();
    meet();
    if (rank == 0) doom(0);
    FAILS(onecclBarrier(world, NULL), onecclSystemError, "rank 0");
    OK(onecclCommShrink(world, NULL, 0, &child, NULL));
    move_to(child, "12");
    leave_world();
    AWAIT(holdings() == baseline);
}

static void a_rank_that_aborted_is_left_out(void) {
    onecclComm_t child;
    world = join_team();
    meet();
    if (rank == 1) {
        OK(onecclCommAbort(world));
        FAILS(onecclCommShrink(world, NULL, 0, &child, NULL), onecclError, "rank 1 aborted");
    } else {
        OK(onecclCommShrink(world, NULL, 0, &child, NULL));
        move_to(child, "02");
        leave_world();
    }
    meet();
}

static void a_stopped_rank_times_out_and_is_excluded(void) {
    onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;
    const int late = 1;
    onecclComm_t child;
    world = join_team();
    meet();
    if (rank == late) pause();
    stop(late);
    OK(onecclCommSetTimeout(world, 0.3));
    FAILS(onecclBarrier(world, NULL), onecclSystemError, "rank 1");
    OK(onecclCommSetTimeout(world, INFINITY));
    config.blocking = 0;
    CHECK(onecclCommShrink(world, &late, 1, &child, &config) == onecclInProgress);
    OK(outcome_of(child));
    move_to(child, "02");
    OK(onecclCommDestroy(world));
    if (rank == 0) doom(late);
}

static void a_child_has_its_own_timeout(void) {
    onecclConfigExt_t config = ONECCL_CONFIG_EXT_INITIALIZER;
    onecclComm_t child;
    world = join_team();
    config.timeout = 0.1;
    OK(onecclCommSplit(world, 0, 0, &child, &config.base));
    if (rank == 0) FAILS(onecclBarrier(child, NULL), onecclSystemError, "for rank 1");
    if (rank == 0) nap(300000);
    check_works(world);
    OK(onecclCommDestroy(child));
    leave_world();
}

static void a_newcomer_joins(void) {
    onecclComm_t child;
    const onecclUniqueId first = id_from(0), second = id_from(1);
    if (rank < 2) {
        OK(onecclCommInitRank(&world, 2, first, rank));
        OK(onecclCommGrow(world, 3, second, &child, NULL));
    } else {
        OK(onecclCommInitRank(&child, 3, second, rank));
    }
    move_to(child, rank < 2 ? "01-" : "---");
    leave_world();
}

static void *abort_soon(void *unused) {
    nap(200000);
    OK(onecclCommAbort(world));
    return unused;
}

/* Rank 1 never follows. */
static void abort_calls_off_a_shrink_or_grow(void) {
    for (int grows = 0; grows < 2; grows++) {
        onecclComm_t child;
        world = join_team();
        const onecclUniqueId id = id_from(0);
        if (rank == 0) {
            const pthread_t aborter = start_thread(abort_soon, NULL);
            FAILS(grows ? onecclCommGrow(world, 3, id, &child, NULL) : onecclCommShrink(world, NULL, 0, &child, NULL),
                  onecclError, "rank 0 aborted");
            finish_thread(aborter);
        }
        meet();
        OK(onecclCommDestroy(world));
    }
}

int main(void) {
    TEAM(2, bad_arguments);
    TEAM(3, rank_0_dies);
    TEAM(3, a_rank_that_aborted_is_left_out);
    TEAM(3, a_stopped_rank_times_out_and_is_excluded);
    TEAM(2, a_child_has_its_own_timeout);
    TEAM(3, a_newcomer_joins);
    TEAM(2, abort_calls_off_a_shrink_or_grow);
    return 0;
}
