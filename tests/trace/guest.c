/* Does what a tracer could get in the way of. The argument says what. */
#define _XOPEN_SOURCE 700
#include <oneapi/ccl_ext.h>

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { THREADS = 100 };
static onecclComm_t world;
static pthread_barrier_t all_have_marked;

static void call(void) { assert(onecclBarrier(world, NULL) == onecclSuccess); }

static void *mark_and_stay(void *unused) {
    assert(onecclRangePush("thread") == onecclSuccess && onecclRangePop() == onecclSuccess);
    pthread_barrier_wait(&all_have_marked);
    pause();
    return unused;
}

static void leave(int signal) {
    (void)signal;
    exit(0);
}

int main(int count, char **arguments) {
    assert(count == 2 && onecclCommInitFromEnv(&world) == onecclSuccess);
    call();
    if (!strcmp(arguments[1], "exit")) {
        for (int depth = 0; depth < 3; depth++) assert(onecclRangePush("open") == onecclSuccess);
        atexit(call);
    } else if (!strcmp(arguments[1], "threads")) {
        pthread_t thread;
        pthread_barrier_init(&all_have_marked, NULL, THREADS + 1);
        for (int made = 0; made < THREADS; made++) assert(!pthread_create(&thread, NULL, mark_and_stay, NULL));
        pthread_barrier_wait(&all_have_marked);
        assert(open("/dev/null", O_RDONLY) >= 0);
    } else {
        const struct itimerval soon = {.it_value = {.tv_usec = 2000}};
        signal(SIGALRM, leave);
        setitimer(ITIMER_REAL, &soon, NULL);
        for (;;) call();
    }
    return 0;
}
