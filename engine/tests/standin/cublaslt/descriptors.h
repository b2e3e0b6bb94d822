// The objects behind cuBLASLt's handles.
#pragma once

#include "driver/driver.h"

namespace standin::lt {

enum Status { uninitialized = 1, invalid = 7, execution_failed = 13, unsupported = 15 };
enum Type : int32_t { f32 = 0, f16 = 2 };
enum Compute : int32_t { compute_32f = 68, compute_32f_pedantic = 69, compute_tf32 = 77 };
enum Epilogue : uint32_t { plain = 1, relu = 2, bias = 4, gelu = 32 };

struct Layout {
  int32_t type;
  uint64_t rows, columns;
  int64_t leading;
  int32_t row_major = 0, batches = 1;
  int64_t batch_stride = 0;

  size_t element_bytes() const { return type == f16 ? 2 : 4; }
  size_t offset(size_t batch, size_t row, size_t column) const {
    return batch * batch_stride + (row_major ? row * leading + column : column * leading + row);
  }
  size_t bytes() const {
    return (offset(batches - 1, rows - 1, columns - 1) + 1) * element_bytes();
  }
  bool operator==(const Layout&) const = default;
};

struct Operation {
  int32_t compute, scale_type;
  int32_t pointer_mode = 0, transpose_a = 0, transpose_b = 0, transpose_c = 0, bias_type = -1;
  uint32_t epilogue = plain;
  uintptr_t bias = 0;
  int64_t bias_batch_stride = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = 7;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

struct Library {};

inline Handles<Library> libraries;
inline Handles<Layout> layouts;
inline Handles<Operation> operations;
inline Handles<Preference> preferences;

struct Matrix {
  uintptr_t address;
  Layout layout;
};

struct Product {
  Operation operation;
  float alpha, beta;
  Matrix a, b, c, d;
};

// multiply.cpp
void multiply(const Product&);

// As `call`, with the driver's errors turned into cuBLAS's. Refusals of ours are negative.
int lt_call(const char* name, Needs, const std::function<void()>& body);
inline void check(bool holds, Status status, const char* why) { require(holds, -status, why); }

}  // namespace standin::lt
