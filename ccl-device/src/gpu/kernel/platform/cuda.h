// NVIDIA's GPUs.

#define THREADS 512
#define INLINE static inline __attribute__((device, always_inline))
#define OUTLINE static __attribute__((device, noinline))
#define SHARED static __attribute__((shared))
// Two blocks must fit on a multiprocessor: all blocks of a launch have to run at once.
#define KERNEL extern "C" __attribute__((global, launch_bounds(THREADS, 2)))
#define ARGUMENT(Type) const Type
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("nounroll")

INLINE u32 thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
INLINE u32 block_index() { return __nvvm_read_ptx_sreg_ctaid_x(); }
INLINE void barrier() { __nvvm_barrier_sync(0); }
INLINE void relax() {}

// An aligned 64-bit word is written and read whole, over NVLink and PCIe too. Flags beside data rely on that
// and on nothing else.
INLINE u64 load_word(const u64* from) {
  u64 word;
  asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}
INLINE void store_word(u64* to, u64 word) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" : : "l"(to), "l"(word) : "memory");
}
INLINE u64 swap_word(u64* at, u64 word) { return __nvvm_atom_xchg_gen_l((long*)at, word); }
INLINE u64 add_word(u64* at, u64 word) { return __nvvm_atom_add_gen_l((long*)at, word); }

INLINE u64 nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// These tell the cache to drop the line first, since nothing will want it again.
INLINE Pack load_passing(const u8* from) {
  u32 a, b, c, d;
  asm volatile("ld.cs.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(from));
  return (Pack){a, b, c, d};
}
INLINE void store_passing(u8* to, Pack it) {
  asm volatile("st.cs.v4.u32 [%0], {%1, %2, %3, %4};" : : "l"(to), "r"(it[0]), "r"(it[1]), "r"(it[2]), "r"(it[3]));
}

INLINE u32 high_product(u32 a, u32 b) { return __nvvm_mulhi_ui(a, b); }
INLINE u64 long_high_product(u64 a, u64 b) { return __nvvm_mulhi_ull(a, b); }

// Orders this block's accesses for every processor, or more cheaply for this GPU alone.
INLINE void fence(int everywhere) {
  if (everywhere) asm volatile("fence.acq_rel.sys;" : : : "memory");
  else asm volatile("fence.acq_rel.gpu;" : : : "memory");
}

INLINE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
INLINE u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
