/* Every collective, in place and not, from empty buffers to long ones with ragged tails. Any number of ranks. */
#include "buffers.h"

#define TYPE onecclInt32

/* The case that runs now. */
static size_t count;
static int in_place, uneven, root;

/* A block for each rank. */
typedef struct {
    size_t counts[MOST_RANKS], starts[MOST_RANKS], total;
} Blocks;

/* Some uneven blocks are empty. Rank a's block b is as long as rank b's block a, as alltoallv needs. */
static Blocks blocks(int owner) {
    Blocks blocks = {{0}, {0}, 0};
    for (int r = 0; r < ranks; r++) {
        blocks.counts[r] = uneven ? count * (size_t)((owner + r + 2) % 3) : count;
        blocks.starts[r] = blocks.total;
        blocks.total += blocks.counts[r];
    }
    return blocks;
}

static void allreduce(void) {
    Buffers b = prepare(count, count, in_place, 0);
    OK(onecclAllReduce(b.send, b.recv, count, TYPE, onecclSum, world, NULL));
    check_summed(b.recv, count, 0);
    finish(b);
}

static void reduce(void) {
    Buffers b = prepare(count, rank == root ? count : 0, in_place, 0);
    OK(onecclReduce(b.send, b.recv, count, TYPE, onecclSum, root, world, NULL));
    check_summed(b.recv, b.recv_length, 0);
    finish(b);
}

static void broadcast(void) {
    Buffers b = prepare(rank == root ? count : 0, count, in_place, 0);
    OK(onecclBroadcast(in_place ? b.recv : b.send, b.recv, count, TYPE, root, world, NULL));
    check_copied(b.recv, count, root, 0);
    finish(b);
}

static void allgather(void) {
    Blocks all = blocks(0);
    Buffers b = prepare(all.counts[rank], all.total, in_place, all.starts[rank]);
    OK(uneven ? onecclAllGatherV(b.send, b.send_length, b.recv, all.counts, TYPE, world, NULL)
              : onecclAllGather(b.send, b.recv, count, TYPE, world, NULL));
    for (int r = 0; r < ranks; r++) check_copied(b.recv + all.starts[r], all.counts[r], r, 0);
    finish(b);
}

static void gather(void) {
    Blocks all = blocks(0);
    const size_t *counts = rank == root ? all.counts : NULL;
    Buffers b = prepare(all.counts[rank], rank == root ? all.total : 0, in_place, all.starts[rank]);
    OK(uneven ? onecclGatherV(b.send, b.send_length, b.recv, counts, TYPE, root, world, NULL)
              : onecclGather(b.send, b.recv, count, TYPE, root, world, NULL));
    for (int r = 0; rank == root && r < ranks; r++) check_copied(b.recv + all.starts[r], all.counts[r], r, 0);
    finish(b);
}

static void scatter(void) {
    Blocks all = blocks(0);
    const size_t *counts = rank == root ? all.counts : NULL;
    Buffers b = prepare(rank == root ? all.total : 0, all.counts[rank], in_place, all.starts[rank]);
    OK(uneven ? onecclScatterV(b.send, counts, b.recv, b.recv_length, TYPE, root, world, NULL)
              : onecclScatter(b.send, b.recv, count, TYPE, root, world, NULL));
    check_copied(b.recv, b.recv_length, root, all.starts[rank]);
    finish(b);
}

static void reduce_scatter(void) {
    Blocks all = blocks(0);
    Buffers b = prepare(all.total, all.counts[rank], in_place, all.starts[rank]);
    OK(uneven ? onecclReduceScatterV(b.send, all.counts, b.recv, b.recv_length, TYPE, onecclSum, world, NULL)
              : onecclReduceScatter(b.send, b.recv, count, TYPE, onecclSum, world, NULL));
    check_summed(b.recv, b.recv_length, all.starts[rank]);
    finish(b);
}

static void alltoall(void) {
    Blocks mine = blocks(rank);
    Buffers b = prepare(mine.total, mine.total, in_place, 0);
    OK(uneven ? onecclAllToAllV(b.send, mine.counts, b.recv, mine.counts, TYPE, world, NULL)
              : onecclAllToAll(b.send, b.recv, count, TYPE, world, NULL));
    for (int r = 0; r < ranks; r++) {
        check_copied(b.recv + mine.starts[r], mine.counts[r], r, blocks(r).starts[rank]);
    }
    finish(b);
}

static void all_collectives(size_t elements) {
    count = elements;
    for (in_place = 0; in_place < 2; in_place++) {
        for (uneven = 0; uneven < 2; uneven++) {
            root = (int)((count + (size_t)in_place) % (size_t)ranks);
            sprintf(context, "count %zu, in place %d, uneven %d, root %d", count, in_place, uneven, root);
            if (!uneven) {
                allreduce();
                reduce();
                broadcast();
            }
            allgather();
            gather();
            scatter();
            reduce_scatter();
            alltoall();
        }
    }
}

/* Rank r gets r elements from each rank, so the two lists differ and rank 0 receives nothing. */
static void lopsided_alltoallv(void) {
    size_t send_counts[MOST_RANKS], recv_counts[MOST_RANKS], mine = (size_t)rank;
    for (int r = 0; r < ranks; r++) {
        send_counts[r] = (size_t)r;
        recv_counts[r] = mine;
    }
    Buffers b = prepare((size_t)(ranks * (ranks - 1) / 2), mine * (size_t)ranks, 0, 0);
    OK(onecclAllToAllV(b.send, send_counts, b.recv, recv_counts, TYPE, world, NULL));
    for (int r = 0; r < ranks; r++) check_copied(b.recv + (size_t)r * mine, mine, r, mine * (mine - 1) / 2);
    finish(b);
}

int main(void) {
    join_world();
    lopsided_alltoallv();
    for (size_t elements = 0; elements <= 67; elements++) all_collectives(elements);
    all_collectives((1 << 20) / (size_t)ranks + 1);
    for (count = (1 << 20) - 1; count <= (1 << 20) + 1; count++) {
        for (in_place = 0; in_place < 2; in_place++) allreduce();
    }
    leave_world();
    return 0;
}
