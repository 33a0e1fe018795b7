/* The library is a good guest in its process. tests/c/run checks that none of this prints anything. */
#include "team.h"

#include <sys/time.h>

enum { COUNT = 1 << 18 };

static void reduce_much(onecclComm_t comm) {
    static int32_t data[COUNT];
    for (int i = 0; i < COUNT; i++) data[i] = i + rank;
    OK(onecclAllReduce(data, data, COUNT, onecclInt32, onecclSum, comm, NULL));
    for (int i = 0; i < COUNT; i++) CHECK(data[i] == ranks * i + ranks * (ranks - 1) / 2);
}

static void live_a_life(void) {
    onecclComm_t child, rest;
    world = join_team();
    reduce_much(world);
    OK(onecclCommSplit(world, 0, 0, &child, NULL));
    check_works(child);
    meet();
    OK(onecclCommShrink(child, NULL, 0, &rest, NULL));
    reduce_much(rest);
    OK(onecclCommDestroy(rest));
    OK(onecclCommDestroy(child));
    leave_world();
}

typedef struct {
    void (*handlers[NSIG])(int);
    sigset_t mask;
    cpu_set_t affinity;
} Habits;

static void observe(Habits *habits) {
    memset(habits, 0, sizeof *habits);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0) habits->handlers[number] = action.sa_handler;
    }
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &habits->mask) == 0);
    CHECK(sched_getaffinity(0, sizeof habits->affinity, &habits->affinity) == 0);
}

static sigset_t block(int number) {
    sigset_t set;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, number) == 0 && pthread_sigmask(SIG_BLOCK, &set, NULL) == 0);
    return set;
}

static void habits_are_unchanged(void) {
    Habits before, during, after;
    block(SIGUSR2);
    observe(&before);
    const onecclComm_t comm = join_team();
    reduce_much(comm);
    observe(&during);
    live_a_life();
    OK(onecclCommDestroy(comm));
    observe(&after);
    CHECK(memcmp(&before, &during, sizeof before) == 0 && memcmp(&before, &after, sizeof before) == 0);
}

/* Each signal would end the process if a thread of the library took it. They start before it is blocked here. */
static void signals_are_left_to_the_program(void) {
    const int numbers[] = {SIGUSR1, SIGINT, SIGTERM, SIGALRM, SIGRTMIN};
    onecclConfig_t config = ONECCL_CONFIG_INITIALIZER;
    onecclComm_t joining;
    world = join_team();
    const onecclUniqueId id = id_from(0);
    config.blocking = 0;
    CHECK(onecclCommInitRankConfig(&joining, ranks + 1, id, rank, &config) == onecclInProgress);
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        const sigset_t set = block(numbers[i]);
        CHECK(kill(getpid(), numbers[i]) == 0);
        nap(20000);
        check_works(world);
        CHECK(sigtimedwait(&set, NULL, &(struct timespec){DEADLINE_SECONDS, 0}) == numbers[i]);
    }
    OK(onecclCommDestroy(joining));
    leave_world();
    AWAIT(count_entries("/proc/self/task") == 3);
}

static volatile sig_atomic_t ticks;

static void tick(int number) { ticks += number == SIGALRM; }

static void interrupted_system_calls_fail_nothing(void) {
    const struct timeval period = {0, RUNNING_ON_VALGRIND ? 20000 : 200};
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0);
    for (int round = 0; round < rounds(30) / 3; round++) live_a_life();
    world = join_team();
    if (rank == 0) nap(300000);
    reduce_much(world);
    leave_world();
    CHECK(ticks > 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL) == 0);
}

static void writing_to_the_dead_raises_no_sigpipe(void) {
    static char data[1 << 20];
    onecclResult_t result;
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR && setenv("CCL_LOG_FILE", "/dev/null", 1) == 0);
    world = join_team();
    reduce_much(world);
    meet();
    if (rank == 1) doom(1);
    do result = onecclSend(data, sizeof data, onecclInt8, 1, world, NULL);
    while (result == onecclSuccess);
    FAILS(result, onecclSystemError, "rank 1");
    OK(onecclCommDestroy(world));
}

/* How often the threads of the library have been given a CPU. */
static long wakings(void) {
    long sum = 0, count;
    char path[300], line[300];
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *it; (it = readdir(threads));) {
        if (atoi(it->d_name) == 0 || atoi(it->d_name) == getpid()) continue;
        sprintf(path, "/proc/self/task/%s/status", it->d_name);
        FILE *file = fopen(path, "r");
        while (file && fgets(line, sizeof line, file)) {
            if (strstr(line, "ctxt_switches") && sscanf(line, "%*s %ld", &count) == 1) sum += count;
        }
        if (file) fclose(file);
    }
    closedir(threads);
    return sum;
}

static int sleeps_for_a_second(void) {
    const long before = wakings();
    nap(1000000);
    return wakings() == before;
}

static void idle_communicators_never_wake(void) {
    onecclComm_t comms[8];
    for (size_t i = 0; i < LENGTH(comms); i++) check_works(comms[i] = join_team());
    AWAIT(sleeps_for_a_second());
    meet();
    for (size_t i = 0; i < LENGTH(comms); i++) OK(onecclCommDestroy(comms[i]));
}

static void play_child(int kind) {
    int32_t sum = 1;
    /* What the parent's other threads held is lost in any child. */
    VALGRIND_CLO_CHANGE("--leak-check=no");
    if (kind == 0) exit(EXIT_SUCCESS);
    if (kind == 1) CHECK(execl("/bin/true", "true", (char *)NULL) == 0);
    FAILS(onecclAllReduce(&sum, &sum, 1, onecclInt32, onecclSum, world, NULL), onecclInvalidUsage, "forked child");
    if (kind == 2) OK(onecclCommAbort(world));
    OK(onecclCommDestroy(world));
    exit(EXIT_SUCCESS);
}

static void *fork_children(void *is_done) {
    for (int round = 0, status; round < 4 * (rounds(30) / 3); round++) {
        const pid_t child = fork();
        if (child == 0) play_child(round % 4);
        CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
    *(volatile int32_t *)is_done = 1;
    return NULL;
}

static void children_fork_during_calls(void) {
    volatile int32_t is_done = 0;
    world = join_team();
    const pthread_t forker = start_thread(fork_children, (void *)&is_done);
    for (int32_t all_are_done = 0; !all_are_done;) {
        reduce_much(world);
        all_are_done = is_done;
        OK(onecclAllReduce(&all_are_done, &all_are_done, 1, onecclInt32, onecclMin, world, NULL));
    }
    finish_thread(forker);
    leave_world();
}

int main(void) {
    TEAM(2, habits_are_unchanged);
    TEAM(2, signals_are_left_to_the_program);
    TEAM(3, interrupted_system_calls_fail_nothing);
    TEAM(2, writing_to_the_dead_raises_no_sigpipe);
    TEAM(2, idle_communicators_never_wake);
    TEAM(2, children_fork_during_calls);
    return 0;
}
