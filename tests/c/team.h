/* Ranks as forked processes that can also meet outside the library, and what a process holds. */
#ifndef TEAM_H
#define TEAM_H

#include "check.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

enum { DEADLINE_SECONDS = 30 };

static inline void nap(long microseconds) {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (nanosleep(&left, &left) != 0) continue;
}

#define AWAIT(condition)                                                                  \
    for (const time_t start = time(NULL); !(condition); nap(500))                         \
        if (time(NULL) - start > DEADLINE_SECONDS) fail(__FILE__, __LINE__, #condition)

/* How often to repeat something. */
static inline int rounds(int count) { return RUNNING_ON_VALGRIND ? 3 : count; }

static volatile struct {
    int meetings[MOST_RANKS];
    pid_t pids[MOST_RANKS];
    /* Set for a rank that is meant to be killed. Meetings go on without it. */
    int is_doomed[MOST_RANKS];
    int news;
    onecclUniqueId id;
} *board;

static inline void meet(void) {
    const int count = __sync_add_and_fetch(&board->meetings[rank], 1);
    for (int r = 0; r < ranks; r++) AWAIT(board->meetings[r] >= count || board->is_doomed[r]);
    __sync_synchronize();
}

static inline void doom(int victim) {
    board->is_doomed[victim] = 1;
    CHECK(kill(board->pids[victim], SIGKILL) == 0);
}

/* Returns once the process is stopped. */
static inline void stop(int victim) {
    char path[32], state = 0;
    CHECK(kill(board->pids[victim], SIGSTOP) == 0);
    sprintf(path, "/proc/%d/stat", board->pids[victim]);
    for (FILE *file; state != 'T'; fclose(file), nap(500)) {
        CHECK((file = fopen(path, "r")) && fscanf(file, "%*d %*s %c", &state) == 1);
    }
}

/* All ranks call it. */
static inline onecclUniqueId id_from(int maker) {
    onecclUniqueId id;
    if (rank == maker) OK(onecclGetUniqueId(&id)), board->id = id;
    meet();
    id = board->id;
    meet();
    return id;
}

static inline onecclComm_t join_team(void) {
    onecclComm_t comm;
    OK(onecclCommInitRank(&comm, ranks, id_from(0), rank));
    return comm;
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

static inline void finish_thread(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

static onecclUniqueId warm_id;

static inline void *warm_rank(void *is_second) {
    onecclComm_t comm;
    OK(onecclCommInitRank(&comm, 2, warm_id, is_second != NULL));
    OK(onecclBarrier(comm, NULL));
    OK(onecclCommDestroy(comm));
    return NULL;
}

/* Valgrind spends most of its time translating code, and children inherit what it has translated. */
static inline void warm_up(void) {
    OK(onecclGetUniqueId(&warm_id));
    const pthread_t second = start_thread(warm_rank, &warm_id);
    warm_rank(NULL);
    finish_thread(second);
}

static inline void start_team(int size, void (*play)(void)) {
    if (!board && RUNNING_ON_VALGRIND) warm_up();
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    for (ranks = size, rank = 0; rank < size; rank++) {
        const pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid > 0) continue;
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        board->pids[rank] = getpid();
        meet();
        play();
        exit(EXIT_SUCCESS);
    }
}

static inline void reap_team(void) {
    for (int left = ranks, status; left > 0; left--) {
        const pid_t pid = wait(&status);
        CHECK(pid > 0);
        for (rank = 0; board->pids[rank] != pid;) rank++;
        CHECK(status == (board->is_doomed[rank] ? SIGKILL : 0));
    }
    CHECK(munmap((void *)board, sizeof *board) == 0);
}

#define TEAM(size, play) (strcpy(context, #play), start_team(size, play), reap_team())

static inline onecclResult_t state_of(onecclComm_t comm) {
    onecclResult_t state;
    OK(onecclCommGetAsyncError(comm, &state));
    return state;
}

static inline onecclResult_t outcome_of(onecclComm_t comm) {
    AWAIT(state_of(comm) != onecclInProgress);
    return state_of(comm);
}

static inline int count_entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    CHECK(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static inline int count_lines(const char *path, const char *text) {
    int count = 0;
    char line[1000];
    FILE *file = fopen(path, "r");
    CHECK(file);
    while (fgets(line, sizeof line, file)) count += strstr(line, text) != NULL;
    fclose(file);
    return count;
}

static inline int segments(void) { return count_lines("/proc/self/maps", "/memfd:"); }

/* The process's descriptors, threads and shared segments, in all. */
static inline int holdings(void) {
    return count_entries("/proc/self/fd") + count_entries("/proc/self/task") + segments();
}

#endif
