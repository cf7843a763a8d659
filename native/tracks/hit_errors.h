// The errors of a hit, as seen along a track.
#pragma once

#include "vectors.h"

namespace heptrkx {

// A symmetric matrix over the two offsets across a track.
template <class T>
struct EllipseOf {
  T uu, uv, vv;

  static EllipseOf of(T u, T v) { return {u * u, u * v, v * v}; }
  EllipseOf operator+(const EllipseOf& b) const { return {uu + b.uu, uv + b.uv, vv + b.vv}; }
  EllipseOf operator*(T by) const { return {uu * by, uv * by, vv * by}; }
  T determinant() const { return uu * vv - uv * uv; }
  EllipseOf inverse() const { return EllipseOf{vv, -uv, uu} * (1 / determinant()); }
  // The trace of the product of the two.
  T dot(const EllipseOf& b) const { return uu * b.uu + 2 * uv * b.uv + vv * b.vv; }
  // Returns this, times the other, times this.
  EllipseOf around(const EllipseOf& b) const {
    return {b.dot(of(uu, uv)), b.uu * uu * uv + b.uv * (uu * vv + uv * uv) + b.vv * uv * vv,
            b.dot(of(uv, vv))};
  }
};

using Ellipse = EllipseOf<Reals>;

template <class T>
struct HitErrors {
  EllipseOf<T> by_u, by_v;  // the covariance that each of the two errors gives
  T head_on_share;          // of by_v

  // `u` and `v` are the directions of the errors. heptrkx_surface describes the three variances.
  static HitErrors of(const Frame<T>& frame, const Vector<T>& u, const Vector<T>& v, T variance_u,
                      T variance_v, T variance_head_on) {
    constexpr double kTilt = 0.04;    // the share of variance_u that counts in every direction
    constexpr double kOneCell = 0.3;  // about the slope at which a track passes into a second cell
    const EllipseOf<T> any_way{T{} + kTilt, T{}, T{} + kTilt};
    const T normal = u.cross(v).dot(frame.along) * kOneCell, aslant = v.dot(frame.along);
    const T nearness = normal * normal / (normal * normal + aslant * aslant + 1e-30);
    const T head_on = variance_head_on * nearness * nearness;
    return {(EllipseOf<T>::of(u.dot(frame.u), u.dot(frame.v)) + any_way) * variance_u,
            EllipseOf<T>::of(v.dot(frame.u), v.dot(frame.v)) * (variance_v + head_on),
            head_on / (variance_v + head_on + 1e-30)};
  }

  EllipseOf<T> total() const { return by_u + by_v; }
};

}  // namespace heptrkx
