// The kernel for calls that the host runs. It holds their place in the stream, hands the host a letter that
// describes them, and copies whatever the host orders until that lets it go.
//
// So the host needs no call to the driver, which a thread that waits for this kernel could block.

SHARED Order order;
// How many orders this block's desk has ever had done, or TAKEN.
SHARED u64 orders_done;

// Returns false if the kernel must stop instead.
INLINE int await_order(Hatch* hatch, Desk* desk) {
  for (u32 polls = 0; (u32)load_word(&desk->issued) == orders_done; polls++) {
    if (polls % 16 == 0 && load_word(&hatch->stop)) return 0;
    relax();
  }
  fence(1);
  const Order* const next = &desk->orders[orders_done % ORDERS];
  order.to = load_word(&next->to), order.from = load_word(&next->from), order.bytes = load_word(&next->bytes);
  return 1;
}

KERNEL void run_relay(ARGUMENT(Program) launched) {
  const Envelope* const envelope = (const Envelope*)launched.words;
  Hatch* const hatch = (Hatch*)envelope->hatch;
  Desk* const desk = &hatch->desks[block_index()];
  u64* const counter = (u64*)envelope->counters + block_index();
  if (thread_index() == 0) orders_done = swap_word(counter, TAKEN);
  barrier();
  if (orders_done & TAKEN) {
    if (thread_index() == 0) store_word(&hatch->has_overlapped, 1);
    return;
  }
  if (block_index() == 0) {
    EACH(word, envelope->words) store_word(&hatch->letter[word], launched.words[word]);
    barrier();
    if (thread_index() == 0) fence(1), store_word(&hatch->posted, line(1, (u32)orders_done));
  }

  for (int is_last = 0; !is_last;) {
    if (thread_index() == 0) {
      if (!await_order(hatch, desk)) order.bytes = 0;
      move.sources[0] = (const u8*)order.from, move.destinations[0] = (u8*)order.to;
      move.source_count = move.destination_count = 1, move.bytes = (u32)order.bytes;
    }
    barrier();
    is_last = move.bytes == 0;
    move_slice(U8, COPY);
    barrier();
    if (thread_index() == 0) {
      orders_done = (u32)(orders_done + 1);
      if (!is_last) fence(1);
      store_word(&desk->done, orders_done);
    }
  }
  // After a stop the count is wrong, and is left taken, so that later launches end at once.
  if (thread_index() == 0 && !load_word(&hatch->stop)) store_word(counter, orders_done);
}
