// The gates of one row of an LSTM or a GRU. The reference is ops/cells.py.
// Forward, each leaves in `kept` the 4 * size numbers that its backward needs.
#pragma once
#include "vectors.h"

// Eight units at a time, of a row made of parts that are each `size` long.
#define EACH_UNIT(size) \
  for (Int unit = 0; unit < size; unit += LANES)
#define GET(row, part) load((row) + (part) * size + unit, size - unit)
#define PUT(row, part, value) store((row) + (part) * size + unit, (value), size - unit)

static void lstm_forward(Int size, const float* gates, const float* cell, float* kept,
                         float* next_hidden, float* next_cell) {
  EACH_UNIT(size) {
    const Vec enter = sigmoid(GET(gates, 0)), forget = sigmoid(GET(gates, 1));
    const Vec candidate = tanh_of(GET(gates, 2)), leave = sigmoid(GET(gates, 3));
    const Vec next = forget * GET(cell, 0) + enter * candidate;
    PUT(kept, 0, enter), PUT(kept, 1, forget), PUT(kept, 2, candidate), PUT(kept, 3, leave);
    PUT(next_cell, 0, next), PUT(next_hidden, 0, leave * tanh_of(next));
  }
}

// d_hidden and d_cell go from the gradient of the next state to that of the last, less the part
// that passes through the gates' matrix products. So too for the GRU.
static void lstm_backward(Int size, const float* kept, const float* cell, const float* next_cell,
                          float* d_hidden, float* d_cell, float* d_gates) {
  EACH_UNIT(size) {
    const Vec enter = GET(kept, 0), forget = GET(kept, 1), candidate = GET(kept, 2);
    const Vec leave = GET(kept, 3), squashed = tanh_of(GET(next_cell, 0)), d_out = GET(d_hidden, 0);
    const Vec d_next = GET(d_cell, 0) + d_out * leave * (1.f - squashed * squashed);
    PUT(d_gates, 0, d_next * candidate * enter * (1.f - enter));
    PUT(d_gates, 1, d_next * GET(cell, 0) * forget * (1.f - forget));
    PUT(d_gates, 2, d_next * enter * (1.f - candidate * candidate));
    PUT(d_gates, 3, d_out * squashed * leave * (1.f - leave));
    PUT(d_cell, 0, d_next * forget), PUT(d_hidden, 0, Vec{});
  }
}

static void gru_forward(Int size, const float* gates, const float* recurrent, const float* hidden,
                        float* kept, float* next_hidden) {
  EACH_UNIT(size) {
    const Vec recall = sigmoid(GET(gates, 0) + GET(recurrent, 0));
    const Vec keep = sigmoid(GET(gates, 1) + GET(recurrent, 1)), old = GET(recurrent, 2);
    const Vec candidate = tanh_of(GET(gates, 2) + recall * old);
    PUT(kept, 0, recall), PUT(kept, 1, keep), PUT(kept, 2, candidate), PUT(kept, 3, old);
    PUT(next_hidden, 0, candidate + keep * (GET(hidden, 0) - candidate));
  }
}

static void gru_backward(Int size, const float* kept, const float* hidden, float* d_hidden,
                         float* d_gates, float* d_recurrent) {
  EACH_UNIT(size) {
    const Vec recall = GET(kept, 0), keep = GET(kept, 1), candidate = GET(kept, 2);
    const Vec d_out = GET(d_hidden, 0);
    const Vec d_candidate = d_out * (1.f - keep) * (1.f - candidate * candidate);
    const Vec d_recall = d_candidate * GET(kept, 3) * recall * (1.f - recall);
    const Vec d_keep = d_out * (GET(hidden, 0) - candidate) * keep * (1.f - keep);
    PUT(d_gates, 0, d_recall), PUT(d_gates, 1, d_keep), PUT(d_gates, 2, d_candidate);
    PUT(d_recurrent, 0, d_recall), PUT(d_recurrent, 1, d_keep);
    PUT(d_recurrent, 2, d_candidate * recall), PUT(d_hidden, 0, d_out * keep);
  }
}
