// The arithmetic of a reduction, with the same bits as the CPU kernels give.
//
// `type` and `op` are constants wherever these are inlined, so each use keeps one branch.

// An accumulator. Only the average of 64-bit integers needs `high`: it sums their halves apart.
typedef struct {
  u64 low;
  i64 high;
} Number;

INLINE int width_of(int type) { return type <= U64 ? 1 << type / 2 : type == F64 ? 8 : type == F32 ? 4 : 2; }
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
    if (op == SUM || op == AVG) return bits_of(value_of(a) + value_of(b)); \
    if (op == PROD) return bits_of(value_of(a) * value_of(b));             \
    if (value_of(a) == value_of(b)) return op == MIN ? a | b : a & b;      \
    const int a_wins = op == MIN ? value_of(a) < value_of(b) : value_of(a) > value_of(b); \
    return a_wins || value_of(a) != value_of(a) ? a : b;                   \
  }
COMBINE_FLOATS(combine_floats, u32, as_float, float_bits)
COMBINE_FLOATS(combine_doubles, u64, as_double, double_bits)

INLINE Number combine(Number a, Number b, int type, int op) {
  const int a_is_less = is_signed(type) ? (i64)a.low < (i64)b.low : a.low < b.low;
  if (type == F64) a.low = combine_doubles(a.low, b.low, op);
  else if (type > U64) a.low = combine_floats((u32)a.low, (u32)b.low, op);
  else if (op == PROD) a.low *= b.low;
  else if (op == MIN || op == MAX) a.low = a_is_less == (op == MIN) ? a.low : b.low;
  else a.low += b.low, a.high += b.high;
  return a;
}

// (high * 2^32 + low) / divisor, toward zero.
OUTLINE u64 divide(i64 high, u64 low, u32 divisor) {
  high += (i64)(low >> 32);
  low = (u32)low;
  const int is_negative = high < 0;
  if (is_negative) high = -high - (low != 0), low = (u32)-low;
  const u64 quotient = ((u64)high / divisor << 32) + (((u64)high % divisor << 32) + low) / divisor;
  return is_negative ? -quotient : quotient;
}

// The element's bits, with anything above them.
INLINE u64 finish(Number number, u32 ranks, int type, int op) {
  if (type <= U64) {
    if (op != AVG) return number.low;
    if (width_of(type) <= 2) return (u64)((int)number.low / (int)ranks);
    return width_of(type) == 4 ? (u64)((i64)number.low / (i64)ranks) : divide(number.high, number.low, ranks);
  }
  if (type == F64) {
    const double value = op == AVG ? as_double(number.low) / ranks : as_double(number.low);
    return value != value ? 0x7ff8000000000000 : double_bits(value);
  }
  const float value = op == AVG ? as_float((u32)number.low) / (float)ranks : as_float((u32)number.low);
  const u32 bits = value != value ? 0x7fc00000 : float_bits(value);
  if (type == F16) return value != value ? 0x7e00 : float_to_half(value);
  return type == BF16 ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : bits;
}
