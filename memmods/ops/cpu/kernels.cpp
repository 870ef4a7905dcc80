// What Python calls. Each function takes one array of 64-bit sizes and addresses, laid out as its
// struct. Pools are independent, so threads share them out and no result depends on how.
#include "access_backward.h"
#include "cells.h"
#include "matrix.h"

struct Step {
  Int threads;
  Shape shape;
  Bank old;
  const float* commands;
  const bool* present;
  Bank next, grad;  // from `grad` on, backward only
  float* d_commands;
};

struct Sequence {
  Int threads;
  Shape shape;
  Int steps, size, lstm;
  Int depth;  // of a history: steps + 1 when a backward pass may follow, else 2, used in turn
  const float* projected;
  const bool* present;
  const float *read_weight, *hidden_weight, *hidden_bias, *head_weight, *head_bias;
  Bank history;  // `history.read` and `hidden` are outputs, so they always hold every step
  float *hidden, *cell, *kept, *commands;
  const float *d_reads, *d_queries;  // from here on, backward only
  Bank grad;
  float *d_hidden, *d_cell, *d_gates, *d_recurrent, *d_commands;

  Int rows() const { return shape.pools * shape.writers; }
  Int reads() const { return shape.heads * shape.size; }
  Int gates() const { return (lstm ? 4 : 3) * size; }
  Int state_row(Int t, Int row) const { return t % depth * rows() + row; }
  Int work_row(Int t, Int row) const { return t % (depth - 1) * rows() + row; }
  const bool* flags(Int t, Int p) const {
    return present ? present + t * rows() + p * shape.writers : nullptr;
  }
  Bank bank(Int t, Int p) const {
    Bank at = history.at(shape, t % depth * shape.pools + p);
    at.read = history.at(shape, t * shape.pools + p).read;
    return at;
  }
  // Pools that go through all steps together: enough rows for a good product, few enough to cache.
  Int group() const { return least(blocks(48, shape.writers), blocks(shape.pools, threads)); }
};

static void copy(float* to, const float* from, Int count) { memcpy(to, from, count * sizeof(float)); }
static void zero(float* to, Int count) { memset(to, 0, count * sizeof(float)); }
static void add(float* to, const float* from, Int count) {
  for (Int i = 0; i < count; i += LANES)
    store(to + i, load(to + i, count - i) + load(from + i, count - i), count - i);
}

#define ON_EACH_THREAD _Pragma("omp parallel num_threads(a.threads)")
#define SHARED_OUT _Pragma("omp for")

extern "C" void step_forward(const Step& a) {
  const Shape& s = a.shape;
  ON_EACH_THREAD {
    FlushSubnormals flush;
    Access access(s);
    SHARED_OUT EACH(p, s.pools) {
      const Int row = p * s.writers;
      const bool* present = a.present ? a.present + row : nullptr;
      access.forward(a.old.at(s, p), a.commands + row * s.width(), present, a.next.at(s, p));
    }
  }
}

extern "C" void step_backward(const Step& a) {
  const Shape& s = a.shape;
  ON_EACH_THREAD {
    FlushSubnormals flush;
    AccessBackward access(s);
    SHARED_OUT EACH(p, s.pools) {
      const Int row = p * s.writers;
      const bool* present = a.present ? a.present + row : nullptr;
      access.backward(a.old.at(s, p), a.commands + row * s.width(), present, a.next.at(s, p),
                      a.grad.at(s, p), a.d_commands + row * s.width());
    }
  }
}

