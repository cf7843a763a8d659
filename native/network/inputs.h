// What is done to a graph before its first block. As kernel.h, it knows nothing of TensorFlow.
#pragma once

#include "kernel.h"

namespace heptrkx {

// The same graphs with other numbers. Rows are the given index of each new one, and places are the
// reverse.
struct Arrangement {
  int32_t *node_rows, *node_places, *edge_rows, *edge_places;
  int32_t* ends[kEnds];
};

// Orders each graph's nodes by angle, and then all edges by receiver, so that the nodes of
// neighbouring edges are near each other in memory. With null `angles` the nodes stay.
void arrange(const Edges& edges, int64_t rows, const float* angles,
             const std::vector<int32_t>& graph_nodes, const Arrangement& to);

// heptrkx/engines/formula.py lists these in the same order.
enum class Operation {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kGreater,  // 1 or 0
  kSquare,
  kRoot,
  kInverseRoot,
  kAbsolute,
  kSign,
  kLog,
  kFloor,
  kCount
};

// Arithmetic on the two ends of an edge. Values are numbered: the receiver's columns, the sender's,
// the constants, and then each step's result.
struct Formula {
  struct Step {
    Operation operation;
    int left, right;
  };
  int columns;
  std::vector<float> constants;
  std::vector<Step> steps;
  std::vector<int> results;

  // Whether each step is known, and reads only values that come before it.
  bool is_sound() const;
};

// out[rows, results] from the nodes' columns, each of which is [nodes].
void evaluate(const Formula& formula, const std::vector<const float*>& columns, const Edges& edges,
              int64_t rows, float* out, const Workers& workers);

}  // namespace heptrkx
