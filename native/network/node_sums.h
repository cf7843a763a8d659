// Sums of edges' rows into their nodes, in an order that does not depend on the threads.
//
// Each task owns the nodes from its first receiver up to the next task's, and adds to those at
// once, while they are in cache. A row for any other node is set aside, and added when the wave has
// ended. In a graph that arrange.cc has ordered few are.
#pragma once

#include <vector>

#include "tile.h"

namespace heptrkx::network {

// Arrays with one member for each end of an edge hold the receiver's, then the sender's.
constexpr int kEnds = 2;

// One task's part of one sum.
class alignas(kLine) NodeSums {
 public:
  // `tables` have the same stride and width.
  void start(const Rows (&tables)[kEnds], int32_t first_node, int32_t end_node) {
    std::copy_n(tables, kEnds, tables_);
    first_ = first_node, owned_ = end_node - first_node, strays_ = 0;
  }

  HEPTRKX_STAGE void add(const int32_t* receivers, const int32_t* senders, Rows rows) {
    const size_t vectors = padded(rows.width) / kLanes, most = strays_ + rows.count;
    if (aside_.size() < most * vectors) aside_.resize(most * vectors);
    if (nodes_.size() < most) nodes_.resize(most);
    const Rows received = tables_[0], sent = tables_[1];
    const uint32_t first = first_, owned = owned_;
    int strays[kTileRows], count = 0;
    by_columns(rows.width, [&] HEPTRKX_COLUMNS {
      count = 0;
      for (int i = 0; i < rows.count; ++i) {
        const int32_t receiver = receivers[i], sender = senders[i];
        const bool owns_receiver = receiver - first < owned, owns_sender = sender - first < owned;
        Vec row[vectors];
        for (int j = 0; j < vectors; ++j) row[j] = load(rows.row(i) + c + j * kLanes);
        if (owns_receiver) add_vectors(received.row(receiver) + c, row, vectors);
        if (owns_sender) add_vectors(sent.row(sender) + c, row, vectors);
        if (!owns_receiver || !owns_sender) strays[count++] = i;
      }
    });
    for (int k = 0; k < count; ++k, ++strays_) {
      const int i = strays[k];
      nodes_[strays_] = {{receivers[i] - first < owned ? -1 : receivers[i],
                          senders[i] - first < owned ? -1 : senders[i]}};
      for (size_t j = 0; j < vectors; ++j)
        aside_[strays_ * vectors + j] = load(rows.row(i) + j * kLanes);
    }
  }

  // Adds what was set aside for the nodes [begin, stop).
  HEPTRKX_STAGE void add_strays(int32_t begin, int32_t stop) const {
    constexpr size_t kAhead = 8;
    const int width = tables_[0].width, vectors = padded(width) / kLanes;
    auto wanted = [=](int32_t node) { return begin <= node && node < stop; };
    for (size_t i = 0; i < strays_; ++i) {
      if (i + kAhead < strays_ && wanted(nodes_[i + kAhead].of[1]))
        prefetch_row(tables_[1].row(nodes_[i + kAhead].of[1]), width);
      for (int end = 0; end < kEnds; ++end)
        if (const int32_t node = nodes_[i].of[end]; wanted(node))
          add_vectors(tables_[end].row(node), &aside_[i * vectors], vectors);
    }
  }

 private:
  struct Ends {
    int32_t of[kEnds];  // -1 for an end that is done
  };

  Rows tables_[kEnds];
  int32_t first_, owned_;
  size_t strays_;
  std::vector<Vec> aside_;
  std::vector<Ends> nodes_;
};

}  // namespace heptrkx::network
