// The point of a track that is closest to the z axis, and its parameters there.
#pragma once

#include "transport.h"

namespace heptrkx {

// A line in the detector's frame. With a direction of 0 it is a point.
struct Target {
  Points point, direction;

  static Target z_axis(const Detector& detector) {
    return {all(local_position(detector, {0, 0, 0})), all(local_direction(detector, {0, 0, 1}))};
  }

  // Moves tracks to their closest approach, and returns the path. One call is exact for a helix
  // around the line's direction, and otherwise a step of Newton's method.
  Reals approach(const Detector& detector, State& state) const {
    const Points offset = (state.position - point).across(direction);
    const Points heading = state.direction.across(direction);
    const Points bending = state.bending(field_at(detector, state.position)).across(direction);
    const Reals rate = larger(bending.length() / heading.length(), all(1e-10));
    const Reals sine = rate * offset.dot(heading);
    const Reals cosine = heading.dot(heading) + offset.dot(bending);
    Reals path;
    for (int lane = 0; lane < kTracks; ++lane) path[lane] = std::atan2(sine[lane], cosine[lane]);
    advance(detector, state, path /= -rate);
    return path;
  }
};

// Writes d0, z0, phi, theta and q/p of one of the tracks, which is at its perigee, with ACTS's
// signs. The covariance is given for deviations in the frame of the `reference` direction.
inline void write_perigee(const Detector& detector, const State& state, const Points& bendings,
                          const Points& reference, const Matrix& covariance, int lane,
                          heptrkx_fit& fit) {
  const auto global = [&](const Point& local) { return global_direction(detector, local); };
  const Point position = global(lane_of(state.position, lane)) + point_at(detector.origin);
  const Point bending = global(lane_of(bendings, lane)), flat = position.across({0, 0, 1});
  const auto [along, u, v] = Frame<double>::of(global(lane_of(state.direction, lane)));
  const double sine = along.radius();
  const double values[] = {position.dot(u), position.z, std::atan2(along.y, along.x),
                           std::atan2(sine, along.z), state.qop[lane]};
  std::copy(values, values + kParameters, fit.parameters);

  const auto own = Frame<double>::of(lane_of(reference, lane));
  double jacobian[kParameters][kParameters] = {};
  for (int by = 0; by < kQop; ++by) {
    const Point across = global(by % 2 ? own.v : own.u), none{};
    const Point shift = by < kAngleU ? across : none, turn = by < kAngleU ? none : across;
    const double longer =
        -(shift.across({0, 0, 1}).dot(along) + flat.dot(turn)) / (sine * sine + flat.dot(bending));
    const Point turned = turn + bending * longer;
    jacobian[0][by] = shift.dot(u), jacobian[1][by] = shift.z + along.z * longer;
    jacobian[2][by] = turned.dot(u) / sine, jacobian[3][by] = -turned.dot(v);
  }
  jacobian[kQop][kQop] = 1;
  for (int a = 0, at = 0; a < kParameters; ++a) {
    double row[kParameters] = {};
    for (int i = 0; i < kParameters; ++i)
      for (int j = 0; j < kParameters; ++j) row[j] += jacobian[a][i] * covariance[i][j][lane];
    for (int b = a; b < kParameters; ++b, ++at) {
      fit.covariance[at] = 0;
      for (int j = 0; j < kParameters; ++j) fit.covariance[at] += row[j] * jacobian[b][j];
    }
  }
}

}  // namespace heptrkx
