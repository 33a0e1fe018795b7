// Runs the kernels' SPIR-V on an OpenCL device, and their source on this CPU, from the same memory. Both must leave
// the same bytes in all of it. No launch waits for another, so one peer plays them all, and sends to itself.
//
// Usage: spirv KERNELS.SPV

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned running_block;
static inline unsigned block_index(void) { return running_block; }
#include "kernels.c"

// A slice is long enough for a block's widest pass, and a ragged one after it.
enum { GPU_THREADS = 512, BLOCKS = 2, SLICE_BYTES = 5 * GPU_THREADS * sizeof(Pack), MOST_BYTES = 3 * SLICE_BYTES };

typedef struct {
  Mailbox mailbox;
  Port ports[BLOCKS * MAX_PEERS];
  u8 slots[BLOCKS * DEPTH][SLICE_BYTES];
  Status status;
  Hatch hatch;
  u64 relay_counters[BLOCKS], scalar;
  _Alignas(Pack) u8 sources[MAX_PEERS][MOST_BYTES], target[MOST_BYTES];
  Program program;
} Memory;

typedef struct {
  void (*on_cpu)(Program);
  cl_kernel on_device;
} Kernel;

static Memory* memory;
static cl_command_queue queue;
static Kernel collective = {run_program, NULL}, relay = {run_relay, NULL};
static char current_case[200] = "starting";
static int cases;

