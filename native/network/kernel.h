// The kernel's interface. It knows nothing of TensorFlow, so it can be compiled for one CPU type
// and tested alone. Matrices are row-major float32, and a null pointer means "absent".
//
// Results depend on the inputs and the vector width alone, never on the number of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace heptrkx {

struct Workers {
  int count;
  // Calls task(0) ... task(tasks - 1) on any threads, and returns when all have finished.
  std::function<void(int tasks, const std::function<void(int)>& task)> run;
};

struct Matrix {
  const float* data;
  int width;
};

// Arrays with one member for each end of an edge hold the receiver's, then the sender's.
constexpr int kEnds = 2;

struct Edges {
  const int32_t* ends[kEnds];
  int64_t nodes;
};

// In kBfloat16 the factors of a product are rounded to that type, where the weight matrix has at
// least kLeastForBfloat16 rows and columns. Sums, and all that is stored, stay float32.
enum class Precision { kFloat32, kBfloat16 };
constexpr int kLeastForBfloat16 = 32;

enum class Activation { kRelu, kSilu };
enum class Finish { kLinear, kRelu, kNorm };
constexpr float kNormEpsilon = 1e-5f;

// A two-layer perceptron over rows, which are edges or nodes:
//   first  = [inputs...] w1 + b1 + addend + gathered[0][receivers] + gathered[1][senders]
//   second = activation(first) w2 + b2
//   out    = finish(second) + (inputs[0] if residual) + base
//   sums   = out, summed by receiver and by sender;  scores = out . head
struct Block {
  int64_t rows;
  int hidden, width;
  std::vector<Matrix> inputs;
  const float *w1, *b1, *w2, *b2;
  const float *gain, *shift;     // [width], for kNorm
  const float* head;             // [width], for kRelu
  const float* addend;           // [rows, hidden]
  const float* gathered[kEnds];  // [nodes, hidden]
  const float* base;             // [rows, width]; as `residual`, not for kRelu
  Edges edges;
  Activation activation;
  Finish finish;
  bool residual;
  Precision precision;
};

struct Results {
  float* out;  // may be the memory of `base`, or of inputs[0] if that is as wide
  float* sums[kEnds];
  float* scores;
  float* first;   // [rows, hidden], kept for the backward pass
  float* second;  // [rows, width], likewise, for kNorm
};

struct Upstream {
  const float* out;
  const float* sums[kEnds];
  const float* scores;
  const float* addend;  // its gradient so far, which this block adds to
  // From the forward pass: `first`, and `second` or (for kRelu) `out`. Null rebuilds them by tile.
  const float *kept_first, *kept_second;
};

// inputs[0] or `base` may be the memory of upstream.out, and `addend` that of upstream.addend.
struct Gradients {
  std::vector<float*> inputs;  // empty where none is wanted
  float *w1, *b1, *w2, *b2, *gain, *shift, *head;
  float* addend;
  float* gathered[kEnds];
  float* base;
  // To run a coupling backwards, block.base is the forward pass's `out`, and this receives its
  // `base`. They may be the same memory.
  float* rewound;
};

// The first row whose receiver or sender is not a node, or -1.
int64_t first_bad_edge(const Edges& edges, int64_t rows);

void forward(const Block& block, const Results& results, const Workers& workers);
void backward(const Block& block, const Upstream& upstream, const Gradients& gradients,
              const Workers& workers);

// values[rows, width], summed by receiver and by sender.
void sum_edges(Matrix values, int64_t rows, const Edges& edges, float* const sums[kEnds],
               const Workers& workers);

// outs[k] = input weights[k], and its gradients. upstream[k] is [rows, weights[k].width].
void project(Matrix input, int64_t rows, const std::vector<Matrix>& weights,
             const std::vector<float*>& outs, Precision precision, const Workers& workers);
void project_backward(Matrix input, int64_t rows, const std::vector<Matrix>& weights,
                      const std::vector<const float*>& upstream, float* d_input,
                      const std::vector<float*>& d_weights, Precision precision,
                      const Workers& workers);

int vector_lanes();

const char* bfloat16_method();  // as heptrkx_bfloat16_method

}  // namespace heptrkx
