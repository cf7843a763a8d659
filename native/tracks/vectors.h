// Vectors in space, of one track or of as many tracks side by side as this CPU computes at once.
#pragma once

#include <cmath>
#include <utility>

#include "../graphs/lanes.h"

namespace heptrkx {

constexpr double kPi = 3.14159265358979323846;
constexpr int kTracks = kLanes / 2;
typedef double Reals __attribute__((vector_size(8 * kTracks)));

inline Reals all(double value) { return Reals{} + value; }

template <class Value, int... kLane>
Reals lanes_of(Value value, std::integer_sequence<int, kLane...>) {
  return Reals{value(kLane)...};
}
// Gathers value(lane) in registers. A loop would go through memory, and stall on reading it back.
template <class Value>
Reals lanes_of(Value value) {
  return lanes_of(value, std::make_integer_sequence<int, kTracks>());
}

inline bool any(Reals values) {
#if defined(__AVX512F__)
  return _mm512_cmp_pd_mask(values, Reals{}, _CMP_NEQ_UQ);
#else
  bool found = false;
  for (int lane = 0; lane < kTracks; ++lane) found |= values[lane] != 0;
  return found;
#endif
}

inline double root(double value) { return std::sqrt(value); }
inline Reals root(Reals values) {
#if defined(__AVX512F__)  // for which GCC would split the loop in two
  return _mm512_sqrt_pd(values);
#else
  for (int lane = 0; lane < kTracks; ++lane) values[lane] = std::sqrt(values[lane]);
  return values;
#endif
}

inline Lanes root(Lanes values) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(values);
#else
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = std::sqrt(values[lane]);
  return values;
#endif
}

// Where `a` is NaN, both of these return `b`.
template <class T>
T larger(T a, T b) {
  return a > b ? a : b;
}
template <class T>
T smaller(T a, T b) {
  return a < b ? a : b;
}
template <class T>
T absolute(T a) {
  return a < 0 ? -a : a;
}

// Within 0.002 radians.
inline float quick_angle(float y, float x) {
  const float least = smaller(std::fabs(x), std::fabs(y)),
              most = larger(std::fabs(x), std::fabs(y));
  const float t = least / (most + 1e-30f),
              within = t * (0.7854f + (1 - t) * (0.2447f + 0.0663f * t));
  const float turned = std::fabs(y) > std::fabs(x) ? float(kPi / 2) - within : within;
  return std::copysign(x < 0 ? float(kPi) - turned : turned, y);
}

template <class T>
struct Vector {
  T x, y, z;

  Vector operator+(const Vector& b) const { return {x + b.x, y + b.y, z + b.z}; }
  Vector operator-(const Vector& b) const { return {x - b.x, y - b.y, z - b.z}; }
  template <class Factor>
  Vector operator*(Factor by) const {
    return {x * by, y * by, z * by};
  }
  T dot(const Vector& b) const { return x * b.x + y * b.y + z * b.z; }
  Vector cross(const Vector& b) const {
    return {y * b.z - z * b.y, z * b.x - x * b.z, x * b.y - y * b.x};
  }
  T length() const { return root(dot(*this)); }
  T radius() const { return root(x * x + y * y); }
  Vector unit() const { return *this * (1 / root(dot(*this) + 1e-200)); }
  Vector across(const Vector& axis) const { return *this - axis * dot(axis); }
};

using Point = Vector<double>;
using Points = Vector<Reals>;

inline Point point_at(const double* xyz) { return {xyz[0], xyz[1], xyz[2]}; }
inline void write_point(const Point& point, double* xyz) {
  xyz[0] = point.x, xyz[1] = point.y, xyz[2] = point.z;
}
inline Points all(const Point& point) { return {all(point.x), all(point.y), all(point.z)}; }
inline Point lane_of(const Points& points, int lane) {
  return {points.x[lane], points.y[lane], points.z[lane]};
}
inline void set_lane(Points& points, int lane, const Point& point) {
  points.x[lane] = point.x, points.y[lane] = point.y, points.z[lane] = point.z;
}

// The unit vector around the z axis. On the axis it is that along y.
template <class T>
Vector<T> around_axis(const Vector<T>& at) {
  return Vector<T>{-at.y, at.x + 1e-30, T{}}.unit();
}

// A track's direction and two more across it: u around the z axis, and v towards rising z.
template <class T>
struct Frame {
  Vector<T> along, u, v;

  static Frame of(const Vector<T>& direction) {
    const Vector<T> u = around_axis(direction);
    return {direction, u, direction.cross(u)};
  }
};

}  // namespace heptrkx
