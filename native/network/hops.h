// The kernel's interface for graph convolutions, under the rules of kernel.h. Nothing here holds a
// row of values for each message.
#pragma once

#include "kernel.h"

namespace heptrkx {

// One layer's messages, sorted by the output row that they go to.
struct Hop {
  int64_t inputs, outputs;  // rows
  const int32_t* starts;    // [outputs + 1] the first message of each
  const int32_t* source;    // [messages] input rows
  const int32_t* own;       // [outputs] input rows

  int64_t messages() const { return starts[outputs]; }
};

struct TrimmedHop {
  std::vector<int32_t> starts, source, own;
  std::vector<int32_t> to;     // [messages] output rows
  std::vector<int32_t> nodes;  // of the input rows; empty in the first hop, which reads all nodes
};

// For each layer, the messages that can reach the `needed` [nodes]. `passed` [rows, kEnds] says
// which ends of each edge get one.
std::vector<TrimmedHop> trim(const Edges& edges, int64_t rows, const bool* passed,
                             const bool* needed, int layers);

// A number for each head of each message, and of each output's own row.
template <class Number>
struct ByHead {
  int heads;
  Number* messages;  // [messages, heads]
  Number* own;       // [outputs, heads], or null
};

// outs[h] = the sum of each output's sources, and of its own row, weighted by head h. Without own
// weights there is one more of `outs`, which gets the own rows as they are.
void spread(const Hop& hop, Matrix values, ByHead<const float> weights,
            const std::vector<float*>& outs, const Workers& workers);
void spread_back_to_values(const Hop& hop, int width, ByHead<const float> weights,
                           const std::vector<const float*>& upstream, float* d_values,
                           const Workers& workers);
void spread_back_to_weights(const Hop& hop, Matrix values,
                            const std::vector<const float*>& upstream, ByHead<float> d_weights,
                            const Workers& workers);

// The softmax of leaky_relu(as_target[output] + as_source[input]), over an output's sources and
// its own row. as_target is [outputs, heads] and as_source [inputs, heads].
constexpr float kLeak = 0.2f;
void attend(const Hop& hop, const float* as_target, const float* as_source, ByHead<float> weights,
            const Workers& workers);
void attend_backward(const Hop& hop, const float* as_target, const float* as_source,
                     ByHead<const float> weights, ByHead<const float> upstream, float* d_target,
                     float* d_source, const Workers& workers);

// out = the sum of inputs[k] weights[k]. With a bias, out = relu(that + bias).
struct Dense {
  int64_t rows;
  int width;
  std::vector<Matrix> inputs;
  std::vector<const float*> weights;
  Precision precision;
};

void dense(const Dense& layer, const float* bias, float* out, const Workers& workers);
// `out` and `d_bias` are null where there was no bias, and `d_inputs` empty if none is wanted.
void dense_backward(const Dense& layer, const float* out, const float* d_out,
                    const std::vector<float*>& d_inputs, const std::vector<float*>& d_weights,
                    float* d_bias, const Workers& workers);

}  // namespace heptrkx
