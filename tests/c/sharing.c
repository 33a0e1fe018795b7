/* Children that share their parent's connections and memory. */
#include "team.h"

enum { MOST_CHILDREN = 1000 };

static onecclComm_t child_of(onecclComm_t parent, int split_share) {
    onecclComm_t child;
    onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;
    config.splitShare = split_share;
    OK(onecclCommSplit(parent, 0, 0, &child, &config));
    return child;
}

/* Each is split from the one before, and inherits the option. */
static void many_hold_nothing_and_outlive_their_parent(void) {
    static onecclComm_t children[MOST_CHILDREN];
    const int count = rounds(MOST_CHILDREN);
    world = join_team();
    children[0] = child_of(world, 1);
    check_works(children[0]);
    const int before = holdings();
    for (int i = 1; i < count; i++) children[i] = child_of(children[i - 1], ONECCL_CONFIG_UNDEF_INT);
    OK(onecclCommDestroy(world));
    for (int i = 0; i < count; i++) check_works(children[i]);
    /* A link or a thread may have been made meanwhile, but not one for each. */
    CHECK(holdings() < before + 10);
    for (int i = 0; i < count; i++) check_works(children[i]), OK(onecclCommDestroy(children[i]));
}

static void an_abort_ends_only_those_that_share(void) {
    world = join_team();
    const onecclComm_t shared = child_of(world, 1), sibling = child_of(world, 1), apart = child_of(shared, 0);
    check_works(apart);
    meet();
    if (rank == 0) OK(onecclCommAbort(sibling));
    FAILS(onecclBarrier(shared, NULL), onecclError, "rank 0 aborted");
    FAILS(onecclBarrier(world, NULL), onecclError, "rank 0 aborted");
    check_works(apart);
    const onecclComm_t all[] = {world, shared, sibling, apart};
    for (size_t i = 0; i < LENGTH(all); i++) OK(onecclCommDestroy(all[i]));
}

int main(void) {
    TEAM(3, many_hold_nothing_and_outlive_their_parent);
    TEAM(3, an_abort_ends_only_those_that_share);
    return 0;
}
