/* Does what its arguments say, in order, and checks each result. Each step takes one word:
 *
 *   make FILE    writes a new id                   sum COUNT     allreduce
 *   join FILE    joins with that id, or with "env" ring COUNT    sends to the next rank
 *   pause FILE   says so, and waits for the file   until FILE    allreduces until all ranks see the file
 *   cycle TIMES  joins and leaves                  spare TIMES   likewise, and each rank makes an id each time
 */
#include "../../c/check.h"
#include <dirent.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL); }

static void await(const char *file) {
    while (access(file, F_OK) != 0) nap();
}

static void make(const char *file) {
    onecclUniqueId id;
    char draft[300];
    OK(onecclGetUniqueId(&id));
    snprintf(draft, sizeof draft, "%s.draft", file);
    FILE *out = fopen(draft, "wb");
    CHECK(out && fwrite(&id, sizeof id, 1, out) == 1 && fclose(out) == 0 && rename(draft, file) == 0);
}

static void join(const char *file) {
    onecclUniqueId id;
    if (!strcmp(file, "env")) {
        OK(onecclCommInitFromEnv(&world));
        return;
    }
    await(file);
    FILE *in = fopen(file, "rb");
    CHECK(in && fread(&id, sizeof id, 1, in) == 1 && fclose(in) == 0);
    OK(onecclCommInitRank(&world, ranks, id, rank));
}

/* Jobs with different values of JOB have different data. */
static int32_t *data_of(int owner, int count) {
    int32_t *data = allocate(count * sizeof *data), job = getenv("JOB") ? atoi(getenv("JOB")) : 0;
    for (int i = 0; i < count; i++) data[i] = i % 1009 + 1000 * job + owner;
    return data;
}

static void sum(int count) {
    int32_t *data = data_of(rank, count), *base = data_of(0, count);
    OK(onecclAllReduce(data, data, count, onecclInt32, onecclSum, world, NULL));
    for (int i = 0; i < count; i++) CHECK(data[i] == ranks * base[i] + ranks * (ranks - 1) / 2);
    free(data), free(base);
}

static void ring(int count) {
    int previous = (rank + ranks - 1) % ranks;
    int32_t *own = data_of(rank, count), *got = data_of(-1, count), *expected = data_of(previous, count);
    OK(onecclGroupStart());
    OK(onecclRecv(got, count, onecclInt32, previous, world, NULL));
    OK(onecclSend(own, count, onecclInt32, (rank + 1) % ranks, world, NULL));
    OK(onecclGroupEnd());
    CHECK(memcmp(got, expected, count * sizeof *got) == 0);
    free(own), free(got), free(expected);
}

static void until(const char *file) {
    for (int32_t has_seen = 0; !has_seen; nap()) {
        sum(1000);
        has_seen = access(file, F_OK) == 0;
        OK(onecclAllReduce(&has_seen, &has_seen, 1, onecclInt32, onecclMin, world, NULL));
    }
}

static int entries(const char *folder) {
    int count = 0;
    DIR *listing = opendir(folder);
    CHECK(listing);
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

static void cycle(int times, bool all_make_ids) {
    int descriptors = 0, threads = 0;
    for (int turn = 0; turn < times; turn++) {
        onecclUniqueId id;
        onecclComm_t comm;
        snprintf(context, sizeof context, "cycle %d", turn);
        if (rank == 0 || all_make_ids) OK(onecclGetUniqueId(&id));
        OK(onecclBroadcast(&id, &id, sizeof id, onecclUint8, 0, world, NULL));
        OK(onecclCommInitRank(&comm, ranks, id, rank));
        check_works(comm);
        OK(onecclCommDestroy(comm));
        /* By now `world` has all its connections. */
        if (turn == 9) descriptors = entries("/proc/self/fd"), threads = entries("/proc/self/task");
    }
    snprintf(context, sizeof context, "%d descriptors became %d", descriptors, entries("/proc/self/fd"));
    CHECK(entries("/proc/self/fd") <= descriptors);
    /* A thread that has been joined may still be listed for a moment. */
    while (entries("/proc/self/task") > threads) nap();
}

int main(int count, char **steps) {
    rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE"));
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int index = 1; index + 1 < count; index += 2) {
        const char *step = steps[index], *word = steps[index + 1];
        if (!strcmp(step, "make")) make(word);
        else if (!strcmp(step, "join")) join(word), puts("joined");
        else if (!strcmp(step, "sum")) sum(atoi(word));
        else if (!strcmp(step, "ring")) ring(atoi(word));
        else if (!strcmp(step, "pause")) printf("paused for %s\n", word), await(word);
        else if (!strcmp(step, "until")) until(word);
        else if (!strcmp(step, "cycle")) cycle(atoi(word), false);
        else if (!strcmp(step, "spare")) cycle(atoi(word), true);
        else CHECK(!"a known step");
    }
    if (world) leave_world();
    puts("done");
    return 0;
}
