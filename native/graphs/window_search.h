// The triplets around one middle hit that pass the windows. windows.py states the same windows.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "hits.h"
#include "lanes.h"

namespace heptrkx {

using Windows = heptrkx_windows;

struct Limits {
  float bend, angle, z0, kink, resolution;
};

// The hits that a pass may use on one layer, by rising phi, repeated on either side of the circle.
// A block of unused values follows them.
struct Layer {
  std::vector<float> phi, r, z;
  std::vector<int32_t> hit;
  float r_low = INFINITY, r_high = -INFINITY, z_low = INFINITY, z_high = -INFINITY;
  std::vector<int32_t> inner, outer;  // the layers that it is paired with
  std::vector<int32_t> bin_starts;    // in equal bins of phi from -2 pi, with about a hit in each
  float bins_per_radian = 0;

  // A place at or a little before the first hit from this phi on, and one after the last up to it.
  int before(float at) const { return bin_starts[bin_of(at)]; }
  int after(float at) const { return bin_starts[bin_of(at) + 1]; }
  int bin_of(float at) const {
    return std::clamp<float>((at + 2 * kPi) * bins_per_radian, 0, bin_starts.size() - 2);
  }
};

inline std::vector<Layer> layers_of(const Event& event, const Windows& windows) {
  std::vector<Layer> layers(event.n_layers);
  for (int32_t at = 0; at < event.n_hits; ++at)
    if (windows.usable[at]) layers[event.layer[at]].hit.push_back(at);
  for (Layer& layer : layers) {
    const size_t count = layer.hit.size();
    layer.hit.resize(3 * count), layer.phi.resize(3 * count), layer.r.resize(3 * count),
        layer.z.resize(3 * count);
    for (size_t at = 0; at < count; ++at) {
      const Hit& hit = event.hits[layer.hit[at]];
      for (int turn = 0; turn < 3; ++turn) {
        const size_t to = at + turn * count;
        layer.phi[to] = hit.phi + (turn - 1) * 2 * kPi;
        layer.r[to] = hit.r, layer.z[to] = hit.z, layer.hit[to] = layer.hit[at];
      }
      layer.r_low = std::min(layer.r_low, hit.r), layer.r_high = std::max(layer.r_high, hit.r);
      layer.z_low = std::min(layer.z_low, hit.z), layer.z_high = std::max(layer.z_high, hit.z);
    }
  }
  for (int from = 0; from < event.n_layers; ++from)
    for (int to = 0; to < event.n_layers; ++to)
      if (windows.paired[from * event.n_layers + to] && layers[from].hit.size() &&
          layers[to].hit.size())
        layers[from].outer.push_back(to), layers[to].inner.push_back(from);
  for (Layer& layer : layers) {
    const int bins = std::clamp<int>(layer.hit.size(), 64, 1 << 20);
    layer.bin_starts.resize(bins + 1), layer.bins_per_radian = bins / (4 * kPi);
    for (const float phi : layer.phi) ++layer.bin_starts[layer.bin_of(phi) + 1];
    std::partial_sum(layer.bin_starts.begin(), layer.bin_starts.end(), layer.bin_starts.begin());
    for (auto* each : {&layer.phi, &layer.r, &layer.z}) each->resize(each->size() + kBlock);
  }
  return layers;
}

// The pairs on one side of a middle hit. Each has three intervals, as a centre and a half width,
// and two pairs make a triplet if all three overlap.
struct Pairs {
  int count = 0;
  std::vector<int32_t> hit;
  std::vector<float> r, dphi, dz, cot, cot_width, slope, slope_width, heading, heading_width;

  void make_room(size_t size) {
    if (hit.size() >= size) return;
    hit.resize(2 * size);
    for (auto* each :
         {&r, &dphi, &dz, &cot, &cot_width, &slope, &slope_width, &heading, &heading_width})
      each->resize(2 * size);
  }
};

class Search {
 public:
  // Time a hit is bounded by these, since events that need more are beyond any use.
  static constexpr int64_t kMostCombinations = 1 << 26, kMostTriplets = 1 << 17;

  Search(const Event& event, const Windows& windows, const std::vector<Layer>& layers)
      : event_(event), windows_(windows), layers_(layers) {}

  // Appends to `found`. False if the hit has more than the limits above.
  bool around(int32_t middle, std::vector<Triplet>& found) {
    const Hit& hit = event_.hits[middle];
    const Layer& own = layers_[event_.layer[middle]];
    if (!windows_.usable[middle] || own.inner.empty()) return true;
    limits_ = reinterpret_cast<const Limits*>(windows_.limits)[event_.layer[middle]];
    pair_up(hit, own.outer, 1, outer_);
    if (!outer_.count) return true;
    pair_up(hit, own.inner, -1, inner_);
    if (int64_t{inner_.count} * outer_.count > kMostCombinations) return false;
    // The longer list is the one to vectorise over.
    const bool swap = inner_.count > outer_.count;
    const Pairs &few = swap ? outer_ : inner_, &many = swap ? inner_ : outer_;
    const size_t limit = found.size() + kMostTriplets;
    for (int i = 0; i < few.count && found.size() <= limit; ++i) {
      const auto overlaps = [&, i](auto centres, auto widths) {
        return [centre = (few.*centres)[i], width = (few.*widths)[i],
                others = (many.*centres).data(), their_widths = (many.*widths).data()](int j) {
          return at_most(magnitude(lanes_at(others + j) - centre),
                         lanes_at(their_widths + j) + width);
        };
      };
      const auto in_cot = overlaps(&Pairs::cot, &Pairs::cot_width);
      const auto in_slope = overlaps(&Pairs::slope, &Pairs::slope_width);
      const auto in_heading = overlaps(&Pairs::heading, &Pairs::heading_width);
      where(
          many.count, [=](int j) { return in_cot(j) & in_slope(j) & in_heading(j); },
          [&](int j) {
            found.push_back(swap ? Triplet{{many.hit[j], middle, few.hit[i]}}
                                 : Triplet{{few.hit[i], middle, many.hit[j]}});
          });
    }
    return found.size() <= limit;
  }

