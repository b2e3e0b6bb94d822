// CUDA C's keywords, vector types and cooperation between threads, for g++.
#define __global__ inline __attribute__((always_inline))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __restrict__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef unsigned long size_t;
typedef long ptrdiff_t;

namespace standin {
static ThreadView view;
}
static const standin::Index3& threadIdx = standin::view.thread;
static const standin::Index3& blockIdx = standin::view.block;
static const standin::Index3& blockDim = standin::view.block_size;
static const standin::Index3& gridDim = standin::view.grid_size;
constexpr int warpSize = 32;

#define STANDIN_VECTORS(name, T)                                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(double, double)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(short, short)
STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(longlong, long long)
STANDIN_VECTORS(ulonglong, unsigned long long)

template <class T>
T __ldg(const T* address) {
  return *address;
}
inline void __threadfence() {}
inline void __trap(int line = __builtin_LINE()) { standin::view.fault(719, "trap", line); }
inline void __syncthreads(int line = __builtin_LINE()) { standin::view.barrier(line); }

namespace standin {

inline unsigned lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

// A source beyond the caller's group of `width` lanes means the caller itself.
template <class T>
T shuffle(unsigned mask, T value, unsigned source, int width) {
  unsigned long long bits = 0;
  static_assert(sizeof value <= sizeof bits);
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = view.shuffle(mask, bits, source > (lane() | (width - 1)) ? lane() : source);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// Keeps a parameter out of template deduction, so that `atomicOr(unsigned*, 1)` converts.
template <class T>
struct Same {
  using Type = T;
};

}  // namespace standin

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  unsigned group = standin::lane() & ~(width - 1);
  return standin::shuffle(mask, value, group | (source & (width - 1)), width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  return standin::shuffle(mask, value, standin::lane() ^ flip, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
  return standin::shuffle(mask, value, standin::lane() + by, width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
  unsigned lane = standin::lane();
  return standin::shuffle(mask, value, (lane & (width - 1)) < by ? lane : lane - by, width);
}
inline void __syncwarp(unsigned mask = ~0u) { standin::view.shuffle(mask, 0, standin::lane()); }

// Threads never run at once, so plain updates are atomic.
#define STANDIN_ATOMIC(name, updated)                         \
  template <class T>                                          \
  T name(T* address, typename standin::Same<T>::Type value) { \
    T old = *address;                                         \
    *address = updated;                                       \
    return old;                                               \
  }
STANDIN_ATOMIC(atomicExch, value)
STANDIN_ATOMIC(atomicAdd, old + value)
STANDIN_ATOMIC(atomicOr, old | value)
STANDIN_ATOMIC(atomicAnd, old& value)
STANDIN_ATOMIC(atomicMin, value < old ? value : old)
STANDIN_ATOMIC(atomicMax, value > old ? value : old)

template <class T>
T atomicCAS(T* address, typename standin::Same<T>::Type expected,
            typename standin::Same<T>::Type value) {
  return atomicExch(address, *address == expected ? value : *address);
}
