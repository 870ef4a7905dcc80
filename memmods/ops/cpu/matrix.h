// Products with a weight matrix that is packed once and then used at every step.
#pragma once
#include "vectors.h"

class Matrix {
  static constexpr Int PANEL = 2 * LANES, TILE = 6, BLOCK = 16 * TILE;
  const Int inner, columns;
  Scratch scratch;
  Vec* panels;  // (columns / PANEL, inner, PANEL)

  template <int ROWS>
  void tile(float* out, const float* a, const Vec* b, Int width) const {
    Vec left[ROWS] = {}, right[ROWS] = {};
    EACH(k, inner) {
#pragma GCC unroll 6
      EACH(r, ROWS) left[r] += a[r * inner + k] * b[2 * k], right[r] += a[r * inner + k] * b[2 * k + 1];
    }
#pragma GCC unroll 6
    EACH(r, ROWS) {
      float* to = out + r * columns;
      store(to, load(to, width) + left[r], width);
      store(to + LANES, load(to + LANES, width - LANES) + right[r], width - LANES);
    }
  }

 public:
  // `weight` is row-major: (inner, columns), or (columns, inner) if `transposed`.
  Matrix(const float* weight, Int inner, Int columns, bool transposed)
      : inner(inner), columns(columns), scratch(2 * inner * blocks(columns, PANEL)),
        panels(scratch.take(0)) {
    for (Int first = 0; first < columns; first += PANEL)
      EACH(k, inner) EACH(j, least(PANEL, columns - first))
        ((float*)panels)[first * inner + k * PANEL + j] =
            transposed ? weight[(first + j) * inner + k] : weight[k * columns + first + j];
  }

  // out (rows, columns) += a (rows, inner) @ this
  void add_product(float* out, const float* a, Int rows) const {
    for (Int top = 0; top < rows; top += BLOCK)
      for (Int first = 0; first < columns; first += PANEL) {
        const Vec* b = panels + first / LANES * inner;
        const Int end = least(rows, top + BLOCK), width = columns - first;
        Int r = top;
        for (; r + TILE <= end; r += TILE) tile<TILE>(out + r * columns + first, a + r * inner, b, width);
        for (; r + 2 <= end; r += 2) tile<2>(out + r * columns + first, a + r * inner, b, width);
        if (r < end) tile<1>(out + r * columns + first, a + r * inner, b, width);
      }
  }
};
