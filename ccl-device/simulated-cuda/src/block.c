// Runs one block of the kernel on the calling thread.

static _Thread_local unsigned running_block;
static inline unsigned block_index(void) { return running_block; }

#include "collective.c"

const unsigned long simulated_argument_words = sizeof(Program) / sizeof(u64);

void simulated_run_block(const Program* argument, unsigned block) {
  running_block = block;
  run_program(*argument);
}
