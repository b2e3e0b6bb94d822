// A stream's state, shared by streams, events and graphs.
#pragma once

#include <pthread.h>

#include <deque>
#include <optional>

#include "driver.h"

namespace standin {

struct Capture {
  enum Mode { global, this_thread, relaxed } mode;
  pthread_t thread = pthread_self();
  bool invalidated = false;
  std::vector<Work> recorded = {};
};

struct Stream {
  bool joins_legacy_stream = false;
  std::deque<Work> pending = {};
  uint64_t started = 0;
  std::optional<Capture> capture = {};

  uint64_t submitted() const { return started + pending.size(); }
  void run_until(uint64_t position);
  void run_all() { run_until(submitted()); }
  // Throws if a capture is open, and spoils that capture.
  void refuse_if_capturing(int code, const char* why);
};

std::shared_ptr<Stream> stream_of(void* handle);
bool is_legacy(void* handle);

}  // namespace standin