extern "C" void sequence_forward(const Sequence& a) {
  const Shape& s = a.shape;
  const Int size = a.size, wide = a.gates(), width = s.width(), group = a.group();
  const Matrix from_read(a.read_weight, a.reads(), wide, true);
  const Matrix from_hidden(a.hidden_weight, size, wide, true), heads(a.head_weight, size, width, true);
  ON_EACH_THREAD {
    FlushSubnormals flush;
    Access access(s);
    const Int room = blocks(group * s.writers * wide, LANES);
    Scratch scratch(2 * room);
    float *gates = (float*)scratch.take(room), *recurrent = a.lstm ? gates : (float*)scratch.take(room);
    SHARED_OUT for (Int first = 0; first < s.pools; first += group) EACH(t, a.steps) {
      const Int pools = least(group, s.pools - first), rows = pools * s.writers;
      const Int top = first * s.writers, now = t * a.rows() + top;
      float *hidden = a.hidden + now * size, *query = hidden + a.rows() * size;
      float* commands = a.commands + a.work_row(t, top) * width;
      copy(gates, a.projected + now * wide, rows * wide);
      if (!a.lstm) EACH(r, rows) copy(recurrent + r * wide, a.hidden_bias, wide);
      from_read.add_product(gates, a.bank(t, first).read, rows);
      from_hidden.add_product(recurrent, hidden, rows);
      const Int before = a.state_row(t, top), after = a.state_row(t + 1, top), work = a.work_row(t, top);
      EACH(r, rows) {
        float* kept = a.kept + (work + r) * 4 * size;
        if (a.present && !a.present[now + r]) {
          copy(query + r * size, hidden + r * size, size);
          if (a.lstm) copy(a.cell + (after + r) * size, a.cell + (before + r) * size, size);
        } else if (a.lstm) {
          lstm_forward(size, gates + r * wide, a.cell + (before + r) * size, kept, query + r * size,
                       a.cell + (after + r) * size);
        } else {
          gru_forward(size, gates + r * wide, recurrent + r * wide, hidden + r * size, kept,
                      query + r * size);
        }
        copy(commands + r * width, a.head_bias, width);
      }
      heads.add_product(commands, query, rows);
      EACH(j, pools) {
        const Int p = first + j;
        access.forward(a.bank(t, p), commands + j * s.writers * width, a.flags(t, p), a.bank(t + 1, p));
      }
    }
  }
}

extern "C" void sequence_backward(const Sequence& a) {
  const Shape& s = a.shape;
  const Int size = a.size, wide = a.gates(), width = s.width(), group = a.group();
  const Matrix to_read(a.read_weight, wide, a.reads(), false);
  const Matrix to_hidden(a.hidden_weight, wide, size, false), heads(a.head_weight, width, size, false);
  ON_EACH_THREAD {
    FlushSubnormals flush;
    AccessBackward access(s);
    SHARED_OUT for (Int first = 0; first < s.pools; first += group) for (Int t = a.steps; t--;) {
      const Int pools = least(group, s.pools - first), rows = pools * s.writers;
      const Int top = first * s.writers, now = t * a.rows() + top;
      float *d_read = a.grad.at(s, first).read, *d_hidden = a.d_hidden + top * size;
      add(d_read, a.d_reads + now * a.reads(), rows * a.reads());
      add(d_hidden, a.d_queries + now * size, rows * size);
      EACH(j, pools) {
        const Int p = first + j, at = (now + j * s.writers) * width;
        access.backward(a.bank(t, p), a.commands + at, a.flags(t, p), a.bank(t + 1, p),
                        a.grad.at(s, p), a.d_commands + at);
      }
      heads.add_product(d_hidden, a.d_commands + now * width, rows);
      EACH(r, rows) {
        const Int row = now + r;
        float *d_gates = a.d_gates + row * wide, *d_recurrent = a.d_recurrent + row * wide;
        if (a.present && !a.present[row]) {
          zero(d_gates, wide), zero(d_recurrent, wide);
        } else if (a.lstm) {
          lstm_backward(size, a.kept + row * 4 * size, a.cell + row * size,
                        a.cell + (row + a.rows()) * size, d_hidden + r * size,
                        a.d_cell + (top + r) * size, d_gates);
        } else {
          gru_backward(size, a.kept + row * 4 * size, a.hidden + row * size, d_hidden + r * size,
                       d_gates, d_recurrent);
        }
      }
      to_read.add_product(d_read, a.d_gates + now * wide, rows);
      to_hidden.add_product(d_hidden, a.d_recurrent + now * wide, rows);
    }
  }
}
