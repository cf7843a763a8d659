// Which surface a track crosses next, along its local helix.
#pragma once

#include "placed_hits.h"

namespace heptrkx {

// The next stop on a track's way. Without one the surface is -1.
struct Leg {
  int32_t surface = -1;
  double path = INFINITY;
  float inside = 1;  // the chance that the surface covers the place
};

// It takes the field to be along z, or else the track to turn little. A surface without hits is
// passed by, since it is no part of this event.
class Navigator {
 public:
  explicit Navigator(const PlacedHits& hits) : detector_(hits.detector) {
    for (int32_t at = 0; at < detector_.n_surfaces; ++at) {
      const Surface& surface = detector_.surfaces[at];
      if (surface.shape > SHAPE_DISK || !hits.surfaces[at].end) continue;
      std::vector<Group>& groups = groups_[surface.shape];
      innermost_ = smaller(innermost_, surface.shape == SHAPE_DISK ? surface.low : surface.at);
      if (groups.empty() || groups.back().count == kLanes) groups.emplace_back();
      Group& group = groups.back();
      const int lane = group.count++;
      group.number[lane] = at, group.at[lane] = surface.at,
      group.depth[lane] = hits.surfaces[at].depth;
      group.low[lane] = surface.low, group.high[lane] = surface.high;
    }
  }

  // From a place on the surface `own`. It looks half a turn ahead, and for a track that is traced
  // back into the beam pipe only that far.
  Leg next(const Point& position, const Point& direction, const Point& bending, int32_t own,
           bool goes_back) const {
    const Point p = position.across({0, 0, 1}), t = direction.across({0, 0, 1});
    const float rate = larger(bending.radius() / t.length(), 1e-7), outwards = p.dot(t);
    const float r2 = p.dot(p), curving = t.dot(t) + p.dot(bending), z = position.z,
                rise = direction.z;
    Leg leg{-1, smaller(kPi / rate, kLongestPath)};
    if (goes_back) {
      const double path = std::atan2(-rate * outwards, curving) / rate;
      const double nearest = (p + (t + bending * (path / 2)) * path).radius();
      if (nearest < innermost_) leg.path = smaller(path, leg.path);
    }

    // `slope` is how far along the surface the track moves for each mm through it.
    const auto choose = [&](const Group& group, Lanes path, Lanes along, Lanes slope) {
      const Lanes margin = kMargin + kMarginAMm * path + group.depth * lower(slope, Lanes{} + 10);
      const Lanes inside = lower(along - group.low, group.high - along) / margin;
      uint32_t bits = at_most(Lanes{} + 1e-3f, path) & at_most(path, Lanes{} + float(leg.path)) &
                      at_most(Lanes{} - 1, inside) & ((1u << group.count) - 1);
      while (bits) {  // the nearest first
        int lane = __builtin_ctz(bits);
        for (uint32_t rest = bits; rest &= rest - 1;)
          lane = path[__builtin_ctz(rest)] < path[lane] ? __builtin_ctz(rest) : lane;
        bits ^= 1u << lane;
        const Surface& surface = detector_.surfaces[int32_t(group.number[lane])];
        const float chance =
            !~surface.sectors
                ? chance_of(inside[lane])
                : chance_in_sectors(surface, p + (t + bending * (path[lane] / 2)) * path[lane],
                                    along[lane], margin[lane]);
        if (chance > 0) leg = {int32_t(group.number[lane]), path[lane], chance}, bits = 0;
      }
    };
    for (const Group& group : groups_[SHAPE_BARREL]) {
      // In w = tan(rate * path / 2) * 2 / rate, the distance from the axis gives a quadratic.
      const Lanes c = r2 - group.at * group.at, a = curving + c * (rate * rate / 4);
      const Lanes radial = root(outwards * outwards - a * c);
      const Lanes sum = -outwards - radial * std::copysign(1.f, outwards), near = c / sum;
      const Lanes w = (near > 0) & (group.number != float(own)) ? near : sum / a;
      const Lanes path = arc_tangent(w * (rate / 2)) * (2 / rate);
      choose(group, path, z + rise * path, std::fabs(rise) * group.at / radial);
    }
    const std::vector<Group>& disks = groups_[SHAPE_DISK];
    for (size_t at = 0; at < disks.size(); ++at) {  // they are mostly numbered along z
      const Group& group = disks[rise < 0 ? disks.size() - 1 - at : at];
      const Lanes path = group.number != float(own) ? (group.at - z) * (1 / rise) : Lanes{};
      if (!(at_most(Lanes{} + 1e-3f, path) & at_most(path, Lanes{} + float(leg.path)))) continue;
      const Lanes half = path * (rate / 2), s = half * half;
      const Lanes chord = path * (1 - s * (1.f / 6) * (1 - s * (1.f / 20) * (1 - s * (1.f / 42))));
      const Lanes cosine =
          1 - s * 0.5f * (1 - s * (1.f / 12) * (1 - s * (1.f / 30) * (1 - s * (1.f / 56))));
      const Lanes r = root(r2 + chord * (2 * outwards * cosine + curving * chord));
      choose(group, path, r, Lanes{} + float(t.length() / std::fabs(rise)));
    }
    return leg;
  }

 private:
  static constexpr double kLongestPath = 2e4;               // mm
  static constexpr float kMargin = 1, kMarginAMm = 0.025f;  // around a surface's edges

  struct Group {
    Lanes number{}, at{}, low{}, high{}, depth{};
    int count = 0;
  };

  const Detector& detector_;
  double innermost_ = INFINITY;   // the least r of any surface
  std::vector<Group> groups_[2];  // of barrels, and of disks

  // For a place that is so many margins inside a surface's edge.
  static float chance_of(float inside) { return smaller(larger(0.4f + 0.7f * inside, 0.05f), 1.f); }

  // It is 0 where neither the place's own sector nor the nearer of its neighbours reaches.
  static float chance_in_sectors(const Surface& surface, const Point& at, float along,
                                 float margin) {
    const float phi = quick_angle(at.y, at.x), turn = kPi / 32;
    float sum = 0;
    for (const float side : {phi - turn, phi + turn}) {
      const int sector = sector_of(side + (side < -kPi ? 2 * kPi : side > kPi ? -2 * kPi : 0));
      const float inside =
          smaller(along - surface.extents[sector][0], surface.extents[sector][1] - along) / margin;
      if ((surface.sectors >> sector & 1) && inside >= -1) sum += chance_of(inside) / 2;
    }
    return sum;
  }

  // Within 2e-4, by halving the angle twice.
  static Lanes arc_tangent(Lanes x) {
    for (int times = 0; times < 2; ++times) x /= 1 + root(1 + x * x);
    const Lanes s = x * x;
    return 4 * x * (1 - s * (1.f / 3 - s * (1.f / 5 - s * (1.f / 7))));
  }
};

}  // namespace heptrkx
