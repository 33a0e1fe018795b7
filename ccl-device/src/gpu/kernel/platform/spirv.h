// GPUs that take OpenCL's flavour of SPIR-V, as Intel's do through Level Zero.
//
// It is compiled as HIP, where pointers are generic and a block's memory can be declared outside a kernel.

#define THREADS 512
#define INLINE static inline __attribute__((device, always_inline))
#define OUTLINE static __attribute__((device, noinline))
#define SHARED static __attribute__((shared))
#define KERNEL extern "C" __attribute__((global))
// Intel GPUs take only 2 KiB of arguments, so a kernel gets the address of its one.
#define ARGUMENT(Type) const Type&
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("nounroll")

// The translator turns a call to each of these into the instruction or variable of that name.
#define BUILT_IN __attribute__((device))
BUILT_IN __attribute__((const)) u64 __spirv_BuiltInLocalInvocationId(int dimension);
BUILT_IN __attribute__((const)) u64 __spirv_BuiltInWorkgroupId(int dimension);
BUILT_IN void __spirv_ControlBarrier(int among, int scope, int semantics);
BUILT_IN void __spirv_MemoryBarrier(int scope, int semantics);
typedef u64 __attribute__((address_space(1))) GlobalWord;
BUILT_IN u64 __spirv_AtomicLoad(const GlobalWord* from, int scope, int semantics);
BUILT_IN void __spirv_AtomicStore(GlobalWord* to, int scope, int semantics, u64 word);
BUILT_IN u64 __spirv_AtomicExchange(GlobalWord* at, int scope, int semantics, u64 word);
BUILT_IN u64 __spirv_AtomicIAdd(GlobalWord* at, int scope, int semantics, u64 word);
BUILT_IN __attribute__((const)) u32 __spirv_ocl_u_mul_hi(u32 a, u32 b);
BUILT_IN __attribute__((const)) u64 __spirv_ocl_u_mul_hi(u64 a, u64 b);

// SPIR-V's numbers for scopes, and for the semantics of an access.
enum { CROSS_DEVICE, DEVICE, WORKGROUP };
enum { RELAXED = 0, ACQUIRE_RELEASE = 0x8, WORKGROUP_MEMORY = 0x100, GLOBAL_MEMORY = 0x200 };

INLINE u32 thread_index() { return __spirv_BuiltInLocalInvocationId(0); }
INLINE u32 block_index() { return __spirv_BuiltInWorkgroupId(0); }
INLINE void barrier() {
  __spirv_ControlBarrier(WORKGROUP, WORKGROUP, ACQUIRE_RELEASE | WORKGROUP_MEMORY | GLOBAL_MEMORY);
}
INLINE void relax() {}

// These words are never in a block's own memory.
INLINE u64 load_word(const u64* from) { return __spirv_AtomicLoad((const GlobalWord*)from, CROSS_DEVICE, RELAXED); }
INLINE void store_word(u64* to, u64 word) { __spirv_AtomicStore((GlobalWord*)to, CROSS_DEVICE, RELAXED, word); }
INLINE u64 swap_word(u64* at, u64 word) { return __spirv_AtomicExchange((GlobalWord*)at, DEVICE, RELAXED, word); }
INLINE u64 add_word(u64* at, u64 word) { return __spirv_AtomicIAdd((GlobalWord*)at, DEVICE, RELAXED, word); }

// SPIR-V has no clock with a known rate. So stamps carry no time, and the host must take its own.
INLINE u64 nanoseconds() { return 0; }

// Hints to the cache would need an extension.
INLINE Pack load_passing(const u8* from) { return *(const Pack*)from; }
INLINE void store_passing(u8* to, Pack it) { *(Pack*)to = it; }

INLINE u32 high_product(u32 a, u32 b) { return __spirv_ocl_u_mul_hi(a, b); }
INLINE u64 long_high_product(u64 a, u64 b) { return __spirv_ocl_u_mul_hi(a, b); }

// Given a choice, clang would compute the scope, which not every driver may take.
INLINE void fence(int) { __spirv_MemoryBarrier(CROSS_DEVICE, ACQUIRE_RELEASE | GLOBAL_MEMORY); }

INLINE float half_to_float(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
INLINE u16 float_to_half(float value) { return __builtin_bit_cast(u16, (_Float16)value); }
