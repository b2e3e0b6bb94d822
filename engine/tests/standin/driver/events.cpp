// Events: a position in a stream's queue.
#include <ctime>

#include "stream.h"

namespace standin {
namespace {

struct Event {
  bool timed;
  std::shared_ptr<Stream> stream = {};
  uint64_t position = 0;
  bool captured = false;
  double milliseconds = 0;

  bool reached() const { return !stream || stream->started >= position; }
};

Handles<Event> events;

double now_in_milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

void wait_on_host(const Event& event) {
  if (event.captured) event.stream->refuse_if_capturing(captured_event, "a captured event");
  require(!event.captured, invalid_value, "the event was last recorded in a capture");
  if (event.stream) event.stream->run_until(event.position);
  require_no_sticky_error();
}

}  // namespace

extern "C" {

int cuEventCreate(void** handle, unsigned flags) {
  constexpr unsigned disable_timing = 2;
  return call(__func__, Needs::context,
              [&] { *handle = events.add(new Event{.timed = !(flags & disable_timing)}); });
}

int cuEventDestroy_v2(void* handle) {
  return call(__func__, Needs::context, [&] { events.remove(handle); });
}

int cuEventRecord(void* handle, void* stream) {
  return call(__func__, Needs::context, [&] {
    auto event = events[handle];
    submit(stream, {"event", {}, [event] { event->milliseconds = now_in_milliseconds(); }});
    event->stream = stream_of(stream);
    event->position = event->stream->submitted();
    event->captured = event->stream->capture.has_value();
  });
}

int cuEventSynchronize(void* handle) {
  return call(__func__, Needs::context, [&] { wait_on_host(*events[handle]); });
}

// Busy the first time, so that a loop that polls both waits and ends.
int cuEventQuery(void* handle) {
  return call(__func__, Needs::context, [&] {
    bool was_reached = events[handle]->reached();
    wait_on_host(*events[handle]);
    require(was_reached, not_ready, nullptr);
  });
}

int cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  return call(__func__, Needs::context, [&] {
    for (auto event : {events[start], events[end]}) {
      require(event->timed && event->stream, invalid_handle, "an untimed or unrecorded event");
      require(event->reached(), not_ready, nullptr);
    }
    *milliseconds = events[end]->milliseconds - events[start]->milliseconds;
  });
}

int cuEventElapsedTime_v2(float* milliseconds, void* start, void* end) {
  return cuEventElapsedTime(milliseconds, start, end);
}

int cuStreamWaitEvent(void* stream, void* handle, unsigned) {
  return call(__func__, Needs::context, [&] {
    Event event = *events[handle];
    if (!event.stream) return;
    if (event.captured)
      return require(event.stream == stream_of(stream) && event.stream->capture, not_supported,
                     "the stand-in captures one stream at a time");
    stream_of(stream)->refuse_if_capturing(capture_isolation, "an event from outside the capture");
    submit(stream, {"wait", {}, [event] { event.stream->run_until(event.position); }});
  });
}

}  // extern "C"
}  // namespace standin
