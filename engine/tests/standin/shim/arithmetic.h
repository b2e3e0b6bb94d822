// CUDA C's math library and conversions, on top of the C library's.
#define STANDIN_UNARY(name)                 \
  extern "C" float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;  \
  inline float name(float x) { return name##f(x); }
#define STANDIN_BINARY(name)                       \
  extern "C" float name##f(float, float) noexcept; \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) { return name##f(x, y); }

STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(expm1) STANDIN_UNARY(erf) STANDIN_UNARY(erfc)
STANDIN_UNARY(log) STANDIN_UNARY(log2) STANDIN_UNARY(log10) STANDIN_UNARY(log1p)
STANDIN_UNARY(sin) STANDIN_UNARY(cos) STANDIN_UNARY(tan)
STANDIN_UNARY(asin) STANDIN_UNARY(acos) STANDIN_UNARY(atan)
STANDIN_UNARY(sinh) STANDIN_UNARY(cosh) STANDIN_UNARY(tanh)
STANDIN_UNARY(sqrt) STANDIN_UNARY(cbrt) STANDIN_UNARY(fabs)
STANDIN_UNARY(floor) STANDIN_UNARY(ceil) STANDIN_UNARY(trunc)
STANDIN_UNARY(round) STANDIN_UNARY(rint) STANDIN_UNARY(nearbyint)
STANDIN_BINARY(pow) STANDIN_BINARY(fmod) STANDIN_BINARY(fmin) STANDIN_BINARY(fmax)
STANDIN_BINARY(copysign) STANDIN_BINARY(atan2) STANDIN_BINARY(hypot)

extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t) noexcept;

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> T abs(T x) { return x <= 0 ? 0 - x : x; }
inline long long llabs(long long x) { return abs(x); }

// As fmin and fmax do, these prefer a number to a NaN.
template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(int x) { return __builtin_ffs(x); }

#define STANDIN_BIT_CAST(name, From, To) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }
STANDIN_BIT_CAST(__int_as_float, int, float)
STANDIN_BIT_CAST(__uint_as_float, unsigned, float)
STANDIN_BIT_CAST(__float_as_int, float, int)
STANDIN_BIT_CAST(__float_as_uint, float, unsigned)
STANDIN_BIT_CAST(__longlong_as_double, long long, double)
STANDIN_BIT_CAST(__double_as_longlong, double, long long)

inline float standin_half_to_float(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
inline unsigned short standin_float_to_half(float x) {
  return __builtin_bit_cast(unsigned short, (_Float16)x);
}

// Templates, so that a source may define functions of these names itself.
template <class = void> float half_to_float(unsigned short x) { return standin_half_to_float(x); }
template <class = void> unsigned short float_to_half(float x) { return standin_float_to_half(x); }
