// Stacks and the switch between them. swapcontext makes a system call, and is 30 times slower.
#pragma once

#include <sys/mman.h>

#include <cstddef>

#ifndef __x86_64__
#error "The stand-in driver switches stacks the x86-64 way"
#endif

// Saves the callee-saved registers and the stack pointer, and resumes another such save.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace standin {

constexpr unsigned max_block_threads = 1024;

// Returns a stack pointer that `switch_stack` resumes into `main`, which must not return.
inline void* fresh_fiber(unsigned slot, void (*main)()) {
  constexpr size_t stack_bytes = 128 << 10, guard = 4096, saved_registers = 6;
  static char* stacks[max_block_threads];
  if (!stacks[slot]) {
    stacks[slot] = static_cast<char*>(
        mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(stacks[slot], guard, PROT_NONE);
  }
  // Staggered, or the tops of all stacks would compete for the same cache sets.
  auto top = reinterpret_cast<void**>(stacks[slot] + stack_bytes - slot % 128 * 320);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(main);
  return top - 2 - saved_registers;
}

}  // namespace standin
