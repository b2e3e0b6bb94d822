// What a compiled module and the driver know of each other. Modules have no standard headers.
#ifndef STANDIN_ABI_H
#define STANDIN_ABI_H

namespace standin {

struct Index3 {
  unsigned x, y, z;
};

// The running thread's place in its launch, and its ways back into the scheduler.
struct ThreadView {
  Index3 thread, block, block_size, grid_size;
  void (*barrier)(int line);
  unsigned long long (*shuffle)(unsigned mask, unsigned long long bits, unsigned source_lane);
  void (*fault)(int code, const char* what, int line);
};

struct KernelEntry {
  ThreadView* view;
  void (*run_thread)(void** arguments);
  const unsigned long* argument_sizes;  // Ends with 0.
  unsigned max_threads;
};

}  // namespace standin
#endif
