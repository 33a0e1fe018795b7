// What the host and the kernel share. `../layout.rs` has the same declarations, and their meaning.

enum { MAX_PEERS = 8, MAX_BLOCKS = 256, PROGRAM_WORDS = 500, DEPTH = 4, INLINE_BYTES = 4096 };
enum { I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, E4M3, E5M2 };
enum { SUM, PROD, MIN, MAX, AVG, PREMUL, PREMUL_AT };
enum { STOPPED = 1, PEER_GONE, PEER_FAILED, MISMATCH, OVERLAP };

typedef struct {
  u64 mailboxes[MAX_PEERS];
  u64 status;
  u32 ports_offset, slots_offset, slot_bytes;
  u16 words;
  u8 own, peers, strands, everywhere, borrowers, padding[5];
} Header;

typedef struct {
  u16 first_block, blocks, first_channel, first_word, calls;
  u8 is_collective, sends, receives, padding[3];
} Strand;

typedef struct {
  u64 kind, slices, scalar;
  u32 slice_bytes;
  u8 blocks, steps, type, op;
} Call;

typedef struct {
  u64 bytes, count, target;
  u8 sources, folds, sends, lends, padding[4];
} Step;

typedef struct {
  u64 words[PROGRAM_WORDS];
} Program;

typedef struct {
  u64 stop, gone, cause, peer, call, own[2], theirs[2], waiting[MAX_BLOCKS];
} Status;

// A line is 32 bits of data under a 32-bit flag. A message's head is its signature, its call's number, the address
// of its payload as its sender sees it, and its sender's scalar.
enum { SIGNATURE_LINES = 4, CHECKED_LINES = 5, ADDRESS_LINE = 5, SCALAR_LINE = 7, HEAD_LINES = 9 };

typedef struct {
  u64 head[16], payload[INLINE_BYTES / 4];
} Cell;

// What one peer writes on one channel of a mailbox.
typedef struct {
  Cell cells[DEPTH];
  u64 released, notice[SIGNATURE_LINES], padding[11];
} Port;

// A channel counts the messages to each peer, those from each peer, and its collective calls.
enum { SENT = 0, RECEIVED = MAX_PEERS, CALLS = 2 * MAX_PEERS, COUNTERS };

typedef struct {
  u64 failed_peer, has_reported, padding[14], counters[MAX_BLOCKS][32];
} Mailbox;
