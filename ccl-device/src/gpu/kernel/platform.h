// All that the kernels need from the machine that runs them. The other files are plain C over these words.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef long i64;
typedef u32 __attribute__((vector_size(16), may_alias)) Pack;

#if defined __SPIRV__
#include "platform/spirv.h"
#elif defined __CUDA__
#include "platform/cuda.h"
#else
#include "platform/cpu.h"
#endif

enum { WARP = 32 };

// The iterations of a loop, dealt out among the threads of a block, from the first thread or from a later one.
#define EACH(index, count) EACH_FROM(0, index, count)
#define EACH_FROM(first, index, count) \
  ROLLED for (u32 index = (thread_index() - (first)) % THREADS; index < (count); index += THREADS)
