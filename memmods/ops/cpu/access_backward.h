// The gradient of Access::forward, which recomputes what it needs from the banks before and after.
#pragma once
#include "access.h"

class AccessBackward : Access {
 public:
  explicit AccessBackward(const Shape& shape) : Access(shape) {}

  // `grad` comes in as the gradient of `next`, and leaves as the gradient of `old`.
  void backward(Bank old, const float* commands, const bool* present, Bank next, Bank grad,
                float* d_commands) {
    start(old);
    EACH(w, s.writers) if (!present || present[w]) {
      decode_write(commands + w * s.width());
      get(weights, next.writing + w * slots);
      gather_write();
    }
    share_slots();
    update_backward(next, grad);
    zero(d_commands, s.writers * s.width());
    EACH(w, s.writers) if (!present || present[w]) {
      decode(commands + w * s.width());
      d_raw = d_commands + w * s.width();
      get(weights, next.writing + w * slots);
      write_backward(old.writing + w * slots, grad.writing + w * slots);
      EACH(h, s.heads) {
        const Int k = w * s.heads + h;
        read_backward(h, old.reading + k * slots, grad.read + k * size, grad.reading + k * slots);
      }
      for (Int j = s.erase(); j < s.strengths(); ++j) d_raw[j] *= plan[j] * (1 - plan[j]);
      for (Int j = s.strengths(); j < s.modes(); ++j)
        d_raw[j] *= GAIN / (1 + __builtin_expf(-raw[j]));
    }
    EACH(i, n) {  // through the normalisation of the slots
      Vec along = {};
      EACH(d, size) along += pool[d * n + i] * d_unit[d * n + i];
      along *= inverse_norm[i] * inverse_norm[i];
      EACH(d, size) d_pool[d * n + i] += d_unit[d * n + i] - along * pool[d * n + i];
    }
    put_table(grad.pool, d_pool);
    put(grad.free, d_free);
  }

 private:
  // d_unit is the gradient of the normalised slots, times their inverse norms.
  Vec *d_pool = rows(size), *d_unit = rows(size), *d_erased = rows(size), *d_added = rows(size);
  Vec *d_free = rows(1), *d_hits = rows(1), *d_claims = rows(1), *d_row = rows(1), *spare = rows(1);
  float *d_raw = nullptr, *d_key = floats();

  // Eq 13, and the division of Eq 14.
  void update_backward(Bank next, Bank grad) {
    get_table(d_pool, grad.pool);
    get(d_free, grad.free);
    get(spare, next.free);
    clear(d_unit, size);
    EACH(i, n) {
      const Vec d_left = pick(spare[i] > 0.f, d_free[i], Vec{});
      d_free[i] = d_left - d_left * claims[i] * share[i];
      d_claims[i] = -d_left * free[i] * share[i];
      Vec total = d_claims[i] * claims[i];
      EACH(d, size) {
        const Int at = d * n + i;
        d_added[at] = d_pool[at] * share[i];
        d_erased[at] = -d_added[at] * pool[at];
        total += d_added[at] * added[at] + d_erased[at] * erased[at];
        d_pool[at] -= d_added[at] * erased[at];
      }
      d_hits[i] = -total * share[i];
    }
  }

  void write_backward(const float* previous, float* d_weights) {
    stake_claim();
    project(d_raw + s.erase(), d_erased, claim);
    project(d_raw + s.add(), d_added, claim);
    EACH(i, n) spare[i] = d_claims[i];
    add_scores(spare, plan + s.erase(), d_erased);
    add_scores(spare, raw + s.add(), d_added);
    get(d_row, d_weights);
    const float contrast = plan[s.fill()] - plan[s.fill() + 1];
    Vec d_fill = {}, d_overwrite = {}, d_vacancy = {}, d_advance = {};
    EACH(i, n) {
      const Vec d_hit = s.conflicts ? 2.f * hit[i] * spare[i] + d_hits[i] : spare[i];
      const Vec d_gate = d_hit * weights[i];
      d_row[i] += d_hit * gate(i);
      d_fill += d_gate * free[i];
      d_overwrite += d_gate * (1.f - free[i]);
      d_free[i] += d_gate * contrast;
    }
    const float mean = dot(d_row, weights);
    const float vacancy = plan[s.vacancy()], advance = plan[s.vacancy() + 1];
    get_rolled(rolled, previous);
    EACH(i, n) {
      d_row[i] = weights[i] * (d_row[i] - mean);
      const Vec d_bonus = d_row[i] * free[i];
      d_free[i] += d_row[i] * (vacancy + advance * rolled[i]);
      d_vacancy += d_bonus;
      d_advance += d_bonus * rolled[i];
      spare[i] = d_bonus * advance;
    }
    put_unrolled(d_weights, spare);
    d_raw[s.fill()] = sum(d_fill), d_raw[s.fill() + 1] = sum(d_overwrite);
    d_raw[s.vacancy()] = sum(d_vacancy), d_raw[s.vacancy() + 1] = sum(d_advance);
    similarity_backward(s.heads);
  }

  void read_backward(Int h, const float* previous, float* d_read, float* d_weights) {
    read_address(h, previous);
    get(d_row, d_weights);
    add_scores(d_row, d_read, pool);
    add_outer(d_pool, d_read, weights);
    zero(d_read, size);
    const float* mode = plan + s.modes() + 3 * h;
    const float d_mode[] = {dot(d_row, content), dot(d_row, rolled), d_row[0][0]};
    const float mean = mode[0] * d_mode[0] + mode[1] * d_mode[1] + mode[2] * d_mode[2];
    EACH(j, 3) d_raw[s.modes() + 3 * h + j] = mode[j] * (d_mode[j] - mean);
    EACH(i, n) {
      spare[i] = mode[1] * d_row[i];
      d_row[i] = mode[0] * content[i] * (d_row[i] - d_mode[0]);
    }
    put_unrolled(d_weights, spare);
    similarity_backward(h);
  }

  // From the gradient of key k's scores, in d_row.
  void similarity_backward(Int k) {
    const float* key = raw + k * size;
    const float inverse = inverse_key_norm(k), scale = plan[s.strengths() + k] * inverse;
    EACH(i, n) d_row[i] *= inverse_norm[i];
    project(d_key, pool, d_row);
    EACH(i, n) d_row[i] *= scale;
    add_outer(d_unit, key, d_row);
    float along = 0;
    EACH(d, size) along += key[d] * d_key[d];
    if (s.key_strength) d_raw[s.strengths() + k] = along * inverse;
    along *= inverse * inverse;
    EACH(d, size) d_raw[k * size + d] += scale * (d_key[d] - along * key[d]);
  }
};
