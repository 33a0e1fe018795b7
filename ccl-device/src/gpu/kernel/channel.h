// A block's end of one channel: where its peers' messages lie, and how it waits for them.
//
// A block polls only its own mailbox, and writes only to its peers'.

SHARED Program program;
#define HEADER ((const Header*)program.words)
#define STATUS ((Status*)HEADER->status)

typedef struct {
  u32 index, is_collective;
  u32 counters[COUNTERS];
  // How many messages each peer is known to have released. It spares a send a look at the mailbox.
  u32 released[MAX_PEERS];
  u32 has_borrowed;
  // The current call's entry among the stamps.
  u32 stamp;
  // The current call's, for a pre-multiplied sum.
  u64 scalar;
  // The checked lines of the current step's messages.
  u32 head[CHECKED_LINES];
  // Why the block gives up, or 0. Any thread may set it, and the block acts on it after a barrier.
  volatile u32 failure;
  // How often the current wait has asked the host.
  volatile u32 checks;
} Channel;

SHARED Channel channel;

// A poll takes a fraction of a microsecond, and asking the host several whole ones.
enum { POLLS_BETWEEN_CHECKS = 1024 };

// Added to a mismatch that was found in a notice, and not in a message.
enum { IN_NOTICE = 0x100 };

INLINE Mailbox* mailbox_of(u32 peer) { return (Mailbox*)HEADER->mailboxes[peer]; }

INLINE Port* port_at(u32 index, u32 from, u32 to) {
  return (Port*)(HEADER->mailboxes[to] + HEADER->ports_offset) + index * HEADER->peers + from;
}

INLINE Port* port_of(u32 from, u32 to) { return port_at(channel.index, from, to); }

INLINE u8* slot_of(u32 from, u32 to, u32 message) {
  const u64 index = (channel.index * HEADER->peers + from) * DEPTH + message % DEPTH;
  return (u8*)(HEADER->mailboxes[to] + HEADER->slots_offset + index * HEADER->slot_bytes);
}

INLINE u64 line(u32 flag, u32 data) { return (u64)flag << 32 | data; }

INLINE void give_up(u32 cause, u32 peer) {
  if (!channel.failure) channel.failure = cause << 8 | peer;
}

INLINE void notice_failed_peer(void) {
  const u64 failed = load_word(&mailbox_of(HEADER->own)->failed_peer);
  if (failed) give_up(PEER_FAILED, (u32)failed - 1);
}

// Ranks that made different calls may all wait and never get a message to compare. So waiting blocks post
// their signatures to each other, under the call's number.
INLINE void compare_notices(void) {
  const u32 call = channel.counters[CALLS];
  ROLLED for (u32 peer = 0; peer < HEADER->peers; peer++) {
    const u64* const theirs = port_of(peer, HEADER->own)->notice;
    u32 current = 0, differs = 0;
    // The first two lines hold the count, which in an uneven collective is each pair's own.
    ROLLED for (u32 i = 0; i < SIGNATURE_LINES; i++) {
      store_word(&port_of(HEADER->own, peer)->notice[i], line(call, channel.head[i]));
      const u64 seen = load_word(&theirs[i]);
      current += seen >> 32 == call;
      differs |= i >= 2 && (u32)seen != channel.head[i];
    }
    if (current == SIGNATURE_LINES && differs) give_up(MISMATCH | IN_NOTICE, peer);
  }
}

// Looks for reasons to stop waiting, and tells the host who is awaited. Returns whether that peer has gone.
OUTLINE int check_wait(u32 peer, u32 awaited) {
  store_word(&STATUS->waiting[block_index()], line(awaited, peer + 1));
  if (load_word(&STATUS->stop)) give_up(STOPPED, peer);
  notice_failed_peer();
  if (channel.is_collective) compare_notices();
  const int has_gone = load_word(&STATUS->gone) >> peer & 1;
  fence(1);
  return has_gone;
}

// Waits until the flag of a line that `peer` writes has reached `flag`, and returns the line's data.
// If the block gives up instead, the data means nothing.
INLINE u32 await_line(const u64* at, u32 flag, u32 peer) {
  int has_gone = 0;
  for (u32 polls = 1, checks_seen = 0;; polls++) {
    const u64 seen = load_word(at);
    if ((int)((u32)(seen >> 32) - flag) >= 0) return (u32)seen;
    // The peer had gone before this poll, so the line will never come.
    if (has_gone) give_up(PEER_GONE, peer);
    if (channel.failure) return 0;
    if (polls % POLLS_BETWEEN_CHECKS == 0) {
      // A thread asks only if no other has since it last looked.
      if (channel.checks == checks_seen) channel.checks = checks_seen + 1, has_gone = check_wait(peer, flag);
      checks_seen = channel.checks;
    }
    relax();
  }
}

// Waits until at most `most` of the messages to `peer` are unreleased.
INLINE void await_release(u32 peer, u32 most) {
  const u32 needed = channel.counters[SENT + peer] - most;
  if ((int)(channel.released[peer] - needed) >= 0) return;
  channel.released[peer] = await_line(&port_of(peer, HEADER->own)->released, needed, peer);
}

// Ends a wait of the whole block. Returns whether the block may go on.
INLINE int end_wait(void) {
  barrier();
  if (thread_index() == 0 && channel.checks) {
    channel.checks = 0;
    store_word(&STATUS->waiting[block_index()], 0);
  }
  return !channel.failure;
}

// Tells the host why, and stops all blocks of all peers. One thread calls it.
OUTLINE void report_failure(void) {
  const u32 cause = channel.failure >> 8 & ~IN_NOTICE, culprit = channel.failure & 0xff;
  const Port* const port = port_of(culprit, HEADER->own);
  const u64* const signature =
      channel.failure >> 8 & IN_NOTICE ? port->notice : port->cells[channel.counters[RECEIVED + culprit] % DEPTH].head;
  if (swap_word(&mailbox_of(HEADER->own)->has_reported, 1)) return;
  store_word(&STATUS->peer, culprit);
  // Only the first channel takes part in every collective call.
  store_word(&STATUS->call, channel.index == 0 ? channel.counters[CALLS] : 0);
  ROLLED for (u32 i = 0; i < 2; i++) {
    const u64* const theirs = signature + 2 * i;
    store_word(&STATUS->own[i], line(channel.head[2 * i + 1], channel.head[2 * i]));
    if (cause == MISMATCH) store_word(&STATUS->theirs[i], line((u32)load_word(theirs + 1), (u32)load_word(theirs)));
  }
  fence(1);
  store_word(&STATUS->cause, cause);
  ROLLED for (u32 peer = 0; peer < HEADER->peers && cause != PEER_FAILED; peer++) {
    store_word(&mailbox_of(peer)->failed_peer, HEADER->own + 1);
  }
  fence(1);
}
