// Sums of edges' rows into their nodes, in an order that does not depend on the threads.
//
// Each task owns the nodes from its first receiver up to the next task's, and adds to those at
// once, while they are in cache. A row for any other node is set aside, and added when the wave has
// ended. In a graph that arrange.cc has ordered few are.
#pragma once

#include <vector>

#include "kernel.h"
#include "tile.h"

namespace heptrkx {

struct NodeTables {
  Edges edges;
  float* sums[kEnds];
  int width;

  void clear(int64_t begin, int64_t end) const {
    for (float* table : sums) std::fill(table + begin * width, table + end * width, 0.f);
  }
};

// One task's part.
class alignas(kLine) NodeSums {
 public:
  // `aside` has room for a row of each of the task's edges.
  void start(const NodeTables& tables, int32_t first_node, int32_t end_node, float* aside) {
    tables_ = tables, first_ = first_node, owned_ = end_node - first_node, aside_ = aside;
    strays_.clear();
  }

  // Those of the edges from `edge` on.
  HEPTRKX_STAGE void add(int64_t edge, Rows rows) {
    const int32_t* const receivers = tables_.edges.ends[0] + edge;
    const int32_t* const senders = tables_.edges.ends[1] + edge;
    float *const received = tables_.sums[0], *const sent = tables_.sums[1];
    const uint32_t first = first_, owned = owned_;
    with_width(rows.width, [=](auto width) {
      for (int i = 0; i < rows.count; ++i) {
        const int32_t receiver = receivers[i], sender = senders[i];
        const bool owns_receiver = receiver - first < owned, owns_sender = sender - first < owned;
        if (owns_receiver) add_row(received + int64_t(receiver) * width, rows.row(i), width);
        if (owns_sender) add_row(sent + int64_t(sender) * width, rows.row(i), width);
        if (owns_receiver && owns_sender) continue;
        float* to = aside_ + strays_.size() * width;
        across(width, [&] HEPTRKX_LANES { lanes.put(to + c, lanes.get(rows.row(i) + c)); });
        strays_.push_back({{owns_receiver ? -1 : receiver, owns_sender ? -1 : sender}});
      }
    });
  }

  size_t strays() const { return strays_.size(); }

  // What was set aside for the nodes [begin, stop).
  void add_strays(int32_t begin, int32_t stop) const {
    constexpr size_t kAhead = 8;
    auto wanted = [=](int32_t node) { return begin <= node && node < stop; };
    with_width(tables_.width, [&](auto width) {
      for (size_t i = 0; i < strays_.size(); ++i) {
        if (i + kAhead < strays_.size() && wanted(strays_[i + kAhead].nodes[1]))
          for (int c = 0; c < width; c += kLine / 4)
            __builtin_prefetch(tables_.sums[1] + int64_t(strays_[i + kAhead].nodes[1]) * width + c);
        for (int end = 0; end < kEnds; ++end)
          if (const int32_t node = strays_[i].nodes[end]; wanted(node))
            add_row(tables_.sums[end] + int64_t(node) * width, aside_ + i * width, width);
      }
    });
  }

 private:
  struct Stray {
    int32_t nodes[kEnds];  // -1 for an end that is done
  };

  template <class Width>
  HEPTRKX_INLINE static void add_row(float* to, const float* from, Width width) {
    across(width,
           [&] HEPTRKX_LANES { lanes.put(to + c, lanes.get(to + c) + lanes.get(from + c)); });
  }

  NodeTables tables_;
  int32_t first_, owned_;
  float* aside_;
  std::vector<Stray> strays_;
};

}  // namespace heptrkx
