// Putting a track's hits in order, and a first path through them for the fit to start from.
#pragma once

#include <tuple>
#include <vector>

#include "detector.h"

namespace heptrkx {

struct Waypoint {
  Point position;
  int64_t hit;
  Point direction{};
  double path = 0;         // from the one before
  bool is_beside = false;  // whether it is so near to an earlier one that they are one crossing
};

class FirstGuess {
 public:
  std::vector<Waypoint> points;
  int64_t track = 0;
  double qop = 0;

  // Returns false if the hits lie at too few places to be fitted.
  bool make(const Detector& detector, const heptrkx_fit_hit* hits, const int64_t* offsets,
            int64_t number) {
    points.clear(), track = number;
    for (int64_t at = offsets[track]; at < offsets[track + 1]; ++at)
      points.push_back({local_position(detector, {hits[at].x, hits[at].y, hits[at].z}), at});
    for (const Waypoint& point : points)
      if (!std::isfinite(point.position.dot(point.position))) return false;
    const size_t needed = detector.bends ? 3 : 2;
    if (points.size() < needed) return false;
    const double step = put_in_order(detector) / (points.size() - 1);
    if (find_crossings(kBeside * step) < needed && find_crossings(0) < needed) return false;
    look_up_fields(detector);
    qop = detector.bends ? first_qop() : 0;
    find_directions();
    return true;
  }

 private:
  static constexpr double kBeside = 0.2;      // of the mean step
  static constexpr double kSamePlace = 1e-3;  // mm
  static constexpr double kSharpTurn = 0.5;   // radians between two chords

  std::vector<Waypoint> other_, spare_;
  std::vector<std::pair<double, const Waypoint*>> keys_;
  std::vector<size_t> crossings_;  // the first point of each
  std::vector<Point> fields_;      // half way from each crossing to the next

  // Sorts the points, and returns the length of the line through them.
  template <class Key>
  double sort_by(std::vector<Waypoint>& sorted, Key key) {
    keys_.clear();
    for (const Waypoint& point : sorted) keys_.emplace_back(key(point.position), &point);
    std::sort(keys_.begin(), keys_.end(), [](const auto& a, const auto& b) {
      if (a.first != b.first) return a.first < b.first;
      const Point &p = a.second->position, &q = b.second->position;
      return std::tie(p.z, p.x, p.y, a.second->hit) < std::tie(q.z, q.x, q.y, b.second->hit);
    });
    spare_.clear();
    for (const auto& each : keys_) spare_.push_back(*each.second);
    sorted.swap(spare_);
    double length = 0;
    for (size_t at = 1; at < sorted.size(); ++at)
      length += (sorted[at].position - sorted[at - 1].position).length();
    return length;
  }

  // Most tracks go outwards. One that curls goes along z, or else around the centre of its circle.
  // The order with the shortest line wins, and its length is returned.
  double put_in_order(const Detector& detector) {
    const auto nearness = [](const Point& p) { return p.radius() + 0.5 * std::fabs(p.z); };
    double length = sort_by(points, [](const Point& p) { return p.radius(); });
    const Point inner = points.front().position, outer = points.back().position;
    const bool has_dipole = detector.field[2] != 0 || detector.field[3] != 0;
    bool goes_outwards = !has_dipole;
    const auto attempt = [&](auto key) {
      const double own = sort_by(other_ = points, key);
      if (own < 0.98 * length) length = own, points.swap(other_), goes_outwards = false;
    };
    if (length > 1.05 * (outer - inner).length()) {
      const Point middle = points[points.size() / 2].position;
      const Point a = (middle - inner).across({0, 0, 1}), b = (outer - inner).across({0, 0, 1});
      const Point centre = inner + (a * b.dot(b) - b * a.dot(a)).cross(a.cross(b)) *
                                       (-0.5 / std::pow(a.cross(b).z, 2));
      attempt([](const Point& p) { return p.z; });
      // The angle starts where the circle is nearest to the axis, which is where tracks begin.
      if (std::isfinite(centre.dot(centre)))
        attempt([&](const Point& p) {
          const Point spoke = p - centre;
          return std::atan2(centre.cross(spoke).z, centre.x * spoke.x + centre.y * spoke.y);
        });
    }
    if (!goes_outwards && nearness(points.back().position) < nearness(points.front().position))
      std::reverse(points.begin(), points.end());
    return length;
  }

