// What the host and the kernel share. `../layout.rs` has the same declarations, and their meaning.

enum { MAX_PEERS = 8, MAX_BLOCKS = 256, PROGRAM_WORDS = 500, DEPTH = 4, INLINE_BYTES = 4096 };
enum { STAMPS = 16384, STAMP_LINES = 8, DESKS = 8, ORDERS = 64 };
enum { I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, E4M3, E5M2 };
enum { SUM, PROD, MIN, MAX, AVG, PREMUL, PREMUL_AT };
enum { STOPPED = 1, PEER_GONE, PEER_FAILED, MISMATCH, OVERLAP };

typedef struct {
  u64 mailboxes[MAX_PEERS];
  u64 status, stamps;
  u32 ports_offset, slots_offset, slot_bytes;
  u16 words;
  u8 own, peers, strands, everywhere, padding[6];
} Header;

typedef struct {
  u16 first_block, blocks, first_channel, first_word, calls;
  u8 is_collective, sends, receives, padding[3];
} Strand;

typedef struct {
  u64 kind, slices, scalar, label;
  u32 slice_bytes;
  u8 blocks, steps, type, op;
} Call;

typedef struct {
  u64 bytes, count, target;
  u8 sources, folds, sends, lends, windows, padding[3];
} Step;

typedef struct {
  u64 words[PROGRAM_WORDS];
} Program;

typedef struct {
  u64 stop, gone, cause, peer, call, own[2], theirs[2], waiting[MAX_BLOCKS];
} Status;

// A line is 32 bits of data under a 32-bit flag. A message's head is its signature, its call's number, how far its
// payload lies from its receiver's mailbox, and its sender's scalar.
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
  u64 failed_peer, has_reported, stamped, padding[13], counters[MAX_BLOCKS][32];
} Mailbox;

// Set in a counter in device memory while a block has it.
#define TAKEN ((u64)1 << 32)

typedef struct {
  u64 hatch, counters;
  u32 serial, index;
  u16 words, is_last, padding[2];
} Envelope;

typedef struct {
  u64 to, from, bytes;
} Order;

typedef struct {
  u64 issued, before_done[15], done, after_done[15];
  Order orders[ORDERS];
} Desk;

typedef struct {
  u64 stop, after_stop[15], has_overlapped, posted, letter[PROGRAM_WORDS], padding[10];
  Desk desks[DESKS];
} Hatch;
