// Turning edges outwards, and renumbering nodes and edges by two counting sorts.
#include <cmath>
#include <numeric>

#include "program.h"

namespace heptrkx::network {
namespace {

constexpr int kMostParts = 4;  // of the edges, each of which counts into a table of all nodes

// Orders each graph's nodes by angle, and then all edges by receiver, so that the nodes of
// neighbouring edges are near each other in memory. Later sweeps see the graph in that order.
//
// The first column of `keys` is the angle, if there is one. The others say which of an edge's ends
// comes later, each breaking the ties of those before, and that end becomes the receiver.
class Arrange : public Step {
 public:
  explicit Arrange(Reader& reader)
      : keys_(reader.operand(kOptional | kUnpadded | kAnyRow)),
        has_angle_(reader.number(0, bool(keys_))) {
    reader.require(!reader.sweep().on_edges, "an arrangement needs keys of nodes");
    reader.require(!std::exchange(reader.program().arranges, true), "there are two arrangements");
  }

  void after_sweep(Run& run) const override {
    const int64_t nodes = run.rows[0], edges = run.rows[1];
    int32_t* room = run.room_to_arrange;
    const auto take = [&](int64_t count) { return std::exchange(room, room + count); };
    Node* const listed = reinterpret_cast<Node*>(take(2 * nodes));
    int32_t *node_rows = take(nodes), *places = take(nodes), *counts = take(kMostParts * nodes + 1);
    Edge* const sorted = reinterpret_cast<Edge*>(take(3 * edges));
    int32_t *edge_rows = take(edges), *receivers = take(edges), *senders = take(edges);
    bool* const turned = reinterpret_cast<bool*>(room);
    const Rows keys = keys_ ? run.table(keys_) : Rows{};
    order_nodes(run, keys, counts, places, node_rows);
    for (int64_t i = 0; i < nodes; ++i)
      listed[i] = {places[i], has_angle_ < keys.width ? keys.row(i)[has_angle_] : 0};

    Crew& crew = run.workspace.crew;
    const int parts = edges < 4096 ? 1 : std::min(crew.count(), kMostParts);
    const int32_t *const first = run.ends[0], *const second = run.ends[1];
    crew.run(parts, [&](int part) {
      int32_t* const own = counts + part * nodes;
      std::fill_n(own, nodes, 0);
      for (int64_t i = edges * part / parts, stop = edges * (part + 1) / parts; i < stop; ++i) {
        const Node one = listed[first[i]], other = listed[second[i]];
        const bool differ = std::islessgreater(other.key, one.key);
        const bool turns = differ ? other.key > one.key : comes_later(keys, second[i], first[i]);
        const int32_t swap = (one.place ^ other.place) & -int32_t(turns);
        turned[i] = turns, senders[i] = other.place ^ swap, ++own[receivers[i] = one.place ^ swap];
      }
    });
    for (int32_t node = 0, next = 0; node < nodes; ++node)
      for (int part = 0; part < parts; ++part)
        next += std::exchange(counts[part * nodes + node], next);
    crew.run(parts, [&](int part) {
      int32_t* const next = counts + part * nodes;
      for (int64_t i = edges * part / parts, stop = edges * (part + 1) / parts; i < stop; ++i) {
        constexpr int kAhead = 48;
        __builtin_prefetch(sorted + next[receivers[std::min(i + kAhead, stop - 1)]] + i % 16, 1);
        sorted[next[receivers[i]]++] = {receivers[i], senders[i], int32_t(i)};
      }
    });
    crew.in_parts(edges, parts, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        receivers[i] = sorted[i].receiver, senders[i] = sorted[i].sender,
        edge_rows[i] = sorted[i].row;
    });
    run.ends[0] = receivers, run.ends[1] = senders;
    run.given[0] = node_rows, run.given[1] = edge_rows, run.turned = turned;
  }

 private:
  struct Node {
    int32_t place;
    float key;  // the first, which nearly always decides
  };

  struct Edge {  // whose three numbers then share a cache line as they are put in their place
    int32_t receiver, sender, row;
  };

  // Two hits with the same keys are left to their numbers. Without keys no edge is turned.
  bool comes_later(Rows keys, int32_t node, int32_t other) const {
    for (int c = has_angle_; c < keys.width; ++c) {
      const float own = keys.row(node)[c], theirs = keys.row(other)[c];
      if (own < theirs || own > theirs) return own > theirs;
    }
    return has_angle_ < keys.width && node > other;
  }

  // A stable sort, into as many equal bins of angle as each graph has nodes.
  void order_nodes(const Run& run, Rows keys, int32_t* next, int32_t* places, int32_t* rows) const {
    const int32_t nodes = run.rows[0], graphs = run.arguments.graphs;
    std::iota(places, places + nodes, 0);
    for (int32_t graph = 0, first = 0; has_angle_ && graph < std::max(graphs, 1); ++graph) {
      const int32_t stop = graphs ? first + run.arguments.graph_nodes[graph] : nodes;
      float least = INFINITY, most = -INFINITY;
      for (int32_t i = first; i < stop; ++i)
        least = std::min(least, *keys.row(i)), most = std::max(most, *keys.row(i));
      const double last = stop - first - 1, scale = last / (double(most) - least);
      for (int32_t i = first; i < stop; ++i) {
        const double bin = (double(*keys.row(i)) - least) * scale;
        places[i] = first + (bin > 0 ? int32_t(std::min(bin, last)) : 0);  // a NaN goes first
      }
      first = stop;
    }
    std::fill_n(next, nodes + 1, 0);
    for (int32_t i = 0; i < nodes; ++i) ++next[places[i] + 1];
    std::partial_sum(next, next + nodes, next);
    for (int32_t i = 0; i < nodes; ++i) rows[places[i] = next[places[i]]++] = i;
  }

  const Operand keys_;
  const bool has_angle_;
};

}  // namespace

size_t room_to_arrange(int64_t nodes, int64_t edges) {
  return (4 + kMostParts) * nodes + 1 + 6 * edges + ceil_div(edges, 4);
}

HEPTRKX_STEP(STEP_ARRANGE, Arrange)

}  // namespace heptrkx::network
