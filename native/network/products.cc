// Which kind of product a layer takes: dense, sparse, or in bfloat16 on vectors or on AMX.
#include <cmath>

#include "amx.h"
#include "sparse.h"

namespace heptrkx {
namespace {

struct LeftPairs;
struct RightPairs;
struct TurnedPairs;

bool in_pairs(Method method, int depth, int width) {
  return method.precision == Precision::kBfloat16 && std::min(depth, width) >= kLeastForBfloat16;
}

// A row's values are paired a vector at a time: value k with value k + kLanes.
int pairs_in(int width) { return ceil_div(width, 2 * kLanes) * kLanes; }

HEPTRKX_INLINE Vec part_of(const float* row, int c, int width) {
  return c + kLanes <= width ? load(row + c) : c < width ? Tail{width - c}.get(row + c) : Vec{};
}

Rows paired_along_rows(Rows rows) {
  const int pairs = pairs_in(rows.width);
  float* const to = scratch<LeftPairs>(size_t(kTileRows) * pairs);
  with_width(rows.width, [=](auto width) {
    for (int i = 0; i < rows.count; ++i)
      for (int c = 0; c < width; c += 2 * kLanes)
        store(to + i * pairs + c / 2,
              pair(part_of(rows.row(i), c, width), part_of(rows.row(i), c + kLanes, width)));
  });
  return {to, pairs, rows.count, pairs};
}

// Each even row with the next, and then rows of zeros up to `count`.
template <class Purpose>
Rows paired_across_rows(Rows rows, int count) {
  const int stride = Tile::stride_for(rows.width);
  float* const to = scratch<Purpose>(size_t(kTileRows / 2) * stride);
  with_width(rows.width, [=](auto width) {
    for (int i = 0; i < rows.count; i += 2)
      across(width, [&] HEPTRKX_LANES {
        const Vec next = i + 1 < rows.count ? lanes.get(rows.row(i + 1) + c) : Vec{};
        store(to + i / 2 * stride + c, pair(lanes.get(rows.row(i) + c), next));
      });
  });
  std::fill(to + ceil_div(rows.count, 2) * stride, to + count * stride, 0.f);
  return {to, stride, count, rows.width};
}

Product outer_products(Rows left, Rows right, float* to) {
  const int stride = Tile::stride_for(right.width);
  return {left.data,  left.stride,         right.data,   right.stride, kPanelWidth, left.width,
          left.count, padded(right.width), {to, stride}, to,           stride};
}

void add_paired_outer_products(Rows left, Rows right, float* to, Lookahead& ahead) {
  int count = ceil_div(left.count, 2);
#ifdef HEPTRKX_AMX
  const bool on_amx = amx::serves(left.width, padded(count), padded(right.width));
  if (on_amx) count = padded(count);
#endif
  Product p = outer_products(paired_across_rows<LeftPairs>(left, count),
                             paired_across_rows<RightPairs>(right, count), to);
#ifdef HEPTRKX_AMX
  if (on_amx) {
    float* const turned = scratch<TurnedPairs>(size_t(kTileRows / 2) * left.width);
    amx::transpose(p.a, p.a_stride, count, left.width, turned);
    p.a = turned, p.a_stride = count;
    return amx::multiply(p, ahead);
  }
#endif
  multiply_dense<Pairs, true>(p, ahead);
}

// Both kinds of product on small whole numbers, for which bfloat16 is exact.
bool bfloat16_is_right() {
  constexpr int kSize = 64, kStride = Tile::stride_for(kSize);
  std::vector<float> a(kSize * kStride), w(kSize * kSize), found[2];
  for (size_t i = 0; i < a.size(); ++i) a[i] = int(i * i % 23) - 11;
  for (size_t i = 0; i < w.size(); ++i) w[i] = int(i * i % 19) - 9;
  Lookahead ahead;
  for (Precision precision : {Precision::kFloat32, Precision::kBfloat16}) {
    std::vector<float>& c = found[precision == Precision::kBfloat16] = a;
    const Rows rows{a.data(), kStride, 48, kSize};
    Weight::of(w.data(), kSize, kSize, {precision, false})
        .multiply(rows, {w.data(), 0}, c.data(), kStride, ahead);
    add_outer_products(rows, {a.data() + kStride, kStride, 48, kSize}, c.data(), {precision, false},
                       ahead);
  }
  return found[0] == found[1];
}

}  // namespace

Weight::Weight(const float* data, ptrdiff_t depth_step, ptrdiff_t width_step, int depth, int width,
               Method method)
    : width_(width), paired_(in_pairs(method, depth, width)), skips_zeros_(method.skips_zeros) {
  auto part = [=](int k, int j) {
    if (k >= depth || j >= width) return Vec{};
    if (width_step == 1) return part_of(data + k * depth_step, j, width);
    Vec v{};
    for (int i = 0; i < std::min(kLanes, width - j); ++i) v[i] = data[k + (j + i) * width_step];
    return v;
  };
  steps_ = paired_ ? pairs_in(depth) : depth;
  const int panel_width = std::min(kPanelWidth, padded(width));
  panels_.reserve(ceil_div(width, panel_width) * steps_ * panel_width / kLanes);
  for (int panel = 0; panel < width; panel += panel_width)
    for (int step = 0; step < steps_; ++step)
      for (int j = panel; j < panel + panel_width; j += kLanes) {
        const int k = step + step / kLanes * kLanes;
        panels_.push_back(paired_ ? pair(part(k, j), part(k + kLanes, j)) : part(step, j));
      }
}

void Weight::multiply(Rows left, Start start, float* to, ptrdiff_t stride, Lookahead& ahead) const {
  if (paired_) left = paired_along_rows(left);
  const int panel_width = std::min(kPanelWidth, padded(width_));
  const Product p{left.data,
                  left.stride,
                  reinterpret_cast<const float*>(panels_.data()),
                  panel_width,
                  ptrdiff_t(steps_) * panel_width,
                  left.count,
                  steps_,
                  padded(width_),
                  start,
                  to,
                  stride};
#ifdef HEPTRKX_AMX
  if (paired_ && amx::serves(p.rows, p.depth, p.width)) return amx::multiply(p, ahead);
#endif
  if (paired_) return multiply_dense<Pairs, false>(p, ahead);
  if (skips_zeros_ && SparseRows::pays(left, p.width)) return SparseRows(left).multiply(p, ahead);
  multiply_dense<Singles, false>(p, ahead);
}

void add_outer_products(Rows left, Rows right, float* to, Method method, Lookahead& ahead) {
  if (in_pairs(method, left.width, right.width))
    return add_paired_outer_products(left, right, to, ahead);
  const Product p = outer_products(left, right, to);
  if (method.skips_zeros && SparseRows::pays(left, p.width))
    return SparseRows(left).add_transposed(p, ahead);
  multiply_dense<Singles, true>(p, ahead);
}

const char* bfloat16_method() {
  if (!bfloat16_is_right()) return nullptr;
#ifdef HEPTRKX_AMX
  if (amx::permitted()) return "AMX";
#endif
#ifdef HEPTRKX_AVX512_BF16
  return "AVX512-BF16";
#else
  return "emulation";
#endif
}

}  // namespace heptrkx
