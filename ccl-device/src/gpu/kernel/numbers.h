// The arithmetic of a reduction, with the same bits as the CPU kernels give.
//
// `type` and `op` are constants wherever these are inlined, so each use keeps one branch.

// An accumulator. Only the average of 64-bit integers needs `high`: it sums their halves apart.
typedef struct {
  u64 low;
  i64 high;
} Number;

INLINE int width_of(int type) { return type <= U64 ? 1 << type / 2 : type > F64 ? 1 : type == F64 ? 8 : type == F32 ? 4 : 2; }
INLINE int is_signed(int type) { return type % 2 == 0; }

#define BIT_CAST(name, From, To)                  \
  INLINE To name(From from) {                     \
    To to;                                        \
    __builtin_memcpy(&to, &from, sizeof to);      \
    return to;                                    \
  }
BIT_CAST(as_float, u32, float)
BIT_CAST(as_double, u64, double)
BIT_CAST(float_bits, float, u32)
BIT_CAST(double_bits, double, u64)

// `bits` holds one element, and zeros above it.
INLINE Number widen(u64 bits, int type, int op) {
  const int unused = 64 - 8 * width_of(type);
  Number number = {bits, 0};
  if (type == F16) number.low = float_bits(half_to_float((u16)bits));
  if (type == BF16) number.low = (u32)bits << 16;
  if (type == E5M2) number.low = float_bits(half_to_float((u16)(bits << 8)));
  // Moved into the fields of an f16, it has a bias that is 8 too high.
  if (type == E4M3) {
    const u16 half = (bits & 0x7f) == 0x7f ? 0x7e00 : (u16)((signed char)bits * 128) & 0xbfff;
    number.low = float_bits(half_to_float(half) * 256);
  }
  if (type <= U64 && is_signed(type)) number.low = (u64)((i64)(bits << unused) >> unused);
  if (op == AVG && (type == I64 || type == U64)) {
    number.high = type == I64 ? (i64)bits >> 32 : (i64)(bits >> 32);
    number.low = (u32)bits;
  }
  return number;
}

// NaN wins. Equal numbers differ at most in the sign of a zero, so their bits decide.
#define COMBINE_FLOATS(name, Bits, value_of, bits_of)                      \
  INLINE Bits name(Bits a, Bits b, int op) {                               \
    if (op == SUM || op >= AVG) return bits_of(value_of(a) + value_of(b)); \
    if (op == PROD) return bits_of(value_of(a) * value_of(b));             \
    if (value_of(a) == value_of(b)) return op == MIN ? a | b : a & b;      \
    const int a_wins = op == MIN ? value_of(a) < value_of(b) : value_of(a) > value_of(b); \
    return a_wins || value_of(a) != value_of(a) ? a : b;                   \
  }
COMBINE_FLOATS(combine_floats, u32, as_float, float_bits)
COMBINE_FLOATS(combine_doubles, u64, as_double, double_bits)

INLINE Number combine(Number a, Number b, int type, int op) {
  const int a_is_less = width_of(type) < 4 || type == I32 ? (int)a.low < (int)b.low
                        : type == U32                     ? (u32)a.low < (u32)b.low
                        : type == I64                     ? (i64)a.low < (i64)b.low
                                                          : a.low < b.low;
  if (type == F64) a.low = combine_doubles(a.low, b.low, op);
  else if (type > U64) a.low = combine_floats((u32)a.low, (u32)b.low, op);
  else if (op == PROD) a.low *= b.low;
  else if (op == MIN || op == MAX) a.low = a_is_less == (op == MIN) ? a.low : b.low;
  else a.low += b.low, a.high += b.high;
  // Saying what need not be kept saves registers.
  if (width_of(type) < 4 || (width_of(type) == 4 && op != AVG)) a.low = (u32)a.low;
  return a;
}

// What an average is divided by. A GPU has no integer division, so it multiplies by just over the reciprocal, which
// errs by less than 1 / MAX_PEERS for any sum of so many elements.
typedef struct {
  u64 reciprocal;
  u32 ranks, short_reciprocal;
  // For a power of two, by which floats are divided sooner in that way too. Otherwise 0.
  float exact_reciprocal;
} Divisor;

INLINE Divisor divisor_of(u32 ranks) {
  const u32 short_reciprocal = (1 << 24) / ranks, rest = (1 << 24) % ranks;
  const float exact = rest ? 0 : (float)short_reciprocal / (1 << 24);
  return (Divisor){((u64)short_reciprocal << 16) + (rest << 16) / ranks + 1, ranks, short_reciprocal + 1, exact};
}

// For a magnitude of at most 2^35.
INLINE u64 quotient(u64 magnitude, Divisor by) { return long_high_product(magnitude << 24, by.reciprocal); }

// Toward zero.
INLINE u64 integer_average(Number sum, Divisor by, int type) {
  if (width_of(type) <= 2) {
    const int is_negative = is_signed(type) && (int)sum.low < 0;
    const u32 magnitude = high_product((is_negative ? -(u32)sum.low : (u32)sum.low) << 8, by.short_reciprocal);
    return is_negative ? -magnitude : magnitude;
  }
  if (width_of(type) == 4) {
    return is_signed(type) && (i64)sum.low < 0 ? -quotient(-sum.low, by) : quotient(sum.low, by);
  }
  i64 high = sum.high + (i64)(sum.low >> 32);
  u32 low = (u32)sum.low;
  const int is_negative = high < 0;
  if (is_negative) high = -high - (low != 0), low = -low;
  const u64 upper = quotient(high, by);
  const u64 magnitude = (upper << 32) + quotient((high - upper * by.ranks) << 32 | low, by);
  return is_negative ? -magnitude : magnitude;
}

// To nearest-even, and to at most `largest`. `value` is no NaN.
INLINE u32 round_to_byte(float value, int mantissa, int bias, u32 largest) {
  const u32 bits = float_bits(value), size = bits & 0x7fffffff, dropped = 23 - mantissa;
  // In a sum with this, the last bit is worth the least subnormal.
  const u32 anchor = (127 + 1 - bias + dropped) << 23;
  const u32 normal = (size - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  const u32 rounded = size < (u32)(128 - bias) << 23 ? float_bits(as_float(size) + as_float(anchor)) - anchor : normal;
  return (rounded < largest ? rounded : largest) | bits >> 31 << 7;
}

// The element's bits, with anything above them. DIVIDE is an average whose divisor has no exact reciprocal.
enum { DIVIDE = PREMUL_AT + 1 };
INLINE u64 finish(Number number, Divisor by, int type, int op) {
  if (type <= U64) return op == AVG ? integer_average(number, by, type) : number.low;
  if (type == F64) {
    const double sum = as_double(number.low);
    const double value = op == AVG ? sum * by.exact_reciprocal : op == DIVIDE ? sum / by.ranks : sum;
    return value != value ? 0x7ff8000000000000 : double_bits(value);
  }
  const float sum = as_float((u32)number.low);
  const float value = op == AVG ? sum * by.exact_reciprocal : op == DIVIDE ? sum / (float)by.ranks : sum;
  const u32 bits = value != value ? 0x7fc00000 : float_bits(value);
  if (type == F16) return value != value ? 0x7e00 : float_to_half(value);
  if (type == E4M3) return value != value ? 0x7f : round_to_byte(value, 3, 7, 0x7e);
  if (type == E5M2) return value != value ? 0x7e : round_to_byte(value, 2, 15, 0x7c);
  return type == BF16 ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : bits;
}
