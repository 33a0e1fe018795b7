// A block copies or folds one slice, reading each source once and writing every destination in the same pass.

typedef u32 __attribute__((may_alias)) Word;

typedef struct {
  const u8* sources[MAX_PEERS];
  u8* destinations[MAX_PEERS + 1];
  u32 source_count, destination_count, bytes;
  Divisor divisor;
  // In a pre-multiplied sum, one for each source.
  u64 scalars[MAX_PEERS];
} Move;

SHARED Move move;

enum { COPY = -1, STRIDE = THREADS * sizeof(Pack), MOST_PACKS = 4, MOST_NUMBERS = 32 };

// A loop that is unrolled before `count` is known, so that the arrays that it indexes stay in registers.
#define FIRST(index, count, most) UNROLL for (int index = 0; index < (most); index++) if (index < (count))

INLINE int is_in_words(const u8* at, int left) { return ((u64)at | (left < 16 ? left : 0)) % 4 == 0; }

// Up to four bytes at any address, with anything above them. `left` may be more.
INLINE u32 load_bytes(const u8* from, int left) {
  if (is_in_words(from, left < 4 ? left : 0)) return *(const Word*)from;
  u32 word = 0;
  UNROLL for (int i = 0; i < 4; i++) word |= (u32)from[i < left ? i : 0] << 8 * i;
  return word;
}

// Each branch starts all its loads before it waits for any.
OUTLINE Pack load_ragged(const u8* from, int left) {
  if (left >= 16 && (u64)from % 16 == 0) return *(const Pack*)from;
  Pack pack = {0};
  if (is_in_words(from, left)) {
    UNROLL for (int i = 0; i < 4; i++) pack[i] = ((const Word*)from)[4 * i < left ? i : 0];
  } else {
    UNROLL for (int i = 0; i < 16; i++) pack[i / 4] |= (u32)from[i < left ? i : 0] << i % 4 * 8;
  }
  return pack;
}

OUTLINE void store_ragged(u8* to, int left, Pack pack) {
  if (left >= 16 && (u64)to % 16 == 0) {
    *(Pack*)to = pack;
  } else if (is_in_words(to, left)) {
    UNROLL for (int i = 0; i < 4; i++) if (4 * i < left) ((Word*)to)[i] = pack[i];
  } else {
    UNROLL for (int i = 0; i < 16; i++) if (i < left) to[i] = (u8)(pack[i / 4] >> i % 4 * 8);
  }
}

INLINE u64 element_of(Pack pack, int lane, int width) {
  if (width == 8) return (u64)pack[2 * lane + 1] << 32 | pack[2 * lane];
  return pack[lane * width / 4] >> lane * width % 4 * 8 & ~0u >> (32 - 8 * width);
}

// Lanes must be set in rising order.
INLINE Pack with_element(Pack pack, int lane, int width, u64 bits) {
  const int word = lane * width / 4, shift = lane * width % 4 * 8;
  if (width == 8) pack[word] = (u32)bits, pack[word + 1] = (u32)(bits >> 32);
  else pack[word] = (shift ? pack[word] : 0) | ((u32)bits & ~0u >> (32 - 8 * width)) << shift;
  return pack;
}

INLINE void load_packs(Pack* packs, const u8* source, u32 at, int count, int is_wide) {
  FIRST(i, count, MOST_PACKS) {
    packs[i] = is_wide ? load_passing(source + at + i * STRIDE) : load_ragged(source + at, move.bytes - at);
  }
}

INLINE Number term_of(const Pack* packs, int index, u32 source, int type, int op) {
  const int width = width_of(type), lanes = 16 / width;
  const Number number = widen(element_of(packs[index / lanes], index % lanes, width), type, op);
  return op == PREMUL ? combine(number, widen(move.scalars[source], type, op), type, PROD) : number;
}