#define START_CASE(...) (cases++, snprintf(current_case, sizeof current_case, __VA_ARGS__))
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))
#define CREATE(function, ...)                                     \
  ({                                                              \
    cl_int error;                                                 \
    const __auto_type created = function(__VA_ARGS__, &error);    \
    if (error) fail(#function);                                   \
    created;                                                      \
  })

static void fail(const char* what) {
  fprintf(stderr, "FAILED %s: %s\n", current_case, what);
  exit(1);
}

static void open_device(const char* path) {
  static char code[1 << 24], log[1 << 16];
  FILE* const file = fopen(path, "rb");
  CHECK(file);
  const size_t bytes = fread(code, 1, sizeof code, file);
  CHECK(feof(file) && !fclose(file));

  cl_platform_id platform;
  cl_device_id device;
  CHECK(!clGetPlatformIDs(1, &platform, NULL));
  CHECK(!clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  const cl_context context = CREATE(clCreateContext, NULL, 1, &device, NULL, NULL);
  const cl_program module = CREATE(clCreateProgramWithIL, context, code, bytes);
  if (clBuildProgram(module, 1, &device, "-cl-fp32-correctly-rounded-divide-sqrt", NULL, NULL)) {
    clGetProgramBuildInfo(module, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    fail(log);
  }
  queue = CREATE(clCreateCommandQueueWithProperties, context, device, NULL);
  collective.on_device = CREATE(clCreateKernel, module, "run_program");
  relay.on_device = CREATE(clCreateKernel, module, "run_relay");
  memory = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, sizeof *memory, 0);
  CHECK(memory);
  memset(memory, 0, sizeof *memory);
}

static void run_on_both(Kernel kernel) {
  static Memory before, expected;
  memset(memory->target, 0xa5, sizeof memory->target);
  memcpy(&before, memory, sizeof before);
  for (running_block = 0; running_block < BLOCKS; running_block++) kernel.on_cpu(memory->program);
  memcpy(&expected, memory, sizeof expected);
  memcpy(memory, &before, sizeof before);

  const size_t threads = GPU_THREADS, all_threads = BLOCKS * threads;
  CHECK(!clSetKernelArgSVMPointer(kernel.on_device, 0, &memory->program));
  CHECK(!clEnqueueNDRangeKernel(queue, kernel.on_device, 1, NULL, &all_threads, &threads, 0, NULL, NULL));
  CHECK(!clFinish(queue));
  if (!memcmp(memory, &expected, sizeof expected)) return;
  const u8 *const got = (const u8*)memory, *const wanted = (const u8*)&expected;
  size_t at = 0;
  while (got[at] == wanted[at]) at++;
  fprintf(stderr, "At %td from the target is 0x%02x, and on the CPU 0x%02x.\n", got + at - memory->target, got[at],
          wanted[at]);
  fail("the results differ");
}

// A program of one call, whose steps follow.
typedef struct {
  Header header;
  Strand strand;
  Call call;
} Opening;

static Call* start_program(int peers, u64 bytes) {
  Opening* const opening = (Opening*)&memory->program;
  *opening = (Opening){
      {.status = (u64)&memory->status, .ports_offset = offsetof(Memory, ports), .slots_offset = offsetof(Memory, slots),
       .slot_bytes = SLICE_BYTES, .words = sizeof *opening / sizeof(u64), .peers = peers, .strands = 1},
      {.blocks = BLOCKS, .first_word = offsetof(Opening, call) / sizeof(u64), .calls = 1, .is_collective = 1,
       .sends = 1, .receives = 1},
      {.slices = (bytes + SLICE_BYTES - 1) / SLICE_BYTES, .slice_bytes = SLICE_BYTES, .blocks = BLOCKS},
  };
  for (int peer = 0; peer < peers; peer++) opening->header.mailboxes[peer] = (u64)memory;
  return &opening->call;
}

static void add_step(Step step, const u64* sources) {
  Opening* const opening = (Opening*)&memory->program;
  Step* const added = (Step*)&memory->program.words[opening->header.words];
  *added = step;
  memcpy(added + 1, sources, step.sources * sizeof(u64));
  opening->header.words += sizeof step / sizeof(u64) + step.sources;
  opening->call.steps++;
}

static u64 random_word(void) { return (u64)mrand48() << 32 ^ (u32)mrand48(); }

// Random bits seldom cancel, tie or underflow. So a number is, by its `kind`: any bits; near 1; subnormal or small;
// or, in a float's terms, at an edge such as zero, infinity or NaN. Each has either sign.
static u64 random_number(int type, int kind) {
  static const int mantissas[] = {[F16] = 10, [BF16] = 7, [F32] = 23, [F64] = 52, [E4M3] = 3, [E5M2] = 2};
  const u64 sign = (u64)1 << (8 * width_of(type) - 1), unit = type > U64 ? (u64)1 << mantissas[type] : sign / 16;
  const u64 edges[] = {0, 0, 1, unit, sign - unit - 1, sign - unit, sign - 1}, bits = random_word();
  const u64 sizes[] = {bits % sign, sign / 2 - 2 * unit + bits % (4 * unit), bits % (2 * unit), edges[bits % 7]};
  return sizes[kind % 4] | (random_word() & sign);
}

static void fill_sources(int type) {
  const int width = width_of(type);
  for (int source = 0; source < MAX_PEERS; source++) {
    for (int i = 0; i < MOST_BYTES / width; i++) {
      const u64 number = random_number(type, i % 5 < 4 ? i % 5 : lrand48());
      memcpy(&memory->sources[source][i * width], &number, width);
    }
  }
}

static void fold(int type, int op, int peers, int elements, int skipped) {
  START_CASE("type %d, operation %d, %d sources, %d elements from element %d", type, op, peers, elements, skipped);
  const u64 bytes = elements * width_of(type), offset = skipped * width_of(type);
  Call* const call = start_program(peers, bytes);
  memory->scalar = random_number(type, 1);
  call->type = type, call->op = op, call->scalar = op == PREMUL_AT ? (u64)&memory->scalar : memory->scalar;
  u64 sources[MAX_PEERS];
  for (int i = 0; i < peers; i++) sources[i] = (u64)memory->sources[i] + offset;
  add_step((Step){.bytes = bytes, .target = (u64)memory->target + offset, .sources = peers, .folds = 1}, sources);
  run_on_both(collective);
  // Two kernels that did nothing would agree too.
  CHECK(!memory->status.cause && memcmp(memory->target + offset, memory->target + offset + 8, bytes));
}

// The receiver expects the count `bytes`, and the sender gives `count`.
static void send_to_self(u64 bytes, u64 count, int lends) {
  START_CASE("a message of %lu bytes with the count %lu, %s", bytes, count, lends ? "lent" : "copied");
  start_program(1, bytes);
  const u64 local = (u64)memory->sources, first_peer = 1;
  add_step((Step){.bytes = bytes, .count = count, .sources = 1, .sends = 1, .lends = lends}, &local);
  add_step((Step){.bytes = bytes, .count = bytes, .target = (u64)memory->target, .sources = 1}, &first_peer);
  run_on_both(collective);
  CHECK(count == bytes ? !memcmp(memory->target, memory->sources, bytes) : memory->status.cause == MISMATCH);
}

static void relay_copies(void) {
  START_CASE("the relay");
  const u64 bytes = SLICE_BYTES + 3;
  *(Envelope*)&memory->program =
      (Envelope){.hatch = (u64)&memory->hatch, .counters = (u64)memory->relay_counters, .words = PROGRAM_WORDS};
  for (int block = 0; block < BLOCKS; block++) {
    Desk* const desk = &memory->hatch.desks[block];
    desk->orders[0] = (Order){(u64)memory->target + block * bytes, (u64)memory->sources + block * bytes, bytes};
    desk->issued = 2;  // The second order is empty, and ends the block.
  }
  run_on_both(relay);
  CHECK(!memcmp(memory->target, memory->sources, BLOCKS * bytes));
  CHECK(!memcmp(memory->hatch.letter, &memory->program, sizeof(Program)));
}

int main(int count, char** arguments) {
  CHECK(count == 2);
  open_device(arguments[1]);
  for (int type = I8; type <= E5M2; type++) {
    fill_sources(type);
    const int slice = SLICE_BYTES / width_of(type);
    for (int op = SUM; op <= PREMUL_AT; op++) {
      // An average divides in one way by powers of two, and in another by the rest.
      for (int peers = 1; peers <= MAX_PEERS; peers++) {
        if (op != AVG && peers != 2 && peers != 5) continue;
        fold(type, op, peers, 2 * slice + 37, 0);
        fold(type, op, peers, 3001, 1);
      }
    }
  }
  relay_copies();
  const u64 lengths[] = {1, 1001, INLINE_BYTES, INLINE_BYTES + 1, MOST_BYTES - 5};
  for (int i = 0; i < 10; i++) send_to_self(lengths[i / 2], lengths[i / 2], i % 2);
  // It is last, since the mesh stays failed.
  send_to_self(8, 9, 0);
  printf("ok     the SPIR-V gives the same bytes as the CPU in %d launches\n", cases);
}
