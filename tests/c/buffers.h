/* Buffers of int32 with known contents, between guards that no call may write. */
#ifndef BUFFERS_H
#define BUFFERS_H

#include "check.h"

enum { GUARDS = 32, UNWRITTEN = -1 };

/* Element `index` of `owner`'s input. It is small enough to be summed, and is never UNWRITTEN. */
static inline int32_t input(int owner, size_t index) {
    return (int32_t)(((uint32_t)index * 2654435761u + (uint32_t)owner * 40503u * 65537u) >> 8);
}

/* An empty buffer is NULL. */
static inline int32_t *guarded(size_t length) {
    size_t bytes = (length + 2 * GUARDS) * sizeof(int32_t);
    return length == 0 ? NULL : (int32_t *)memset(allocate(bytes), UNWRITTEN, bytes) + GUARDS;
}

static inline void release(int32_t *buffer, size_t length) {
    if (length == 0) return;
    for (int i = 0; i < GUARDS; i++) CHECK(buffer[-1 - i] == UNWRITTEN && buffer[length + i] == UNWRITTEN);
    free(buffer - GUARDS);
}

typedef struct {
    int32_t *send, *recv;
    size_t send_length, recv_length;
    int in_place;
} Buffers;

/* `send` holds this rank's input. In place, the shorter buffer lies `offset` elements into the longer. */
static inline Buffers prepare(size_t send_length, size_t recv_length, int in_place, size_t offset) {
    Buffers b = {NULL, NULL, send_length, recv_length, in_place && send_length > 0 && recv_length > 0};
    if (!b.in_place) {
        b.send = guarded(send_length);
        b.recv = guarded(recv_length);
    } else if (send_length > recv_length) {
        b.send = guarded(send_length);
        b.recv = b.send + offset;
    } else {
        b.recv = guarded(recv_length);
        b.send = b.recv + offset;
    }
    for (size_t i = 0; i < send_length; i++) b.send[i] = input(rank, i);
    return b;
}

/* Checks that `block` holds `owner`'s input from index `first` on. */
static inline void check_copied(const int32_t *block, size_t length, int owner, size_t first) {
    for (size_t i = 0; i < length; i++) CHECK(block[i] == input(owner, first + i));
}

/* Checks that `block` holds the sums of all inputs from index `first` on. */
static inline void check_summed(const int32_t *block, size_t length, size_t first) {
    for (size_t i = 0; i < length; i++) {
        int32_t sum = 0;
        for (int owner = 0; owner < ranks; owner++) sum += input(owner, first + i);
        CHECK(block[i] == sum);
    }
}

/* Checks the guards, and that a separate input is as it was. */
static inline void finish(Buffers b) {
    if (!b.in_place) check_copied(b.send, b.send_length, rank, 0);
    if (!b.in_place || b.send_length > b.recv_length) release(b.send, b.send_length);
    if (!b.in_place || b.send_length <= b.recv_length) release(b.recv, b.recv_length);
}

#endif
