// One step of one pool under the default addressing. The reference is ops/access.py.
// GAIN, NORM_FLOOR and WEIGHT_FLOOR are defined by build.py, from the reference's own values.
#pragma once
#include "slots.h"

struct Shape {
  Int pools, writers, slots, size, heads, key_strength, conflicts;

  // Where each part of a writer's commands starts, as in `head_widths`.
  Int add() const { return heads * size; }
  Int erase() const { return add() + size; }
  Int fill() const { return erase() + size; }  // then overwrite
  Int strengths() const { return fill() + 2; }
  Int vacancy() const { return strengths() + heads + 1; }  // then advance
  Int modes() const { return vacancy() + 2; }
  Int width() const { return modes() + 3 * heads; }
};

struct Bank {
  float *pool, *free, *read, *reading, *writing;

  Bank at(const Shape& s, Int p) const {
    const Int row = p * s.writers;
    return {pool + p * s.slots * s.size, free + p * s.slots, read + row * s.heads * s.size,
            reading + row * s.heads * s.slots, writing + row * s.slots};
  }
};

class Access : protected Slots {
 public:
  explicit Access(const Shape& shape)
      : Slots(shape.slots, shape.size), s(shape), scratch((7 * size + 16) * n + 2 * s.width()) {}

  void forward(Bank old, const float* commands, const bool* present, Bank next) {
    start(old);
    EACH(w, s.writers) {
      const Int first = w * s.heads;
      if (present && !present[w]) {
        copy(next.read + first * size, old.read + first * size, s.heads * size);
        copy(next.reading + first * slots, old.reading + first * slots, s.heads * slots);
        copy(next.writing + w * slots, old.writing + w * slots, slots);
        continue;
      }
      decode(commands + w * s.width());
      EACH(h, s.heads) {
        read_address(h, old.reading + (first + h) * slots);
        put(next.reading + (first + h) * slots, weights);
        project(next.read + (first + h) * size, pool, weights);
      }
      similarity(weights, s.heads);
      get_rolled(rolled, old.writing + w * slots);
      const float vacancy = plan[s.vacancy()], advance = plan[s.vacancy() + 1];
      EACH(i, n) weights[i] += free[i] * (vacancy + advance * rolled[i]);
      softmax(weights);
      put(next.writing + w * slots, weights);
      gather_write();
    }
    share_slots();
    EACH(d, size) EACH(i, n) {
      const Int at = d * n + i;
      pool[at] += (added[at] - pool[at] * erased[at]) * share[i];
    }
    EACH(i, n) {
      const Vec left = free[i] - free[i] * claims[i] * share[i];
      free[i] = pick(left <= WEIGHT_FLOOR, Vec{}, left);
    }
    put_table(next.pool, pool);
    put(next.free, free);
  }

 protected:
  const Shape s;
  Scratch scratch;
  Vec* rows(Int count) { return scratch.take(count * n); }
  float* floats() { return (float*)scratch.take(blocks(s.width(), LANES)); }

  Vec *pool = rows(size), *inverse_norm = rows(1), *free = rows(1);
  // Sums over writers. Eq 14 divides by `hits`, which can wait until all writers are in.
  Vec *erased = rows(size), *added = rows(size), *hits = rows(1), *claims = rows(1);
  Vec* share = rows(1);
  // The writer at hand.
  Vec *content = rows(1), *rolled = rows(1), *weights = rows(1), *hit = rows(1), *claim = rows(1);
  const float* raw = nullptr;  // its commands
  float* plan = floats();      // the same after their activations, from `erase` on

  void start(Bank old) {
    get_table(pool, old.pool);
    get(free, old.free);
    EACH(i, n) {
      Vec square = splat(NORM_FLOOR);
      EACH(d, size) square += pool[d * n + i] * pool[d * n + i];
      EACH(lane, LANES) square[lane] = __builtin_sqrtf(square[lane]);
      inverse_norm[i] = 1.f / square;
    }
    clear(erased, size), clear(added, size), clear(hits, 1), clear(claims, 1);
  }

  void decode_write(const float* commands) {
    raw = commands;
    for (Int j = s.erase(); j < s.modes(); j += LANES)
      store(plan + j, sigmoid(load(raw + j, s.width() - j)), s.width() - j);
  }

  void decode(const float* commands) {
    decode_write(commands);
    for (Int j = s.strengths(); j < s.modes(); ++j)  // softplus
      plan[j] = GAIN * (raw[j] > 20 ? raw[j] : __builtin_logf(1 + __builtin_expf(raw[j])));
    if (!s.key_strength) EACH(k, s.heads + 1) plan[s.strengths() + k] = 1;
    EACH(h, s.heads) {
      const float* m = raw + s.modes() + 3 * h;
      const float pair = m[0] > m[1] ? m[0] : m[1], top = pair > m[2] ? pair : m[2];
      const Vec e = exp_negative(Vec{m[0] - top, m[1] - top, m[2] - top});
      EACH(j, 3) plan[s.modes() + 3 * h + j] = e[j] / (e[0] + e[1] + e[2]);
    }
  }

  float inverse_key_norm(Int k) const {
    Vec square = {};
    for (Int d = 0; d < size; d += LANES) {
      const Vec part = load(raw + k * size + d, size - d);
      square += part * part;
    }
    return 1 / __builtin_sqrtf(sum(square) + NORM_FLOOR);
  }

  // The exponent of Eq 15 for key k. The last key is the add vector.
  void similarity(Vec* scores, Int k) const {
    EACH(i, n) scores[i] = Vec{};
    add_scores(scores, raw + k * size, pool);
    const float scale = plan[s.strengths() + k] * inverse_key_norm(k);
    EACH(i, n) scores[i] *= scale * inverse_norm[i];
  }

  void read_address(Int h, const float* previous) {
    const float* mode = plan + s.modes() + 3 * h;
    similarity(content, h);
    softmax(content);
    get_rolled(rolled, previous);
    EACH(i, n) weights[i] = mode[0] * content[i] + mode[1] * rolled[i];
    weights[0] += Vec{mode[2]};
  }

  Vec gate(Int i) const {
    const float fill = plan[s.fill()], overwrite = plan[s.fill() + 1];
    return overwrite + (fill - overwrite) * free[i];
  }

  void stake_claim() {
    EACH(i, n) {
      hit[i] = weights[i] * gate(i);
      claim[i] = s.conflicts ? hit[i] * hit[i] : hit[i];
    }
  }

  // Eq 12, added to the sums.
  void gather_write() {
    stake_claim();
    EACH(i, n) hits[i] += hit[i], claims[i] += claim[i];
    add_outer(erased, plan + s.erase(), claim);
    add_outer(added, raw + s.add(), claim);
  }

  void share_slots() {
    EACH(i, n) share[i] = s.conflicts ? 1.f / (hits[i] + WEIGHT_FLOOR) : splat(1);
  }
};
