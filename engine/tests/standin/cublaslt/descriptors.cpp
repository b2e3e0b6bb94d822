// Creating and describing handles. An attribute's size must be exactly its type's.
#include "descriptors.h"

namespace standin::lt {
namespace {

struct Attribute {
  const void* value;
  size_t bytes;

  template <class T>
  void store(T& field) const {
    check(value && bytes == sizeof field, invalid, "the attribute has another size");
    memcpy(&field, value, bytes);
  }
};

[[noreturn]] void unknown_attribute() {
  throw Refusal{-unsupported, "the stand-in lacks this attribute"};
}

}  // namespace

int lt_call(const char* name, Needs needs, const std::function<void()>& body) {
  int code = call(name, needs, body);
  if (code <= 0) return -code;
  if (code == not_initialized || code == invalid_context) return uninitialized;
  return code == invalid_value || code == invalid_handle ? invalid : execution_failed;
}

extern "C" {

size_t cublasLtGetVersion() { return version_major * 10000 + version_minor * 100; }
size_t cublasLtGetCudartVersion() { return version_major * 1000 + version_minor * 10; }

const char* cublasLtGetStatusName(int status) {
  switch (status) {
    case 0: return "CUBLAS_STATUS_SUCCESS";
    case uninitialized: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case invalid: return "CUBLAS_STATUS_INVALID_VALUE";
    case execution_failed: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case unsupported: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "unknown status";
  }
}

const char* cublasLtGetStatusString(int status) { return cublasLtGetStatusName(status); }

int cublasLtCreate(void** handle) {
  return lt_call(__func__, Needs::context, [&] {
    require_no_capture_forbids_this_thread();
    *handle = libraries.add(new Library);
  });
}

int cublasLtDestroy(void* handle) {
  return lt_call(__func__, Needs::nothing, [&] { libraries.remove(handle); });
}

int cublasLtMatrixLayoutCreate(void** handle, int type, uint64_t rows, uint64_t columns,
                               int64_t leading) {
  return lt_call(__func__, Needs::nothing,
                 [&] { *handle = layouts.add(new Layout{type, rows, columns, leading}); });
}

int cublasLtMatrixLayoutDestroy(void* handle) {
  return lt_call(__func__, Needs::nothing, [&] { layouts.remove(handle); });
}

int cublasLtMatrixLayoutSetAttribute(void* handle, int which, const void* value, size_t bytes) {
  return lt_call(__func__, Needs::nothing, [&] {
    Layout& layout = *layouts[handle];
    Attribute attribute{value, bytes};
    switch (which) {
      case 0: return attribute.store(layout.type);
      case 1: return attribute.store(layout.row_major);
      case 2: return attribute.store(layout.rows);
      case 3: return attribute.store(layout.columns);
      case 4: return attribute.store(layout.leading);
      case 5: return attribute.store(layout.batches);
      case 6: return attribute.store(layout.batch_stride);
      default: unknown_attribute();
    }
  });
}

int cublasLtMatmulDescCreate(void** handle, int compute, int scale_type) {
  return lt_call(__func__, Needs::nothing,
                 [&] { *handle = operations.add(new Operation{compute, scale_type}); });
}

int cublasLtMatmulDescDestroy(void* handle) {
  return lt_call(__func__, Needs::nothing, [&] { operations.remove(handle); });
}

int cublasLtMatmulDescSetAttribute(void* handle, int which, const void* value, size_t bytes) {
  return lt_call(__func__, Needs::nothing, [&] {
    Operation& operation = *operations[handle];
    Attribute attribute{value, bytes};
    switch (which) {
      case 1: return attribute.store(operation.scale_type);
      case 2: return attribute.store(operation.pointer_mode);
      case 3: return attribute.store(operation.transpose_a);
      case 4: return attribute.store(operation.transpose_b);
      case 5: return attribute.store(operation.transpose_c);
      case 7: return attribute.store(operation.epilogue);
      case 8: return attribute.store(operation.bias);
      case 10: return attribute.store(operation.bias_batch_stride);
      case 26: return attribute.store(operation.bias_type);
      default: unknown_attribute();
    }
  });
}

int cublasLtMatmulPreferenceCreate(void** handle) {
  return lt_call(__func__, Needs::nothing, [&] { *handle = preferences.add(new Preference); });
}

int cublasLtMatmulPreferenceDestroy(void* handle) {
  return lt_call(__func__, Needs::nothing, [&] { preferences.remove(handle); });
}

int cublasLtMatmulPreferenceSetAttribute(void* handle, int which, const void* value, size_t bytes) {
  return lt_call(__func__, Needs::nothing, [&] {
    Preference& preference = *preferences[handle];
    Attribute attribute{value, bytes};
    switch (which) {
      case 1: return attribute.store(preference.workspace_bytes);
      case 3: return attribute.store(preference.reduction_schemes);
      case 5 ... 8: return attribute.store(preference.alignments[which - 5]);
      default: unknown_attribute();
    }
  });
}

}  // extern "C"
}  // namespace standin::lt
