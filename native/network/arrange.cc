// Renumbering nodes and edges by two counting sorts.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "inputs.h"

namespace heptrkx {
namespace {

// A stable sort of `count` items by keys below `bins`. `places` holds the keys at first.
void sort_by_key(int64_t count, int64_t bins, int32_t* places, int32_t* rows) {
  std::vector<int32_t> next(bins + 1);
  for (int64_t i = 0; i < count; ++i) ++next[places[i] + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (int64_t i = 0; i < count; ++i) rows[places[i] = next[places[i]]++] = int32_t(i);
}

// As many equal bins as the graph has nodes, numbered as those are.
void bin_angles(const float* angles, int32_t first, int32_t stop, int32_t* bins) {
  float least = INFINITY, most = -INFINITY;
  for (int32_t i = first; i < stop; ++i)
    least = std::min(least, angles[i]), most = std::max(most, angles[i]);
  const double last = stop - first - 1, scale = last / (double(most) - least);
  for (int32_t i = first; i < stop; ++i) {
    const double bin = (double(angles[i]) - least) * scale;
    bins[i] = first + (bin > 0 ? int32_t(std::min(bin, last)) : 0);  // a NaN goes first
  }
}

}  // namespace

void arrange(const Edges& edges, int64_t rows, const float* angles,
             const std::vector<int32_t>& graph_nodes, const Arrangement& to) {
  std::iota(to.node_places, to.node_places + edges.nodes, 0);
  int32_t first = 0;
  for (const int32_t count : graph_nodes) {
    if (angles) bin_angles(angles, first, first + count, to.node_places);
    first += count;
  }
  sort_by_key(edges.nodes, edges.nodes, to.node_places, to.node_rows);
  for (int64_t i = 0; i < rows; ++i) to.edge_places[i] = to.node_places[edges.ends[0][i]];
  sort_by_key(rows, edges.nodes, to.edge_places, to.edge_rows);
  for (int64_t i = 0; i < rows; ++i)
    for (int end = 0; end < kEnds; ++end)
      to.ends[end][to.edge_places[i]] = to.node_places[edges.ends[end][i]];
}

}  // namespace heptrkx
