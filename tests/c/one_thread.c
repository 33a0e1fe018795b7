/* One thread as all ranks, and devices. */
#include "team.h"

enum { RANKS = 4 };

#define FOR_ALL(call) OK(onecclGroupStart()); for (int r = 0; r < RANKS; r++) OK(call); OK(onecclGroupEnd())

/* Each of `comms` must have `size` ranks. */
static void check_all_work(const onecclComm_t *comms, int size) {
    int32_t sums[RANKS] = {1, 1, 1, 1};
    FOR_ALL(onecclAllReduce(&sums[r], &sums[r], 1, onecclInt32, onecclSum, comms[r], NULL));
    for (int r = 0; r < RANKS; r++) CHECK(sums[r] == size);
}

static int ask(onecclResult_t (*query)(onecclComm_t, int *), onecclComm_t comm) {
    int answer;
    OK(query(comm, &answer));
    return answer;
}

static void all_at_once(void) {
    const int devices[RANKS] = {7, 5, 3, 1};
    onecclComm_t comms[RANKS], halves[RANKS];
    onecclWindow_t windows[RANKS];
    void *parts[RANKS], *found;
    INVALID(onecclCommInitAll(comms, 0, NULL), "ndev is 0");
    INVALID(onecclCommInitAll(NULL, 2, NULL), "comms is NULL");
    INVALID(onecclCommInitAll(comms, 2, (const int[]){0, -1}), "device is -1");
    CHECK(comms[0] == NULL);
    OK(onecclCommInitAll(comms, RANKS, devices));
    check_all_work(comms, RANKS);

    FOR_ALL(onecclCommSplit(comms[r], r % 2, -r, &halves[r], NULL));
    check_all_work(halves, 2);
    for (int r = 0; r < RANKS; r++) {
        CHECK(ask(onecclCommUserRank, comms[r]) == r && ask(onecclCommUserRank, halves[r]) == (r < 2));
        CHECK(ask(onecclCommDevice, halves[r]) == devices[r]);
        OK(onecclMemAlloc(&parts[r], 4096));
        *(int *)parts[r] = r;
    }
    FOR_ALL(onecclCommWindowRegister(comms[r], parts[r], 4096, &windows[r], ONECCL_WINDOW_DEFAULT));
    const int peer = getenv("CCL_ATL_SHM") ? 1 : 3;
    OK(onecclGetPeerDevicePointer(windows[1], 0, peer, &found));
    CHECK(*(int *)found == peer);
    FOR_ALL(onecclCommWindowDeregister(comms[r], windows[r]));
    FOR_ALL(onecclMemFree(parts[r]));
    FOR_ALL(onecclCommDestroy(comms[r]));
    FOR_ALL(onecclCommDestroy(halves[r]));
}

/* Each step uses handles that the one before has only queued. */
static void everything_in_one_group(void) {
    onecclComm_t comms[RANKS], halves[RANKS];
    onecclWindow_t windows[RANKS];
    onecclUniqueId id;
    int32_t sums[RANKS] = {1, 2, 3, 4};
    void *found;
    OK(onecclGetUniqueId(&id));
    INVALID(onecclSetDevice(UINT32_MAX), "device is 4294967295");
    OK(onecclGroupStart());
    FOR_ALL((OK(onecclSetDevice(10 + r)), onecclCommInitRank(&comms[r], RANKS, id, r)));
    FOR_ALL(onecclCommSplit(comms[r], r / 2, 0, &halves[r], NULL));
    FOR_ALL(onecclCommWindowRegister(halves[r], &sums[r], sizeof *sums, &windows[r], ONECCL_WINDOW_DEFAULT));
    FOR_ALL((OK(onecclGetLocalDevicePointer(windows[r], 0, &found)),
             onecclAllReduce(found, found, 1, onecclInt32, onecclSum, halves[r], NULL)));
    OK(onecclGroupEnd());
    for (int r = 0; r < RANKS; r++) CHECK(sums[r] == (r < 2 ? 3 : 7) && ask(onecclCommDevice, comms[r]) == 10 + r);
    FOR_ALL(onecclCommDestroy(comms[r]));
    FOR_ALL(onecclCommDestroy(halves[r]));
}

int main(void) {
    TEAM(1, all_at_once);
    TEAM(1, everything_in_one_group);
    return 0;
}
