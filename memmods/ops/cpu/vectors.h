// Eight floats at a time, in the vector extensions that GCC and Clang share.
#pragma once
#include <stdlib.h>
#include <string.h>

typedef long long Int;
typedef float Vec __attribute__((vector_size(32)));
typedef int IntVec __attribute__((vector_size(32)));
constexpr Int LANES = 8;

#define EACH(i, count) for (Int i = 0; i < (count); ++i)
#define INLINE static inline __attribute__((always_inline))

INLINE Int least(Int a, Int b) { return a < b ? a : b; }
INLINE Int blocks(Int count, Int size) { return (count + size - 1) / size; }
INLINE Vec splat(float x) { return Vec{x, x, x, x, x, x, x, x}; }
INLINE Vec pick(IntVec mask, Vec a, Vec b) {
  return (Vec)((mask & (IntVec)a) | (~mask & (IntVec)b));
}
INLINE float sum(Vec v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}
INLINE Vec gather(const float* p, Int by) {
  return Vec{p[0], p[by], p[2 * by], p[3 * by], p[4 * by], p[5 * by], p[6 * by], p[7 * by]};
}

// The first `count` floats, or eight if there are more. Missing lanes load as zero.
INLINE Vec load(const float* from, Int count) {
  if (count >= LANES) {
    Vec whole;
    memcpy(&whole, from, sizeof whole);
    return whole;
  }
  Vec part = {};
  EACH(i, count) part[i] = from[i];
  return part;
}

INLINE void store(float* to, Vec v, Int count) {
  if (count >= LANES) memcpy(to, &v, sizeof v);
  else EACH(i, count) to[i] = v[i];
}

INLINE void copy(float* to, const float* from, Int count) { memcpy(to, from, count * sizeof *to); }
INLINE void zero(float* to, Int count) { memset(to, 0, count * sizeof *to); }
INLINE void add(float* to, const float* from, Int count) {
  for (Int i = 0; i < count; i += LANES)
    store(to + i, load(to + i, count - i) + load(from + i, count - i), count - i);
}

// e^x for x <= 0, as 2^n times a Taylor series in the remainder. NaN stays NaN.
INLINE Vec exp_negative(Vec x) {
  const float rounder = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits
  Vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  Vec series = ((r * (1.f / 5040) + 1.f / 720) * r + 1.f / 120) * r + 1.f / 24;
  series = (((series * r + 1.f / 6) * r + 0.5f) * r + 1.f) * r + 1.f;
  Vec power = (Vec)((((IntVec)shifted + 127) & 255) << 23);
  return pick(x < -87.f, Vec{}, series * power);
}

INLINE Vec sigmoid(Vec x) {
  IntVec negative = x < 0.f;
  Vec e = exp_negative(pick(negative, x, -x));
  return pick(negative, e, splat(1)) / (1.f + e);
}

INLINE Vec tanh_of(Vec x) { return 2.f * sigmoid(x + x) - 1.f; }

// Aligned working memory for one thread.
class Scratch {
  void* block;
  Vec* next;

 public:
  explicit Scratch(Int vectors) : block(malloc((vectors + 1) * sizeof(Vec))) {
    if (!block) abort();
    next = (Vec*)(((size_t)block + sizeof(Vec) - 1) & ~(sizeof(Vec) - 1));
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { free(block); }
  Vec* take(Int vectors) { return (next += vectors) - vectors; }
};

// Sharp addresses are full of subnormal numbers, which are slow on x86. Treat them as zero.
struct FlushSubnormals {
#ifdef __x86_64__
  unsigned before = __builtin_ia32_stmxcsr();
  FlushSubnormals() { __builtin_ia32_ldmxcsr(before | 0x8040); }
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(before); }
#endif
};
