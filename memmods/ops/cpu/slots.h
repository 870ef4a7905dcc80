// Operations along the slot axis. A row is one float per slot, padded with zeros to `n` vectors.
// A table is a transposed pool: one row for each of the `size` features.
#pragma once
#include "vectors.h"

struct Slots {
  Int slots, size, n;
  Vec beyond;  // minus infinity in the padding of a row's last vector

  Slots(Int slots, Int size) : slots(slots), size(size), n(blocks(slots, LANES)), beyond() {
    for (Int s = slots; s < n * LANES; ++s) beyond[s % LANES] = -__builtin_inff();
  }

  void get(Vec* row, const float* from) const {
    EACH(i, n) row[i] = load(from + i * LANES, slots - i * LANES);
  }
  void put(float* to, const Vec* row) const {
    EACH(i, n) store(to + i * LANES, row[i], slots - i * LANES);
  }

  // `get`, with every value moved on to the next slot; and `put`, with every value moved back.
  void get_rolled(Vec* row, const float* from) const {
    row[n - 1] = Vec{};
    row[0][0] = from[slots - 1];
    copy((float*)row + 1, from, slots - 1);
  }
  void put_unrolled(float* to, const Vec* row) const {
    to[slots - 1] = row[0][0];
    copy(to, (const float*)row + 1, slots - 1);
  }

  void get_table(Vec* table, const float* pool) const {
    const Int whole = slots / LANES;
    EACH(d, size) {
      EACH(i, whole) table[d * n + i] = gather(pool + i * LANES * size + d, size);
      if (whole < n) table[d * n + whole] = Vec{};
      EACH(s, slots % LANES) table[d * n + whole][s] = pool[(whole * LANES + s) * size + d];
    }
  }
  void put_table(float* pool, const Vec* table) const {
    const Int stride = n * LANES;
    EACH(s, slots) {
      const float* from = (const float*)table + s;
      float* to = pool + s * size;
      Int d = 0;
      for (; d + LANES <= size; d += LANES) store(to + d, gather(from + d * stride, stride), LANES);
      for (; d < size; ++d) to[d] = from[d * stride];
    }
  }

  void clear(Vec* rows, Int count) const { memset(rows, 0, count * n * sizeof(Vec)); }

  // row += features @ table
  void add_scores(Vec* row, const float* features, const Vec* table) const {
    Int i = 0;
    for (; i + 4 <= n; i += 4) add_scores<4>(row + i, features, table + i);
    for (; i + 2 <= n; i += 2) add_scores<2>(row + i, features, table + i);
    for (; i < n; ++i) add_scores<1>(row + i, features, table + i);
  }
  template <int WIDTH>
  void add_scores(Vec* row, const float* features, const Vec* table) const {
    Vec total[WIDTH];
    EACH(j, WIDTH) total[j] = row[j];
    EACH(d, size) EACH(j, WIDTH) total[j] += features[d] * table[d * n + j];
    EACH(j, WIDTH) row[j] = total[j];
  }

  // features = table @ row
  void project(float* features, const Vec* table, const Vec* row) const {
    Int d = 0;
    for (; d + 4 <= size; d += 4) {
      Vec total[4] = {};
      EACH(i, n) EACH(j, 4) total[j] += table[(d + j) * n + i] * row[i];
      EACH(j, 4) features[d + j] = sum(total[j]);
    }
    for (; d < size; ++d) features[d] = dot(table + d * n, row);
  }

  // table += outer(features, row)
  void add_outer(Vec* __restrict table, const float* features, const Vec* row) const {
    Int d = 0;
    for (; d + 4 <= size; d += 4) EACH(i, n) {
      const Vec value = row[i];
      EACH(j, 4) table[(d + j) * n + i] += features[d + j] * value;
    }
    for (; d < size; ++d) EACH(i, n) table[d * n + i] += features[d] * row[i];
  }

  float dot(const Vec* a, const Vec* b) const {
    Vec total = {};
    EACH(i, n) total += a[i] * b[i];
    return sum(total);
  }

  void softmax(Vec* row) const {
    row[n - 1] += beyond;
    Vec tops = row[0], total = {};
    EACH(i, n) tops = pick(row[i] > tops, row[i], tops);
    float top = tops[0];
    EACH(lane, LANES) top = tops[lane] > top ? tops[lane] : top;
    EACH(i, n) total += row[i] = exp_negative(row[i] - top);
    const float scale = 1 / sum(total);
    EACH(i, n) row[i] *= scale;
  }
};
