// A CPU, where tests run the kernels. A block is one thread, and whoever includes this defines `block_index` first.

#include <sched.h>
#include <time.h>

#define THREADS 1
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define SHARED static _Thread_local
#define KERNEL
#define ARGUMENT(Type) const Type
#define UNROLL
#define ROLLED

INLINE u32 thread_index(void) { return 0; }
INLINE void barrier(void) {}
INLINE void relax(void) { sched_yield(); }
INLINE u64 load_word(const u64* from) { return __atomic_load_n(from, __ATOMIC_RELAXED); }
INLINE void store_word(u64* to, u64 word) { __atomic_store_n(to, word, __ATOMIC_RELEASE); }
INLINE u64 swap_word(u64* at, u64 word) { return __atomic_exchange_n(at, word, __ATOMIC_ACQ_REL); }
INLINE u64 add_word(u64* at, u64 word) { return __atomic_fetch_add(at, word, __ATOMIC_ACQ_REL); }
INLINE Pack load_passing(const u8* from) { return *(const Pack*)from; }
INLINE void store_passing(u8* to, Pack it) { *(Pack*)to = it; }
INLINE u32 high_product(u32 a, u32 b) { return (u64)a * b >> 32; }
INLINE u64 long_high_product(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
INLINE void fence(int everywhere __attribute__((unused))) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

// As on a GPU, it is not the clock that traces use.
INLINE u64 nanoseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

typedef union {
  u16 bits;
  _Float16 value;
} Half;
INLINE float half_to_float(u16 bits) { return (Half){.bits = bits}.value; }
INLINE u16 float_to_half(float value) { return (Half){.value = (_Float16)value}.bits; }
