// A run of an LSTM or GRU controller and its memory. The reference is ops/recurrence.py.
#pragma once
#include "access_backward.h"
#include "cells.h"
#include "matrix.h"

struct Carry {
  Bank bank;
  float *hidden, *cell;
};

struct Sequence {
  Int threads;
  Shape shape;
  Int steps, size, lstm;
  Int keep;  // whether a backward pass may follow; if not, the buffers are reused
  const float* projected;
  const bool* present;
  const float *read_weight, *hidden_weight, *hidden_bias, *head_weight, *head_bias;
  // `between` holds the carries after the first and before the last. Its reads and hidden states
  // are outputs, so it holds all steps + 1 of those.
  Carry first, between, last;
  float *kept, *commands;
  const float *d_reads, *d_queries;  // from here on, backward only
  Carry grad;
  float *d_gates, *d_recurrent, *d_commands;

  Int rows() const { return shape.pools * shape.writers; }
  Int reads() const { return shape.heads * shape.size; }
  Int gates() const { return (lstm ? 4 : 3) * size; }
  // Pools that go through all steps together: enough rows for a good product, few enough to cache.
  Int group() const { return least(blocks(48, shape.writers), blocks(shape.pools, threads)); }

  Carry from_pool(const Carry& whole, Int p) const {
    const Int at = p * shape.writers * size;
    return {whole.bank.at(shape, p), whole.hidden + at, lstm ? whole.cell + at : nullptr};
  }

  // The carry before step t, from pool p on.
  Carry carry(Int t, Int p) const {
    Carry at = t == 0       ? from_pool(first, p)
               : t == steps ? from_pool(last, p)
                            : from_pool(between, (keep ? t - 1 : (t - 1) % 2) * shape.pools + p);
    const Int row = t * rows() + p * shape.writers;
    at.bank.read = between.bank.read + row * reads();
    at.hidden = between.hidden + row * size;
    return at;
  }

  const bool* flags(Int row) const { return present ? present + row : nullptr; }
  bool absent(Int row) const { return present && !present[row]; }
};

// `gates` and `recurrent` have room for a group's rows. For an LSTM they are the same.
static void run_group(const Sequence& a, Int p, const Matrix (&from)[3], Access& access,
                      float* gates, float* recurrent) {
  const Shape& s = a.shape;
  const Int size = a.size, wide = a.gates(), width = s.width();
  const Int pools = least(a.group(), s.pools - p), rows = pools * s.writers;
  auto copy_outputs = [&](Carry to, Carry source) {
    copy(to.bank.read, source.bank.read, rows * a.reads());
    copy(to.hidden, source.hidden, rows * size);
  };
  copy_outputs(a.carry(0, p), a.from_pool(a.first, p));
  EACH(t, a.steps) {
    const Carry old = a.carry(t, p), next = a.carry(t + 1, p);
    const Int now = t * a.rows() + p * s.writers, work = a.keep ? now : p * s.writers;
    float* commands = a.commands + work * width;
    copy(gates, a.projected + now * wide, rows * wide);
    if (!a.lstm) EACH(r, rows) copy(recurrent + r * wide, a.hidden_bias, wide);
    from[0].add_product(gates, old.bank.read, rows);
    from[1].add_product(recurrent, old.hidden, rows);
    EACH(r, rows) {
      const Int at = r * size;
      float* kept = a.kept + (a.keep ? now + r : work) * 4 * size;
      if (a.absent(now + r)) {
        copy(next.hidden + at, old.hidden + at, size);
        if (a.lstm) copy(next.cell + at, old.cell + at, size);
      } else if (a.lstm) {
        lstm_forward(size, gates + r * wide, old.cell + at, kept, next.hidden + at, next.cell + at);
      } else {
        gru_forward(size, gates + r * wide, recurrent + r * wide, old.hidden + at, kept,
                    next.hidden + at);
      }
      copy(commands + r * width, a.head_bias, width);
    }
    from[2].add_product(commands, next.hidden, rows);
    EACH(j, pools) {
      const Int r = j * s.writers;
      access.forward(old.bank.at(s, j), commands + r * width, a.flags(now + r), next.bank.at(s, j));
    }
  }
  copy_outputs(a.from_pool(a.last, p), a.carry(a.steps, p));
}

// `a.grad` comes in as the gradient of the last carry, and leaves as that of the first.
static void run_group_backward(const Sequence& a, Int p, const Matrix (&to)[3],
                               AccessBackward& access) {
  const Shape& s = a.shape;
  const Int size = a.size, wide = a.gates(), width = s.width();
  const Int pools = least(a.group(), s.pools - p), rows = pools * s.writers;
  const Carry grad = a.from_pool(a.grad, p);
  for (Int t = a.steps; t--;) {
    const Carry old = a.carry(t, p), next = a.carry(t + 1, p);
    const Int now = t * a.rows() + p * s.writers;
    add(grad.bank.read, a.d_reads + now * a.reads(), rows * a.reads());
    add(grad.hidden, a.d_queries + now * size, rows * size);
    EACH(j, pools) {
      const Int row = now + j * s.writers;
      access.backward(old.bank.at(s, j), a.commands + row * width, a.flags(row), next.bank.at(s, j),
                      grad.bank.at(s, j), a.d_commands + row * width);
    }
    to[2].add_product(grad.hidden, a.d_commands + now * width, rows);
    EACH(r, rows) {
      const Int row = now + r, at = r * size;
      const float* kept = a.kept + row * 4 * size;
      float *d_gates = a.d_gates + row * wide, *d_recurrent = a.d_recurrent + row * wide;
      if (a.absent(row)) {
        zero(d_gates, wide), zero(d_recurrent, wide);
      } else if (a.lstm) {
        lstm_backward(size, kept, old.cell + at, next.cell + at, grad.hidden + at, grad.cell + at,
                      d_gates);
      } else {
        gru_backward(size, kept, old.hidden + at, grad.hidden + at, d_gates, d_recurrent);
      }
    }
    to[0].add_product(grad.bank.read, a.d_gates + now * wide, rows);
    to[1].add_product(grad.hidden, a.d_recurrent + now * wide, rows);
  }
}
