/* What the test programs share. A failed check prints its place and ends the process. */
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE

#include <oneapi/ccl_ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == onecclSuccess)
/* The message of the thread's latest failure must contain `text`. */
#define SAYS(text) CHECK(strstr(onecclGetLastError(NULL), text) != NULL)
#define FAILS(call, result, text) (CHECK((call) == (result)), SAYS(text))
#define INVALID(call, text) FAILS(call, onecclInvalidArgument, text)

enum { MOST_RANKS = 8 };

static onecclComm_t world;
static int rank, ranks;

/* Says which turn of a loop failed. */
static char context[100];

static inline void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: rank %d of %d: failed: %s\n", file, line, rank, ranks, condition);
    fprintf(stderr, "  context: %s\n  last error: %s\n", context, onecclGetLastError(NULL));
    exit(EXIT_FAILURE);
}

static inline void join_world(void) {
    OK(onecclCommInitFromEnv(&world));
    OK(onecclCommUserRank(world, &rank));
    OK(onecclCommCount(world, &ranks));
    CHECK(ranks <= MOST_RANKS);
}

static inline void leave_world(void) {
    OK(onecclCommFinalize(world));
    OK(onecclCommDestroy(world));
}

/* Checks that `comm` works, and that its ranks are in step. It has the ranks of `world`. */
static inline void check_works(onecclComm_t comm) {
    int32_t sum = rank + 1;
    OK(onecclAllReduce(&sum, &sum, 1, onecclInt32, onecclSum, comm, NULL));
    CHECK(sum == ranks * (ranks + 1) / 2);
}

static inline void *allocate(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    CHECK(memory != NULL);
    return memory;
}

#endif
