// Copies and fills, each as late as the real driver may do it.
#include "driver.h"

namespace standin {
namespace {

void copy_to_device(uintptr_t to, const void* from, size_t bytes, void* stream) {
  if (!bytes) return;
  Resources uses{device_range(to, bytes)};
  std::shared_ptr<std::string> staged;
  if (auto pinned = pinned_range(from, bytes)) {
    uses.push_back(pinned);
  } else {
    require_not_capturing(stream);
    staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  }
  auto copy = [=] {
    memcpy(reinterpret_cast<void*>(to), staged ? staged->data() : from, bytes);
    control(Control::bytes_to_device) += bytes;
  };
  submit(stream, {"copy to device", uses, copy});
}

void copy_to_host(void* to, uintptr_t from, size_t bytes, void* stream) {
  if (!bytes) return;
  Resources uses{device_range(from, bytes)};
  auto pinned = pinned_range(to, bytes);
  if (pinned) uses.push_back(pinned);
  if (!pinned) require_not_capturing(stream);
  auto copy = [=] {
    memcpy(to, reinterpret_cast<void*>(from), bytes);
    control(Control::bytes_to_host) += bytes;
  };
  submit(stream, {"copy to host", uses, copy});
  // A copy to pageable memory is over when the call returns, and cudarc relies on that.
  if (!pinned) synchronize(stream);
}

template <class T> int fill(const char* name, uintptr_t to, T value, size_t count, void* stream) {
  return call(name, Needs::context, [&] {
    if (!count) return;
    require(to % sizeof(T) == 0, invalid_value, "misaligned destination");
    auto set = [=] { std::fill_n(reinterpret_cast<T*>(to), count, value); };
    submit(stream, {"memset", {device_range(to, count * sizeof(T))}, set});
  });
}

}  // namespace

extern "C" {

int cuMemcpyHtoDAsync_v2(uintptr_t to, const void* from, size_t bytes, void* stream) {
  return call(__func__, Needs::context, [&] { copy_to_device(to, from, bytes, stream); });
}

int cuMemcpyHtoD_v2(uintptr_t to, const void* from, size_t bytes) {
  return call(__func__, Needs::context, [&] {
    require_no_capture_forbids_this_thread();
    copy_to_device(to, from, bytes, nullptr);
    // From pageable memory the call may return once the bytes are staged.
    if (pinned_range(from, bytes)) synchronize(nullptr);
  });
}

int cuMemcpyDtoHAsync_v2(void* to, uintptr_t from, size_t bytes, void* stream) {
  return call(__func__, Needs::context, [&] { copy_to_host(to, from, bytes, stream); });
}

int cuMemcpyDtoH_v2(void* to, uintptr_t from, size_t bytes) {
  return call(__func__, Needs::context, [&] {
    require_no_capture_forbids_this_thread();
    copy_to_host(to, from, bytes, nullptr);
    synchronize(nullptr);
  });
}

int cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, void* stream) {
  return call(__func__, Needs::context, [&] {
    if (!bytes) return;
    Resources uses{device_range(to, bytes), device_range(from, bytes)};
    require(to + bytes <= from || from + bytes <= to, invalid_value, "the ranges overlap");
    auto copy = [=] { memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes); };
    submit(stream, {"copy on device", uses, copy});
  });
}

int cuMemcpyDtoD_v2(uintptr_t to, uintptr_t from, size_t bytes) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, nullptr);
}

int cuMemsetD8_v2(uintptr_t to, uint8_t value, size_t count) {
  return fill(__func__, to, value, count, nullptr);
}

int cuMemsetD8Async(uintptr_t to, uint8_t value, size_t count, void* stream) {
  return fill(__func__, to, value, count, stream);
}

int cuMemsetD32Async(uintptr_t to, uint32_t value, size_t count, void* stream) {
  return fill(__func__, to, value, count, stream);
}

}  // extern "C"
}  // namespace standin
