/* Making communicators from a unique id, with no launcher. */
#include "check.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static onecclUniqueId id;

static void versions(void) {
    int code, major, minor, patch;
    OK(onecclGetVersion(&code));
    CHECK(code == ONECCL_VERSION_CODE);
    OK(onecclExtractVersionComponents(ONECCL_VERSION(2021, 17, 3), &major, &minor, &patch));
    CHECK(major == 2021 && minor == 17 && patch == 3);
}

static void bad_arguments(void) {
    static const onecclUniqueId zeroed;
    onecclComm_t comm = (onecclComm_t)&id;
    OK(onecclGetUniqueId(&id));
    FAILS(onecclCommInitRank(&comm, 1, zeroed, 0), onecclInvalidArgument, "id is not a unique id");
    CHECK(comm == ONECCL_COMM_NULL);
    FAILS(onecclCommInitRank(NULL, 2, id, 0), onecclInvalidArgument, "comm is NULL");
    FAILS(onecclCommInitRank(&comm, 0, id, 0), onecclInvalidArgument, "number of ranks is 0");
    FAILS(onecclCommInitRank(&comm, SIZE_MAX, id, 0), onecclInvalidArgument, "number of ranks");
    FAILS(onecclCommInitRank(&comm, 2, id, -1), onecclInvalidArgument, "rank is -1");
    FAILS(onecclCommInitRank(&comm, 2, id, 2), onecclInvalidArgument, "rank is 2");
    FAILS(onecclCommInitFromEnv(&comm), onecclInvalidUsage, "ccl run");
}

static onecclResult_t join_alone(const onecclConfig_t *config) {
    onecclComm_t comm;
    OK(onecclGetUniqueId(&id));
    onecclResult_t result = onecclCommInitRankConfig(&comm, 1, id, 0, config);
    return result == onecclSuccess ? onecclCommDestroy(comm) : result;
}

static void configs(void) {
    const onecclConfig_t defaults = ONECCL_CONFIG_INITIALIZER;
    onecclConfig_t config;
#define JOIN_WITH(field, value) (config = defaults, config.field = value, join_alone(&config))
    OK(join_alone(NULL));
    OK(join_alone(&defaults));
    OK(JOIN_WITH(blocking, 1));
    OK(JOIN_WITH(multiThreaded, 1));
    OK(JOIN_WITH(maxCTAs, 16));
    OK(JOIN_WITH(plugin, onecclLegacyCPU));
    FAILS(JOIN_WITH(size, 8), onecclInvalidArgument, "config.size");
    FAILS(JOIN_WITH(magic, 0), onecclInvalidArgument, "config.magic");
    FAILS(JOIN_WITH(blocking, 7), onecclInvalidArgument, "config.blocking is 7");
    FAILS(JOIN_WITH(plugin, (onecclPluginType_t)1), onecclInvalidArgument, "config.plugin");
    FAILS(JOIN_WITH(netName, "verbs"), onecclNotImplemented, "config.netName");
    FAILS(JOIN_WITH(plugin, onecclNull), onecclNotImplemented, "config.plugin");
}

static void settings_are_read_at_each_join(void) {
    onecclComm_t comm;
    OK(onecclGetUniqueId(&id));
    CHECK(setenv("CCL_LOG_LEVEL", "loud", 1) == 0);
    onecclDebugInit();
    FAILS(onecclCommInitRank(&comm, 1, id, 0), onecclInvalidArgument, "CCL_LOG_LEVEL");
    CHECK(unsetenv("CCL_LOG_LEVEL") == 0);
    onecclResetDebugInit();
    OK(join_alone(NULL));
}

static int three_ranks[] = {0, 1, 2};

static void *play_rank(void *number) {
    onecclComm_t comm;
    int own = *(int *)number, reported;
    int32_t sum = own + 1;
    OK(onecclCommInitRank(&comm, 3, id, own));
    OK(onecclCommUserRank(comm, &reported));
    OK(onecclAllReduce(&sum, &sum, 1, onecclInt32, onecclSum, comm, NULL));
    CHECK(reported == own && sum == 6);
    OK(onecclCommDestroy(comm));
    return NULL;
}

static void ranks_as_processes(void) {
    OK(onecclGetUniqueId(&id));
    for (int r = 0; r < 3; r++) {
        if (fork() == 0) {
            play_rank(&three_ranks[r]);
            _exit(0);
        }
    }
    for (int r = 0, status; r < 3; r++) CHECK(wait(&status) > 0 && status == 0);
}

static void ranks_as_threads(void) {
    pthread_t threads[3];
    OK(onecclGetUniqueId(&id));
    for (int r = 0; r < 3; r++) CHECK(pthread_create(&threads[r], NULL, play_rank, &three_ranks[r]) == 0);
    for (int r = 0; r < 3; r++) CHECK(pthread_join(threads[r], NULL) == 0);
}

int main(void) {
    versions();
    bad_arguments();
    configs();
    settings_are_read_at_each_join();
    ranks_as_processes();
    ranks_as_threads();
    return 0;
}
