// Runs one piece of work, and turns whatever it does wrong into a sticky error.
#include <csetjmp>
#include <csignal>

#include "driver.h"

namespace standin {
namespace {

struct Attempt {
  const Work& work;
  sigjmp_buf escape;
};

// Initial-exec, since a signal handler reads it on any thread and must not allocate.
thread_local Attempt* attempt __attribute__((tls_model("initial-exec")));
struct sigaction previous_actions[NSIG];
constexpr int trapped_signals[] = {SIGSEGV, SIGBUS, SIGFPE};
bool trapping;
auto& opened = *new std::map<Resource*, std::shared_ptr<Resource>>;

void on_signal(int signal, siginfo_t*, void*) {
  // The host's own crash: returning repeats it under the handler that was there before.
  if (!attempt) return void(sigaction(signal, &previous_actions[signal], nullptr));
  if (signal == SIGFPE) fault(launch_failed, "integer division by zero");
  fault(illegal_address, "access outside the allocations that its arguments point into");
}

void start_trapping() {
  if (std::exchange(trapping, true)) return;
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (int signal : trapped_signals) sigaction(signal, &action, &previous_actions[signal]);
}

void run_checked(const Work& work) {
  for (auto& used : work.uses) {
    if (used->released) fault(illegal_address, "uses memory or a module that has been freed");
    if (opened.emplace(used.get(), used).second) used->open();
  }
  work.run();
  for (auto& used : work.uses)
    if (used->overrun()) fault(illegal_address, "wrote just outside an allocation");
}

}  // namespace

void fault(int code, const char* what, int line) {
  fprintf(stderr, "stand-in: %s: %s", attempt->work.name.c_str(), what);
  if (line) fprintf(stderr, " at line %d", line);
  fprintf(stderr, " (sticky error %d)\n", code);
  control(Control::sticky_error) = code;
  siglongjmp(attempt->escape, 1);
}

void execute(const Work& work) {
  if (control(Control::sticky_error)) return;
  start_trapping();
  Attempt current{work, {}};
  // Waiting for an event runs another stream's work from inside this one.
  Attempt* volatile outer = std::exchange(attempt, &current);
  if (!sigsetjmp(current.escape, 0)) run_checked(work);
  attempt = outer;
}

// Between calls device memory is inaccessible, so host code that dereferences it crashes.
void close_resources() {
  for (auto& [address, resource] : opened) resource->close();
  opened.clear();
  if (!std::exchange(trapping, false)) return;
  for (int signal : trapped_signals) sigaction(signal, &previous_actions[signal], nullptr);
}

}  // namespace standin
