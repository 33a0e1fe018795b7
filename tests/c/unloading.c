/* Closing the library is safe while its threads run and its fork handler is registered. It is not linked. */
#define _POSIX_C_SOURCE 200809L
#undef NDEBUG

#include <assert.h>
#include <dlfcn.h>
#include <oneapi/ccl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static onecclResult_t (*get_id)(onecclUniqueId *);
static onecclResult_t (*init)(onecclComm_t *, size_t, onecclUniqueId, int, const onecclConfig_t *);

int main(void) {
    for (int round = 0, status; round < 3; round++) {
        onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;
        onecclUniqueId id;
        onecclComm_t comm;
        void *library = dlopen("libccl.so.2", RTLD_NOW);
        assert(library);
        *(void **)&get_id = dlsym(library, "onecclGetUniqueId");
        *(void **)&init = dlsym(library, "onecclCommInitRankConfig");
        config.blocking = 0;
        assert(get_id(&id) == onecclSuccess && init(&comm, 2, id, 0, &config) == onecclInProgress);
        assert(dlclose(library) == 0);
        nanosleep(&(struct timespec){0, 100000000}, NULL);
        if (fork() == 0) _exit(0);
        assert(wait(&status) > 0 && status == 0);
    }
    return 0;
}
