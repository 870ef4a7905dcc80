// What Python calls. Each function takes one array of 64-bit sizes and addresses, laid out as its
// struct. Pools are independent, so threads share them out and no result depends on how.
#include "sequence.h"

struct Step {
  Int threads;
  Shape shape;
  Bank old;
  const float* commands;
  const bool* present;
  Bank next, grad;  // from `grad` on, backward only
  float* d_commands;
};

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
  const Matrix from[] = {{a.read_weight, a.reads(), a.gates(), true},
                         {a.hidden_weight, a.size, a.gates(), true},
                         {a.head_weight, a.size, a.shape.width(), true}};
  const Int group = a.group(), room = blocks(group * a.shape.writers * a.gates(), LANES);
  ON_EACH_THREAD {
    FlushSubnormals flush;
    Access access(a.shape);
    Scratch scratch(2 * room);
    float* gates = (float*)scratch.take(room);
    float* recurrent = a.lstm ? gates : (float*)scratch.take(room);
    SHARED_OUT for (Int p = 0; p < a.shape.pools; p += group)
      run_group(a, p, from, access, gates, recurrent);
  }
}

extern "C" void sequence_backward(const Sequence& a) {
  const Matrix to[] = {{a.read_weight, a.gates(), a.reads(), false},
                       {a.hidden_weight, a.gates(), a.size, false},
                       {a.head_weight, a.shape.width(), a.size, false}};
  const Int group = a.group();
  ON_EACH_THREAD {
    FlushSubnormals flush;
    AccessBackward access(a.shape);
    SHARED_OUT for (Int p = 0; p < a.shape.pools; p += group) run_group_backward(a, p, to, access);
  }
}