  size_t find_crossings(double near) {
    crossings_.assign(1, 0);
    for (size_t at = 1; at < points.size(); ++at) {
      const double apart = (points[at].position - points[crossings_.back()].position).length();
      points[at].is_beside = apart <= larger(near, kSamePlace);
      if (!points[at].is_beside) crossings_.push_back(at);
    }
    return crossings_.size();
  }

  Point chord(size_t crossing) const {
    return points[crossings_[crossing + 1]].position - points[crossings_[crossing]].position;
  }

  void look_up_fields(const Detector& detector) {
    fields_.resize(crossings_.size() - 1);
    for (size_t first = 0; first < fields_.size(); first += kTracks) {
      const size_t count = std::min<size_t>(kTracks, fields_.size() - first);
      Points middles{};
      for (size_t at = 0; at < count; ++at)
        set_lane(middles, at, points[crossings_[first + at]].position + chord(first + at) * 0.5);
      const Points found = field_at(detector, middles);
      for (size_t at = 0; at < count; ++at) fields_[first + at] = lane_of(found, at);
    }
  }

  // The turn of the chords, over that of a particle of 1 GeV. Their sum is that from the first
  // chord to the last, so the errors of the hits between them cancel.
  double first_qop() const {
    double turned = 0, expected = 1e-12;
    for (size_t at = 1; at < fields_.size(); ++at) {
      const Point before = chord(at - 1), after = chord(at), kink = after.unit() - before.unit();
      if (at > 1 && kink.length() > kSharpTurn && std::fabs(turned) > 0.1) break;
      const Point force =
          (before.cross(fields_[at - 1]) + after.cross(fields_[at])) * (kBending / 2);
      turned += kink.dot(force.unit()), expected += force.length();
    }
    return turned / (expected + 1e-5);
  }

  // Each chord is that of a helix, whose tangents at its ends are half of its turn away from it.
  void find_directions() {
    for (size_t at = 0; at < fields_.size(); ++at) {
      Waypoint &from = points[crossings_[at]], &to = points[crossings_[at + 1]];
      const Point axis = (fields_[at] * -qop).unit(),
                  step = chord(at);  // it turns left around this
      const Point flat = step.across(axis), ahead = flat.unit(), left = axis.cross(ahead);
      const double rate = kBending * std::fabs(qop) * fields_[at].length(), rise = step.dot(axis);
      double half = smaller(0.5 * rate * step.length(), 1.0), turns = 0;
      if (at) {  // the last chord has told the direction, and so whether this is most of a circle
        const double forwards = from.direction.dot(ahead), aside = -from.direction.dot(left);
        if (half > 0.25 || forwards < 0.5 * from.direction.across(axis).length()) {
          half = std::atan2(std::fabs(aside), forwards);
          if (const double pitch = from.direction.dot(axis); std::fabs(pitch) > 0.2)
            turns = larger(std::round((rate * rise / pitch - 2 * half) / (2 * kPi)), 0.0);
        }
      }
      const double sine = half < 0.1 ? half * (1 - half * half / 6) : std::sin(half);
      const double cosine = std::copysign(root(1 - sine * sine), kPi / 2 - half);
      const double arc = flat.length() * (half + turns * kPi + 1e-12) / (sine + 1e-12);
      const double path = root(arc * arc + rise * rise);
      from.direction = ((ahead * cosine - left * sine) * arc + axis * rise).unit();
      to.direction = ((ahead * cosine + left * sine) * arc + axis * rise).unit();
      to.path = path;
    }
    double passed = 0;  // since the first point of the crossing
    for (size_t at = 1; at < points.size(); ++at) {
      Waypoint& point = points[at];
      if (point.is_beside) {
        point.direction = points[at - 1].direction;
        passed += point.path = (point.position - points[at - 1].position).dot(point.direction);
      } else {
        point.path -= passed, passed = 0;
      }
    }
  }
};

}  // namespace heptrkx
