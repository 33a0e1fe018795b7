// The kernel for GPUs that reach each other's memory. It runs a program of calls, each a list of steps.
//
// A call's data is cut into slices, which are dealt out to the blocks. A block takes each of its slices through
// all steps in order, and talks only to the block with the same channel on each peer, so blocks never wait for
// each other. All that changes from launch to launch is counted in device memory, so a graph can replay it.

INLINE int uses_counter(const Strand* strand, u32 counter) {
  return (strand->sends << SENT | strand->receives << RECEIVED | strand->is_collective << CALLS) >> counter & 1;
}

INLINE u64 scalar_of(const Call* call) {
  if (call->op != PREMUL_AT) return call->scalar;
  u64 scalar = 0;
  ROLLED for (int i = 0; i < width_of(call->type); i++) scalar |= (u64)((const u8*)call->scalar)[i] << 8 * i;
  return scalar;
}

// Returns whether the block may go on.
INLINE int run_call(const Call* call, u32 first_slice) {
  const Step* const first_step = (const Step*)(call + 1);
  u32 lent = 0;
  if (thread_index() == 0) channel.counters[CALLS]++, channel.scalar = scalar_of(call);
  barrier();
  ROLLED for (u64 slice = first_slice; slice < call->slices; slice += call->blocks) {
    const u64 offset = slice * call->slice_bytes;
    const Step* step = first_step;
    ROLLED for (u32 index = 0; index < call->steps; index++, step = step_after(step)) {
      // An empty step still sends its signature.
      if (slice > 0 && offset >= step->bytes) continue;
      const u32 bytes = step->bytes - offset < call->slice_bytes ? (u32)(step->bytes - offset) : call->slice_bytes;
      if (!run_step(call, step, offset, bytes)) return 0;
      if (bytes > INLINE_BYTES) lent |= step->lends;
    }
  }
  if (!lent) return 1;
  // The caller gets its buffers back only once the peers have read them.
  barrier();
  EACH(peer, HEADER->peers) if (lent >> peer & 1) await_release(peer, 0);
  const int may_go_on = end_wait();
  barrier();
  return may_go_on;
}

KERNEL void run_program(ARGUMENT(Program) launched) {
  EACH(word, ((const Header*)launched.words)->words) program.words[word] = launched.words[word];
  if (thread_index() == 0) channel.failure = channel.checks = channel.has_borrowed = 0;
  barrier();
  const Strand* strand = (const Strand*)(HEADER + 1);
  while (block_index() >= (u32)strand->first_block + strand->blocks) strand++;
  const u32 position = block_index() - strand->first_block, index = strand->first_channel + position;
  u64* const counters = mailbox_of(HEADER->own)->counters[index];

  // Each goes to a warp of its own, so that their loads overlap.
  EACH(counter, COUNTERS) {
    if (!uses_counter(strand, counter)) continue;
    const u64 count = swap_word(&counters[counter], TAKEN);
    channel.counters[counter] = (u32)count;
    if (count & TAKEN) give_up(OVERLAP, HEADER->own);
  }
  EACH_FROM(WARP, peer, HEADER->peers) {
    channel.released[peer] = (u32)load_word(&port_at(index, peer, HEADER->own)->released);
  }
  EACH_FROM(2 * WARP, once, 1) {
    channel.index = index, channel.is_collective = strand->is_collective;
    notice_failed_peer();
  }
  EACH_FROM(3 * WARP, once, 1) move.divisor = divisor_of(HEADER->peers);
  int may_go_on = end_wait();
  barrier();

  const Call* call = (const Call*)&program.words[strand->first_word];
  ROLLED for (u32 index = 0; index < strand->calls && may_go_on; index++) {
    // The first block has the most slices, so its times stand for the call's.
    const int is_stamped = call->label && position == 0 && thread_index() == 0;
    if (is_stamped) channel.stamp = stamp_start(call->label);
    if (position < call->blocks) may_go_on = run_call(call, position);
    if (is_stamped) stamp_end(channel.stamp, !may_go_on);
    const Step* step = (const Step*)(call + 1);
    ROLLED for (u32 skipped = 0; skipped < call->steps; skipped++) step = step_after(step);
    call = (const Call*)step;
  }

  barrier();
  EACH(counter, COUNTERS) if (uses_counter(strand, counter)) store_word(&counters[counter], channel.counters[counter]);
  if (thread_index() == 0) {
    // A lender that has failed may have changed what this block read from it.
    if (channel.has_borrowed) notice_failed_peer();
    if (channel.failure) report_failure();
  }
}