// Folds the other sources into the first one's `packs`.
INLINE void fold_packs(Pack* packs, u32 at, int count, int is_wide, int type, int op) {
  const int width = width_of(type), lanes = 16 / width;
  Number numbers[MOST_NUMBERS];
  FIRST(i, count * lanes, MOST_NUMBERS) numbers[i] = term_of(packs, i, 0, type, op);
  ROLLED for (u32 source = 1; source < move.source_count; source++) {
    load_packs(packs, move.sources[source], at, count, is_wide);
    FIRST(i, count * lanes, MOST_NUMBERS) numbers[i] = combine(numbers[i], term_of(packs, i, source, type, op), type, op);
  }
  FIRST(i, count * lanes, MOST_NUMBERS) {
    packs[i / lanes] = with_element(packs[i / lanes], i % lanes, width, finish(numbers[i], move.divisor, type, op));
  }
}

// One thread's `count` packs from `at` on. All are loaded before any is used, to keep the memory busy.
INLINE void move_packs(u32 at, int count, int is_wide, int type, int op) {
  Pack packs[MOST_PACKS];
  load_packs(packs, move.sources[0], at, count, is_wide);
  if (op != COPY) fold_packs(packs, at, count, is_wide, type, op);
  ROLLED for (u32 destination = 0; destination < move.destination_count; destination++) {
    u8* const to = move.destinations[destination] + at;
    FIRST(i, count, MOST_PACKS) {
      // A fold's result may be read by peers next.
      if (!is_wide) store_ragged(to, move.bytes - at, packs[i]);
      else if (op == COPY) store_passing(to + i * STRIDE, packs[i]);
      else *(Pack*)(to + i * STRIDE) = packs[i];
    }
  }
}

INLINE void move_as(int is_aligned, int type, int op) {
  // As many packs as leave the accumulators in registers.
  const int count = op == COPY || width_of(type) > 1 ? MOST_PACKS : type > F64 ? 1 : MOST_PACKS / 2;
  u32 at = thread_index() * sizeof(Pack);
  // Converting 8-bit floats is so much code that only their usual operations get it twice.
  if (is_aligned && (type <= F64 || op == SUM || op == AVG)) {
    ROLLED for (; at + (count - 1) * STRIDE + sizeof(Pack) <= move.bytes; at += count * STRIDE) {
      move_packs(at, count, 1, type, op);
    }
  }
  ROLLED for (; at < move.bytes; at += STRIDE) move_packs(at, 1, 0, type, op);
}

// These give the same bits as for the unsigned type, which does them.
INLINE int ignores_sign(int type, int op) { return type <= U64 && op != MIN && op != MAX && op != AVG; }

#define MOVE_TYPE(type)                                                                      \
  OUTLINE void move_##type(int is_aligned, int op) {                                         \
    if (op == MIN) move_as(is_aligned, type, MIN);                                           \
    else if (op == MAX) move_as(is_aligned, type, MAX);                                      \
    else if (op == AVG && (type <= U64 || move.divisor.exact_reciprocal != 0)) move_as(is_aligned, type, AVG); \
    else if (type <= U64 && is_signed(type)) return;                                         \
    else if (op == SUM) move_as(is_aligned, type, SUM);                                      \
    else if (op == PROD) move_as(is_aligned, type, PROD);                                    \
    else if (type > U64 && op == AVG) move_as(is_aligned, type, DIVIDE);                     \
    else move_as(is_aligned, type, PREMUL);                                                  \
  }
#define TYPES(X) X(I8) X(U8) X(I16) X(U16) X(I32) X(U32) X(I64) X(U64) X(F16) X(BF16) X(F32) X(F64) X(E4M3) X(E5M2)
#define MOVE_CASE(type) case type: move_##type(is_aligned, op); break;
TYPES(MOVE_TYPE)

// Carries out `move`.
INLINE void move_slice(int type, int op) {
  if (move.destination_count == 0 || thread_index() * sizeof(Pack) >= move.bytes) return;
  u64 addresses = 0;
  ROLLED for (u32 i = 0; i < move.source_count; i++) addresses |= (u64)move.sources[i];
  ROLLED for (u32 i = 0; i < move.destination_count; i++) addresses |= (u64)move.destinations[i];
  const int is_aligned = addresses % sizeof(Pack) == 0;
  if (op == COPY) move_as(is_aligned, U8, COPY);
  else switch (type | ignores_sign(type, op)) { TYPES(MOVE_CASE) }
}
