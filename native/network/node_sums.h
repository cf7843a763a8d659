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
    uint32_t farthest = 0;
    for (int i = 0; i < rows.count; ++i)
      farthest = std::max({farthest, receivers[i] - first, senders[i] - first});
    if (farthest < owned) {
      by_columns(rows.width, [&] HEPTRKX_COLUMNS {
        // Neighbouring edges mostly share a receiver, so each would wait for the last one's sum.
        // The two halves of the tile take turns instead.
        const auto add_row = [&](int i) __attribute__((always_inline)) {
          Vec row[vectors];
          unrolled<vectors>([&] HEPTRKX_EACH(j) { row[j] = load(rows.row(i) + c + j * kLanes); });
          add_vectors(received.row(receivers[i]) + c, row),
              add_vectors(sent.row(senders[i]) + c, row);
        };
        const int half = rows.count / 2;
        for (int i = 0; i < half; ++i) add_row(i), add_row(half + i);
        if (rows.count % 2) add_row(rows.count - 1);
      });
      return;
    }
    // Which ends are owned is hard to predict, so no branch depends on it. The place for the next
    // stray takes every row, and also every sum that is not due yet.
    const size_t width = padded(rows.width);
    float* const aside = reinterpret_cast<float*>(aside_.data());
    Ends* const nodes = nodes_.data();
    size_t strays = strays_;
    for (int i = 0; i < rows.count; ++i) {
      const int32_t receiver = receivers[i], sender = senders[i];
      const int32_t receiver_owned = -(receiver - first < owned),
                    sender_owned = -(sender - first < owned);
      float* const spare = aside + strays * width;
      const auto place = [=](const float* own, intptr_t is_owned) {
        const uintptr_t other = reinterpret_cast<uintptr_t>(spare);
        return reinterpret_cast<float*>(other ^
                                        ((other ^ reinterpret_cast<uintptr_t>(own)) & is_owned));
      };
      float* const to_receiver = place(received.row(receiver), receiver_owned);
      float* const to_sender = place(sent.row(sender), sender_owned);
      by_columns(rows.width, [&] HEPTRKX_COLUMNS {
        Vec row[vectors];
        unrolled<vectors>([&] HEPTRKX_EACH(j) { row[j] = load(rows.row(i) + c + j * kLanes); });
        add_vectors(to_receiver + c, row), add_vectors(to_sender + c, row);
        unrolled<vectors>([&] HEPTRKX_EACH(j) { store(spare + c + j * kLanes, row[j]); });
      });
      nodes[strays] = {{receiver | receiver_owned, sender | sender_owned}};
      strays += 1 + (receiver_owned & sender_owned);
    }
    strays_ = strays;
  }

  Rows tables_[kEnds];
  int32_t first_, owned_;
  size_t strays_;
  std::vector<Vec> aside_;
  std::vector<Ends> nodes_;
};

}  // namespace heptrkx::network
