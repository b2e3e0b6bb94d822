// Runs a grid, one block at a time and one thread at a time.
//
// A fiber runs thread after thread until one has to wait, so a kernel without barriers or
// shuffles uses one fiber a block. Each warp runs ahead to its next barrier, and the order of
// threads flips from block to block: a missing barrier then reads a value not yet written.
#include "driver.h"
#include "fiber.h"

namespace standin {
namespace {

constexpr unsigned warp_size = 32;

struct Thread {
  enum State { not_waiting, at_barrier, at_shuffle } state;
  Index3 index;
  void* stack;
  int barrier_line;
  unsigned mask, source_lane;
  unsigned long long offered, received;
};

struct {
  const KernelEntry* kernel;
  void** arguments;
  Thread threads[max_block_threads];
  unsigned size, started, waiting;
  bool backwards;
  Thread* running;
  void* scheduler_stack;
} block;

unsigned in_order(unsigned step, unsigned count) {
  return block.backwards ? count - 1 - step : step;
}

void make_current(Thread& thread) {
  block.running = &thread;
  block.kernel->view->thread = thread.index;
}

void run_unstarted_threads() {
  while (block.started < block.size) {
    make_current(block.threads[in_order(block.started++, block.size)]);
    block.kernel->run_thread(block.arguments);
  }
  void* abandoned;
  switch_stack(&abandoned, block.scheduler_stack);
}

void wait_as(Thread::State state) {
  block.running->state = state;
  block.waiting++;
  switch_stack(&block.running->stack, block.scheduler_stack);
}

void resume(Thread& thread) {
  thread.state = Thread::not_waiting;
  block.waiting--;
  make_current(thread);
  switch_stack(&block.scheduler_stack, thread.stack);
}

void barrier(int line) {
  block.running->barrier_line = line;
  wait_as(Thread::at_barrier);
}

unsigned long long shuffle(unsigned mask, unsigned long long bits, unsigned source_lane) {
  Thread& thread = *block.running;
  if (!(mask >> (&thread - block.threads) % warp_size & 1))
    fault(launch_failed, "a shuffle's mask leaves out its caller");
  thread.mask = mask;
  thread.offered = bits;
  thread.source_lane = source_lane;
  wait_as(Thread::at_shuffle);
  return thread.received;
}

struct Warp {
  Thread* lanes;
  unsigned size;

  unsigned lanes_in(Thread::State state) const {
    unsigned mask = 0;
    for (unsigned lane = 0; lane < size; lane++)
      mask |= unsigned(lanes[lane].state == state) << lane;
    return mask;
  }

  void resume_lanes(unsigned mask) const {
    for (unsigned step = 0; step < size; step++)
      if (unsigned lane = in_order(step, size); mask >> lane & 1) resume(lanes[lane]);
  }

  void finish_shuffles() const {
    while (unsigned shuffling = lanes_in(Thread::at_shuffle)) {
      unsigned elsewhere = lanes_in(Thread::at_barrier), ready = 0;
      for (unsigned lane = 0; lane < size; lane++) {
        Thread& thread = lanes[lane];
        if (!(shuffling >> lane & 1) || thread.mask & elsewhere) continue;
        // What an absent lane gives is undefined on a GPU. Here it is a NaN.
        bool present = (thread.mask & shuffling) >> thread.source_lane & 1;
        thread.received = present ? lanes[thread.source_lane].offered : ~0ULL;
        ready |= 1u << lane;
      }
      if (!ready) fault(launch_failed, "a shuffle waits for a thread that is at a barrier");
      resume_lanes(ready);
    }
  }
};

template <class Visit>
void for_each_warp(Visit visit) {
  unsigned count = (block.size + warp_size - 1) / warp_size;
  for (unsigned step = 0; step < count; step++) {
    unsigned first = in_order(step, count) * warp_size;
    visit(Warp{block.threads + first, std::min(warp_size, block.size - first)});
  }
}

void require_one_barrier() {
  int line = 0;
  for (unsigned at = 0; at < block.size; at++) {
    Thread& thread = block.threads[at];
    if (thread.state != Thread::at_barrier) continue;
    if (line && line != thread.barrier_line)
      fault(launch_failed, "threads wait at different barriers, one", line);
    line = thread.barrier_line;
  }
}

void run_block() {
  block.started = block.waiting = 0;
  while (block.started < block.size)
    switch_stack(&block.scheduler_stack, fresh_fiber(block.waiting, run_unstarted_threads));
  if (block.waiting) for_each_warp([](Warp warp) { warp.finish_shuffles(); });
  while (block.waiting) {
    require_one_barrier();
    for_each_warp([](Warp warp) {
      warp.resume_lanes(warp.lanes_in(Thread::at_barrier));
      warp.finish_shuffles();
    });
  }
}

Index3 unflatten(uint64_t at, Index3 size) {
  return {unsigned(at % size.x), unsigned(at / size.x % size.y), unsigned(at / size.x / size.y)};
}

}  // namespace

void run_grid(const KernelEntry& kernel, Index3 grid, Index3 size, void** arguments,
              bool backwards) {
  *kernel.view = {{}, {}, size, grid, barrier, shuffle, fault};
  block.kernel = &kernel;
  block.arguments = arguments;
  block.size = size.x * size.y * size.z;
  for (unsigned at = 0; at < block.size; at++) {
    block.threads[at].state = Thread::not_waiting;
    block.threads[at].index = unflatten(at, size);
  }
  uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
  for (uint64_t step = 0; step < blocks; step++) {
    kernel.view->block = unflatten(backwards ? blocks - 1 - step : step, grid);
    block.backwards = backwards != step % 2;
    run_block();
  }
}

}  // namespace standin
