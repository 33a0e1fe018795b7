// Runs one block of a kernel on the calling thread.

#include <sched.h>
#include <string.h>

static _Thread_local unsigned running_block;
static inline unsigned block_index(void) { return running_block; }

// The kernel's shared memory is thread-local. GCC lays it out between these two marks.
#define _Thread_local __thread __attribute__((used, no_reorder, section(".tdata.shared")))
static _Thread_local char shared_start;
#include "kernels.c"
static _Thread_local char shared_end;

const unsigned long simulated_argument_words = sizeof(Program) / sizeof(u64);

void simulated_run_block(unsigned kernel, const Program* argument, unsigned block) {
  // A block finds garbage in shared memory. The address is hidden, or the compiler would see one byte overrun.
  char* volatile shared = &shared_start;
  memset(shared, 0x5a, (u64)&shared_end - (u64)shared);
  running_block = block;
  (kernel == 0 ? run_program : run_relay)(*argument);
}
