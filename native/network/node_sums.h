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

  void add(const int32_t* receivers, const int32_t* senders, Rows rows) {
    const size_t vectors = padded(rows.width) / kLanes, most = strays_ + rows.count;
    if (aside_.size() < most * vectors) aside_.resize(most * vectors);
    if (nodes_.size() < most) nodes_.resize(most);
    with_fixed_width([&](auto... all) { add_rows(receivers, senders, all...); }, rows, tables_[0],
                     tables_[1]);
  }

  // Adds what was set aside for the nodes [begin, stop).
  HEPTRKX_STAGE void add_strays(int32_t begin, int32_t stop) const {
    constexpr size_t kAhead = 8;
    const auto wanted = [=](int32_t node) { return begin <= node && node < stop; };
    const auto add_all = [=](auto received, auto sent) {
      const float* const aside = reinterpret_cast<const float*>(aside_.data());
      const Ends* const nodes = nodes_.data();
      const size_t strays = strays_, width = padded(sent.width);
      for (size_t i = 0; i < strays; ++i) {
        if (i + kAhead < strays && wanted(nodes[i + kAhead].of[1]))
          prefetch_row(sent.row(nodes[i + kAhead].of[1]), width);
        for (int end = 0; end < kEnds; ++end)
          if (wanted(nodes[i].of[end])) {
            float* const to = (end ? sent : received).row(nodes[i].of[end]);
            for (size_t c = 0; c < width; c += kLanes)
              store(to + c, load(to + c) + load(aside + i * width + c));
          }
      }
    };
    with_fixed_width(add_all, tables_[0], tables_[1]);
  }

 private:
  struct Ends {
    int32_t of[kEnds];  // -1 for an end that is done
  };

  template <class Any>
  HEPTRKX_STAGE void add_rows(const int32_t* receivers, const int32_t* senders, Any rows,
                              Any received, Any sent) {
    const uint32_t first = first_, owned = owned_;
    // Which ends are owned is hard to predict, so no branch depends on it. A sum that is not due
    // yet goes to a spare row, which the edge itself then overwrites if it has to be set aside.
    const int64_t width = padded(rows.width);
    float* const spare = reinterpret_cast<float*>(aside_.data()) + strays_ * width;
    uintptr_t places[kEnds][kTileRows];
    uint8_t is_stray[kTileRows] = {};
    unrolled<kEnds>([&] HEPTRKX_EACH(end) {
      const int32_t* const nodes = end ? senders : receivers;
      for (int i = 0; i < rows.count; ++i) {
        const bool is_owned = nodes[i] - first < owned;
        places[end][i] = is_owned ? uintptr_t((end ? sent : received).row(nodes[i]))
                                  : uintptr_t(spare + i % 4 * width);
        is_stray[i] |= !is_owned;
      }
    });
    by_columns(rows.width, [&] HEPTRKX_COLUMNS {
      const auto add_row = [&](int i) __attribute__((always_inline)) {
        Vec row[vectors];
        unrolled<vectors>([&] HEPTRKX_EACH(j) { row[j] = load(rows.row(i) + c + j * kLanes); });
        for (const auto& of_end : places) add_vectors(reinterpret_cast<float*>(of_end[i]) + c, row);
      };
      // Neighbouring edges mostly share a receiver, so each would wait for the last one's sum. The
      // thirds of the tile take turns instead.
      const int third = rows.count / 3;
      for (int i = 0; i < third; ++i) add_row(i), add_row(third + i), add_row(2 * third + i);
      for (int i = 3 * third; i < rows.count; ++i) add_row(i);
    });
    uint8_t strays[kTileRows];
    int count = 0;
    for (int i = 0; i < rows.count; ++i) strays[count] = i, count += is_stray[i];
    Ends* const nodes = nodes_.data() + std::exchange(strays_, strays_ + count);
    for (int k = 0; k < count; ++k) {
      const int32_t i = strays[k], receiver = receivers[i], sender = senders[i];
      nodes[k] = {{receiver | -(receiver - first < owned), sender | -(sender - first < owned)}};
      for (int c = 0; c < width; c += kLanes) store(spare + k * width + c, load(rows.row(i) + c));
    }
  }

  Rows tables_[kEnds];
  int32_t first_, owned_;
  size_t strays_;
  std::vector<Vec> aside_;
  std::vector<Ends> nodes_;
};

}  // namespace heptrkx::network
