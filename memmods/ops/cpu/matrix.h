// Products with a weight matrix that is packed once and then used at every step.
#pragma once
#include "vectors.h"

class Matrix {
  static constexpr Int PANEL = 2 * LANES, TILE = 6, BLOCK = 16 * TILE;
  const Int inner, columns;
  Scratch scratch;
  Vec* panels;  // (columns / PANEL, inner, PANEL)

  // A lone row would wait on each addition in turn, so it sums in several independent LAPS.
  template <int ROWS, int LAPS = (ROWS == 1 ? 4 : 1)>
  void tile(float* out, const float* a, const Vec* b, Int width) const {
    Vec left[LAPS][ROWS] = {}, right[LAPS][ROWS] = {};
    auto accumulate = [&](int lap, Int k) {
      EACH(r, ROWS) {
        left[lap][r] += a[r * inner + k] * b[2 * k];
        right[lap][r] += a[r * inner + k] * b[2 * k + 1];
      }
    };
    Int k = 0;
    for (; k + LAPS <= inner; k += LAPS) EACH(lap, LAPS) accumulate(lap, k + lap);
    if (LAPS > 1) for (; k < inner; ++k) accumulate(0, k);
#pragma GCC unroll 6
    EACH(r, ROWS) {
      EACH(lap, LAPS - 1) left[0][r] += left[lap + 1][r], right[0][r] += right[lap + 1][r];
      float* to = out + r * columns;
      store(to, load(to, width) + left[0][r], width);
      store(to + LANES, load(to + LANES, width - LANES) + right[0][r], width - LANES);
    }
  }

 public:
  // `weight` is row-major: (inner, columns), or (columns, inner) if `transposed`.
  Matrix(const float* weight, Int inner, Int columns, bool transposed)
      : inner(inner), columns(columns), scratch(2 * inner * blocks(columns, PANEL)),
        panels(scratch.take(0)) {
    EACH(half, 2 * blocks(columns, PANEL)) EACH(k, inner) {
      const Int first = half * LANES, width = columns - first;
      Vec part = {};
      if (!transposed) part = load(weight + k * columns + first, width);
      else if (width >= LANES) part = gather(weight + first * inner + k, inner);
      else EACH(j, width) part[j] = weight[(first + j) * inner + k];
      panels[(half / 2 * inner + k) * 2 + half % 2] = part;
    }
  }

  // out (rows, columns) += a (rows, inner) @ this
  void add_product(float* out, const float* a, Int rows) const {
    for (Int top = 0; top < rows; top += BLOCK)
      for (Int first = 0; first < columns; first += PANEL) {
        const Vec* b = panels + first / LANES * inner;
        const Int end = least(rows, top + BLOCK), width = columns - first;
        float* to = out + first;
        Int r = top;
        for (; r + TILE <= end; r += TILE) tile<TILE>(to + r * columns, a + r * inner, b, width);
        for (; r + 2 <= end; r += 2) tile<2>(to + r * columns, a + r * inner, b, width);
        if (r < end) tile<1>(to + r * columns, a + r * inner, b, width);
      }
  }
};
