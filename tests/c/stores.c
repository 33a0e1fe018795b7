/* Key-value stores. */
#include "team.h"

static void exchange(onecclStore_t store) {
    char key[] = "rank ?", value[4] = "....";
    size_t bytes;
    uint64_t turn;
    key[5] = (char)('0' + rank);
    OK(onecclStoreSet(store, key, key + 4, 2));
    key[5] = (char)('0' + (rank + 1) % ranks);
    OK(onecclStoreGet(store, key, value, 1, &bytes));
    CHECK(bytes == 2 && memcmp(value, " ...", 4) == 0);
    OK(onecclStoreGet(store, key, value, 4, &bytes));
    CHECK(bytes == 2 && value[1] == key[5] && value[2] == '.');
    OK(onecclStoreCount(store, "turn", &turn));
    __sync_fetch_and_or(&board->news, 1 << turn);
    meet();
    CHECK(board->news == (1 << ranks) - 1);
}

static void by_id(void) {
    onecclStore_t store;
    onecclUniqueId id;
    size_t bytes;
    if (rank == 1) OK(onecclStoreCreate(&store, NULL)), OK(onecclStoreGetId(store, &id)), board->id = id;
    meet();
    id = board->id;
    if (rank != 1) OK(onecclStoreOpen(&store, &id));
    exchange(store);
    if (rank != 1) FAILS(onecclStoreGet(store, "never set", NULL, 0, &bytes), onecclSystemError, "the store is gone");
    OK(onecclStoreDestroy(store));
}

static void by_address(void) {
    onecclStore_t store;
    OK(onecclStoreCreate(&store, "127.0.0.1_29611"));
    exchange(store);
    OK(onecclStoreDestroy(store));
}

static void by_address_and_secret(void) {
    CHECK(setenv("CCL_SECRET", "open sesame", 1) == 0);
    by_address();
}

static void bad_arguments(void) {
    static char long_key[ONECCL_STORE_MAX_KEY_BYTES + 2];
    static onecclUniqueId zeros;
    onecclStore_t store;
    size_t bytes;
    INVALID(onecclStoreCreate(&store, "127.0.0.1"), "address is \"127.0.0.1\"");
    INVALID(onecclStoreCreate(NULL, NULL), "store is NULL");
    INVALID(onecclStoreOpen(&store, NULL), "id is NULL");
    INVALID(onecclStoreOpen(&store, &zeros), "id is not");
    CHECK(setenv("CCL_TIMEOUT", "0.2", 1) == 0);
    OK(onecclStoreCreate(&store, NULL));
    FAILS(onecclStoreGet(store, "absent", NULL, 0, &bytes), onecclSystemError, "gave up on \"absent\"");
    INVALID(onecclStoreGet(store, NULL, NULL, 0, &bytes), "key is NULL");
    INVALID(onecclStoreGet(store, "", NULL, 1, &bytes), "value is NULL");
    INVALID(onecclStoreSet(store, "", NULL, 1), "value is NULL");
    INVALID(onecclStoreSet(store, "", "", SIZE_MAX), "bytes is");
    INVALID(onecclStoreSet(store, memset(long_key, 'k', sizeof long_key - 1), NULL, 0), "key has 1025 bytes");
    OK(onecclStoreDestroy(store));
    INVALID(onecclStoreDestroy(store), "store (0x");
}

int main(void) {
    TEAM(3, by_id);
    TEAM(3, by_address);
    TEAM(3, by_address_and_secret);
    TEAM(1, bad_arguments);
    return 0;
}
