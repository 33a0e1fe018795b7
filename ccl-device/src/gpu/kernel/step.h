// One slice of one step: wait for its messages and for room, move the data, and tell the peers.
//
// A payload travels in one of three ways, as on the host:
// - inline, in lines that each carry a flag, so that it needs no fence: the low-latency protocol;
// - in a slot of the receiver's mailbox, announced by the head after a fence: the bandwidth protocol;
// - lent, where the receiver can address the sender's memory, as a thread or through a window: the head says
//   where to read it.

// Inline payloads without their flags: one for each source, of which the block's own is free for the result.
SHARED Pack unpacked[MAX_PEERS][INLINE_BYTES / sizeof(Pack)];

INLINE const u64* sources_of(const Step* step) { return (const u64*)(step + 1); }
INLINE const u64* windows_of(const Step* step) { return sources_of(step) + step->sources; }
INLINE const Step* step_after(const Step* step) {
  return (const Step*)(windows_of(step) + __builtin_popcount(step->windows));
}

// A source is one more than a peer's index, or else an address.
INLINE int is_peer(u64 source) { return source - 1 < MAX_PEERS; }

// Fills in `move` and the expected head, but for the sources that are peers.
INLINE void prepare(const Call* call, const Step* step, u64 offset, u32 bytes) {
  EACH(source, step->sources) {
    move.sources[source] = (const u8*)(sources_of(step)[source] + offset), move.scalars[source] = channel.scalar;
  }
  if (thread_index() != 0) return;
  u32 count = 0;
  if (step->target) move.destinations[count++] = (u8*)(step->target + offset);
  if (bytes > INLINE_BYTES) {
    ROLLED for (u32 staged = step->sends & ~step->lends; staged; staged &= staged - 1) {
      const u32 peer = __builtin_ctz(staged);
      move.destinations[count++] = slot_of(HEADER->own, peer, channel.counters[SENT + peer]);
    }
  } else if (step->folds && step->sends) {
    move.destinations[count++] = (u8*)unpacked[HEADER->own];
  }
  move.source_count = step->sources, move.destination_count = count, move.bytes = bytes;
  channel.head[0] = (u32)step->count, channel.head[1] = (u32)(step->count >> 32);
  channel.head[2] = (u32)call->kind, channel.head[3] = (u32)(call->kind >> 32);
  channel.head[4] = channel.is_collective ? channel.counters[CALLS] : 0;
}

// Each thread waits for lines of its own, so all of a short message is in flight at once.
INLINE void receive(u32 source, u32 peer, u32 bytes) {
  const u32 message = channel.counters[RECEIVED + peer], is_inline = bytes <= INLINE_BYTES;
  const Cell* const cell = &port_of(peer, HEADER->own)->cells[message % DEPTH];
  EACH(item, HEAD_LINES + (is_inline ? (bytes + 3) / 4 : 0)) {
    const u32 word = item - HEAD_LINES;
    const u32 data = await_line(item < HEAD_LINES ? &cell->head[item] : &cell->payload[word], message + 1, peer);
    if (item >= HEAD_LINES) {
      ((Word*)unpacked[peer])[word] = data;
    } else if (item >= SCALAR_LINE) {
      ((Word*)&move.scalars[source])[item - SCALAR_LINE] = data;
    } else if (item == ADDRESS_LINE && is_inline) {
      move.sources[source] = (const u8*)unpacked[peer];
    } else if (item == ADDRESS_LINE) {
      const u64 distance = line(await_line(&cell->head[item + 1], message + 1, peer), data);
      move.sources[source] = (const u8*)(HEADER->mailboxes[HEADER->own] + distance);
      if (move.sources[source] != slot_of(peer, HEADER->own, message)) channel.has_borrowed = 1;
      fence(HEADER->everywhere);  // Pairs with the fence in `send`.
    } else if (item < CHECKED_LINES && data != channel.head[item]) {
      give_up(MISMATCH, peer);
    }
  }
}

// How far from its mailbox `peer` will find a long payload. Processes see the same memory at different addresses.
INLINE u64 distance_for(u32 peer, const Step* step, const u8* result, u64 offset) {
  if (step->windows >> peer & 1) return windows_of(step)[__builtin_popcount(step->windows & ((1 << peer) - 1))] + offset;
  if (step->lends >> peer & 1) return (u64)result - HEADER->mailboxes[peer];
  return (u64)slot_of(HEADER->own, peer, channel.counters[SENT + peer]) - HEADER->mailboxes[peer];
}

INLINE void send(u32 peer, const Step* step, const u8* result, u64 offset, u32 bytes) {
  const u32 message = channel.counters[SENT + peer], is_inline = bytes <= INLINE_BYTES;
  Cell* const cell = &port_of(HEADER->own, peer)->cells[message % DEPTH];
  const u64 distance = is_inline ? 0 : distance_for(peer, step, result, offset);
  // Once in 2^30 messages every line of each cell is written, so that no old flag can pass for a new one.
  const u32 words = (message / DEPTH) % ((1 << 30) / DEPTH) == 1 ? INLINE_BYTES / 4 : is_inline ? (bytes + 3) / 4 : 0;
  EACH(item, HEAD_LINES + words) {
    if (item >= HEAD_LINES) {
      const u32 word = item - HEAD_LINES, has_data = is_inline && 4 * word < bytes;
      store_word(&cell->payload[word], line(message + 1, has_data ? load_bytes(result + 4 * word, bytes - 4 * word) : 0));
      continue;
    }
    if (!is_inline) fence(HEADER->everywhere);  // With the barrier before it, it covers the whole block's writes.
    const u32 data = item < CHECKED_LINES ? channel.head[item]
                     : item < SCALAR_LINE ? (u32)(distance >> 32 * (item - ADDRESS_LINE))
                                          : (u32)(channel.scalar >> 32 * (item - SCALAR_LINE));
    store_word(&cell->head[item], line(message + 1, data));
  }
}

// Returns whether the block may go on.
INLINE int run_step(const Call* call, const Step* step, u64 offset, u32 bytes) {
  prepare(call, step, offset, bytes);
  barrier();
  EACH(peer, HEADER->peers) if (step->sends >> peer & 1) await_release(peer, DEPTH - 1);
  ROLLED for (u32 source = 0; source < step->sources; source++) {
    if (is_peer(sources_of(step)[source])) receive(source, (u32)sources_of(step)[source] - 1, bytes);
  }
  if (!end_wait()) return 0;

  move_slice(call->type, step->folds ? call->op : COPY);
  barrier();
  const int is_inline = bytes <= INLINE_BYTES;
  const u8* const result = is_inline && step->folds ? (const u8*)unpacked[HEADER->own]
                           : step->folds || (!is_inline && is_peer(sources_of(step)[0])) ? move.destinations[0]
                                                                                         : move.sources[0];
  ROLLED for (u32 peers = step->sends; peers; peers &= peers - 1) {
    send(__builtin_ctz(peers), step, result, offset, bytes);
  }
  EACH(source, step->sources) {
    const u32 peer = (u32)sources_of(step)[source] - 1;
    if (!is_peer(sources_of(step)[source])) continue;
    // Every load of the payload has returned: what it fed was stored before the barrier.
    const u32 received = ++channel.counters[RECEIVED + peer];
    store_word(&port_of(HEADER->own, peer)->released, line(received, received));
  }
  barrier();
  // Thread 0 is the only one to read these before the next barrier.
  ROLLED for (u32 peers = thread_index() == 0 ? step->sends : 0; peers; peers &= peers - 1) {
    channel.counters[SENT + __builtin_ctz(peers)]++;
  }
  return 1;
}
