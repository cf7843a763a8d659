// Predicting where tracks cross a layer, with the errors of that.
#include "transport.h"

using namespace heptrkx;

namespace {

constexpr double kLongestPath = 2e4;  // mm

// Returns the path along the local helix to the next crossing, or NaN. A track that starts on a
// barrel next crosses it the other way.
double path_to(const Surface& surface, bool starts_on_it, const Point& position,
               const Point& direction, const Point& bending) {
  if (surface.shape == SHAPE_DISK) {
    const double path = (surface.at - position.z) / direction.z;
    return !starts_on_it && path > 0 && path < kLongestPath ? path : NAN;
  }
  const Point p = position.across({0, 0, 1}), t = direction.across({0, 0, 1});
  const double rate = larger(bending.radius() / t.length(), 1e-9);
  // In w = tan(rate * path / 2) * 2 / rate, the distance from the axis gives a quadratic.
  const double c = p.dot(p) - surface.at * surface.at, b = p.dot(t);
  const double a = t.dot(t) + p.dot(bending) + c * rate * rate / 4;
  const double sum = -b - std::copysign(std::sqrt(b * b - a * c), b);
  const auto path_of = [&](double w) {
    const double path = std::atan(rate * w / 2) * 2 / rate;
    return path > 0 ? path : path + 2 * kPi / rate;
  };
  const double far = path_of(sum / a), path = starts_on_it ? far : smaller(path_of(c / sum), far);
  return path < kLongestPath ? path : NAN;
}

Point normal_of(const Surface& surface, const Point& at) {
  return surface.shape == SHAPE_DISK ? Point{0, 0, 1} : at.across({0, 0, 1}).unit();
}

void predict(const Detector& detector, const heptrkx_track_state* states, const int32_t* surfaces,
             int count, heptrkx_crossing* crossings) {
  State from{};
  Matrix covariance{};
  for (int lane = 0; lane < count; ++lane) {
    const heptrkx_track_state& state = states[lane];
    set_lane(from.position, lane, point_at(state.position));
    set_lane(from.direction, lane, point_at(state.direction));
    from.qop[lane] = state.qop;
    for (int a = 0, at = 0; a < kParameters; ++a)
      for (int b = a; b < kParameters; ++b)
        covariance[a][b][lane] = covariance[b][a][lane] = state.covariance[at++];
  }
  Link link{};
  const Points bending = from.bending(field_at(detector, from.position));
  for (int lane = 0; lane < count; ++lane)
    link.path[lane] = path_to(detector.surfaces[surfaces[lane]],
                              surfaces[lane] == states[lane].surface, lane_of(from.position, lane),
                              lane_of(from.direction, lane), lane_of(bending, lane));

  State to = from;
  Reals rest{};
  const auto move_onto_surfaces = [&] {
    for (int lane = 0; lane < count; ++lane) {
      const Surface& surface = detector.surfaces[surfaces[lane]];
      const Point at = lane_of(to.position, lane);
      const double gap = surface.at - (surface.shape == SHAPE_DISK ? at.z : at.radius());
      rest[lane] = gap / normal_of(surface, at).dot(lane_of(to.direction, lane));
    }
    advance(detector, to, rest);
    link.path += rest;
  };
  advance(detector, to, link.path);
  move_onto_surfaces();
  for (int lane = 0; lane < count; ++lane) {
    const int32_t own = states[lane].surface;
    const Segment segment{lane_of(from.position, lane), lane_of(to.position, lane), link.path[lane],
                          own, surfaces[lane]};
    const Slab first = slab_at(detector.surfaces[own], segment.from, lane_of(from.direction, lane));
    link.set_material(lane, Material(detector, segment, first));
  }
  link.linearise(detector, from, Frame<Reals>::of(from.direction), to,
                 Frame<Reals>::of(to.direction), covariance[kQop][kQop]);
  covariance = link.carried(covariance);
  to.move_by(link.offset);  // which the loss of energy has caused
  move_onto_surfaces(), move_onto_surfaces();

  for (int lane = 0; lane < count; ++lane) {
    constexpr double kSettled = 1;  // mm of the last correction. More means that it only grazes.
    heptrkx_crossing& crossing = crossings[lane] = {};
    if (!(std::fabs(rest[lane]) < kSettled && link.path[lane] > 0)) continue;
    const Surface& surface = detector.surfaces[surfaces[lane]];
    const Point at = lane_of(to.position, lane), normal = normal_of(surface, at);
    const auto frame = Frame<double>::of(lane_of(to.direction, lane));
    const auto within = [&](const Point& shift) {
      return shift - frame.along * (shift.dot(normal) / frame.along.dot(normal));
    };
    const Point by_u = within(frame.u), by_v = within(frame.v), u = around_axis(at);
    const Point v = surface.shape == SHAPE_DISK ? u.cross(normal) : Point{0, 0, 1};
    const auto between = [&](const Point& a, const Point& b) {
      return covariance[0][0][lane] * by_u.dot(a) * by_u.dot(b) +
             covariance[0][1][lane] * (by_u.dot(a) * by_v.dot(b) + by_v.dot(a) * by_u.dot(b)) +
             covariance[1][1][lane] * by_v.dot(a) * by_v.dot(b);
    };
    crossing = {{}, between(u, u), between(u, v), between(v, v), true, covers(surface, at)};
    write_state(to, covariance, lane, surfaces[lane], crossing.state);
  }
}

}  // namespace

int32_t heptrkx_predict_crossings(const heptrkx_detector* given, const heptrkx_track_state* states,
                                  const int32_t* surfaces, int64_t count,
                                  heptrkx_crossing* crossings) {
  const Detector detector(*given);
  for (int64_t at = 0; at < count; ++at)
    if (!has_surface(detector, surfaces[at]) || !has_surface(detector, states[at].surface) ||
        detector.surfaces[surfaces[at]].shape == SHAPE_CLOUD)
      return HEPTRKX_BAD_INPUT;
  if (!is_sound(detector)) return HEPTRKX_BAD_INPUT;
  for (int64_t first = 0; first < count; first += kTracks)
    predict(detector, states + first, surfaces + first, std::min<int64_t>(kTracks, count - first),
            crossings + first);
  return HEPTRKX_DONE;
}
