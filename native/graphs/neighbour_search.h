// The triplets around one middle hit, from the pairs that the embedding found.
#pragma once

#include <algorithm>
#include <vector>

#include "general_features.h"
#include "lanes.h"

namespace heptrkx::general {

using Neighbours = heptrkx_neighbours;

class Search {
 public:
  Search(const Event& event, const Neighbours& neighbours)
      : event_(event), neighbours_(neighbours) {}

  bool around(int32_t middle, std::vector<Triplet>& found) {
    const int32_t* outer = neighbours_.later + neighbours_.later_starts[middle];
    const int count = neighbours_.later_starts[middle + 1] - neighbours_.later_starts[middle];
    for (auto* each : {&u_, &v_, &w_, &slack_, &misfit_}) each->resize(count + kBlock);
    for (int j = 0; j < count; ++j) {
      const Step next = step(middle, outer[j]);
      u_[j] = next.direction.u, v_[j] = next.direction.v, w_[j] = next.direction.w;
      slack_[j] = next.slack;
    }
    const Vector field =
        Vector{event_.field[0], event_.field[1], event_.field[2]} * (1 / neighbours_.along_field);
    const float per_square = 1 / (neighbours_.in_all * neighbours_.in_all);
    const int64_t* starts = neighbours_.earlier_starts;
    for (int64_t at = starts[middle]; count && at < starts[middle + 1]; ++at) {
      const int32_t inner = neighbours_.earlier[at];
      const Step last = step(inner, middle);
      const float *u = u_.data(), *v = v_.data(), *w = w_.data(), *slack = slack_.data();
      float* misfit = misfit_.data();
#pragma GCC ivdep
      for (int j = 0; j < count; ++j) {
        const Vector change = Vector{u[j], v[j], w[j]} - last.direction;
        const float along = dot(change, field), room = 1 + last.slack + slack[j];
        misfit[j] = (along * along + dot(change, change) * per_square) / (room * room);
      }
      passed_.clear();
      where(
          count, [=](int j) { return at_most(lanes_at(misfit + j), Lanes{} + 1); },
          [&, is_free = neighbours_.is_free](int j) {
            if (!is_free || is_free[inner] || is_free[middle] || is_free[outer[j]])
              passed_.emplace_back(misfit[j], outer[j]);
          });
      if (passed_.size() > size_t(neighbours_.most)) {
        std::nth_element(passed_.begin(), passed_.begin() + neighbours_.most, passed_.end());
        passed_.resize(neighbours_.most);
      }
      for (const auto& each : passed_) found.push_back({{inner, middle, each.second}});
    }
    return true;
  }

 private:
  struct Step {
    Vector direction;
    float slack;
  };

  Step step(int32_t from, int32_t to) const {
    const Hit &a = event_.hits[from], &b = event_.hits[to];
    const Vector chord{b.u - a.u, b.v - a.v, b.w - a.w};
    const float per_length = 1 / length(chord);
    return {chord * per_length, neighbours_.short_step * per_length};
  }

  const Event& event_;
  const Neighbours& neighbours_;
  std::vector<float> u_, v_, w_, slack_, misfit_;
  std::vector<std::pair<float, int32_t>> passed_;
};

}  // namespace heptrkx::general