 private:
  // How far in r a line from the beam spot can go from `hit`, outwards if `way` is 1 and inwards
  // if it is -1, and end within the layer's extent. Not above 0 if it cannot.
  float furthest(const Hit& hit, const Layer& layer, float way) const {
    float near = std::max(0.f, way > 0 ? layer.r_low - hit.r : hit.r - layer.r_high);
    float far = way > 0 ? layer.r_high - hit.r : hit.r - layer.r_low;
    const auto keep = [&](float rate, float most) {  // distances d with d * rate <= most
      if (rate > 0) far = std::min(far, most / rate);
      if (rate < 0) near = std::max(near, most / rate);
    };
    keep((way * hit.z - limits_.z0) / hit.r, layer.z_high - hit.z + 0.01f);
    keep((-way * hit.z - limits_.z0) / hit.r, hit.z - layer.z_low + 0.01f);
    return near <= far ? far : 0;
  }

  void pair_up(const Hit& hit, const std::vector<int32_t>& others, float way, Pairs& pairs) const {
    const float bend = limits_.bend, angle = limits_.angle, z0 = limits_.z0;
    const float kink = limits_.kink, resolution = limits_.resolution;
    const float r = hit.r, phi = hit.phi, z = hit.z;
    int count = 0;
    for (const int32_t other : others) {
      const Layer& layer = layers_[other];
      const float far = furthest(hit, layer, way);
      if (!(far > 0)) continue;
      const float r_in = way > 0 ? r : r - far, r_out = way > 0 ? r + far : r;
      const float reach =
          std::min(far * (bend + angle / r_out) + resolution / r_in + 1e-5f, kPi / 2);
      const int first = layer.before(phi - reach), size = layer.after(phi + reach) - first;
      pairs.make_room(count + size + kBlock);
      const float *phis = &layer.phi[first], *rs = &layer.r[first], *zs = &layer.z[first];
      const int32_t* ids = layer.hit.data() + first;
      int32_t* to_hit = pairs.hit.data();
      float *to_r = pairs.r.data(), *to_dphi = pairs.dphi.data(), *to_dz = pairs.dz.data();
      where(
          size,
          [=](int j) {  // multiplied through by dr and both radii
            const Lanes other = lanes_at(rs + j), dr = way * (other - r), both = other * r;
            const Lanes inner = lower(other, Lanes{} + r), outer = higher(other, Lanes{} + r);
            return ~at_most(dr, Lanes{}) &
                   at_most(magnitude(z * other - r * lanes_at(zs + j)), z0 * dr) &
                   at_most(magnitude(lanes_at(phis + j) - phi) * both,
                           dr * (bend * both + angle * inner) + resolution * outer);
          },
          [&](int j) {
            to_hit[count] = ids[j], to_r[count] = rs[j];
            to_dphi[count] = way * (phis[j] - phi), to_dz[count++] = way * (zs[j] - z);
          });
    }
    pairs.count = count;
    const float *rs = pairs.r.data(), *dphis = pairs.dphi.data(), *dzs = pairs.dz.data();
    float *cot = pairs.cot.data(), *cot_width = pairs.cot_width.data();
    float *slope = pairs.slope.data(), *slope_width = pairs.slope_width.data();
    float *heading = pairs.heading.data(), *heading_width = pairs.heading_width.data();
#pragma GCC ivdep
    for (int j = 0; j < count; ++j) {
      const float dr = way * (rs[j] - r), both = rs[j] * r;
      const float chord = std::sqrt(dr * dr + both * dphis[j] * dphis[j]), per_chord = 1 / chord;
      const float per_all = 1 / (dr * both);
      cot[j] = dzs[j] * per_chord;
      cot_width[j] = (kink + resolution * per_chord) * std::sqrt(1 + cot[j] * cot[j]);
      slope[j] = dphis[j] * both * per_all;
      slope_width[j] = (angle * dr * dr + resolution * std::max(rs[j], r)) * per_all;
      heading[j] = rs[j] * dphis[j] * per_chord;
      heading_width[j] = bend * chord + resolution * per_chord;
    }
  }

  const Event& event_;
  const Windows& windows_;
  const std::vector<Layer>& layers_;
  Limits limits_{};
  Pairs inner_, outer_;
};

}  // namespace heptrkx
