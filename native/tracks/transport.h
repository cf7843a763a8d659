// Moving tracks through the field, and the linear model of a segment that the fit is made of.
#pragma once

#include "detector.h"

namespace heptrkx {

// A track deviates from a reference by two offsets across it, the two angles towards those, and
// q/p.
enum Parameter { kOffsetU, kOffsetV, kAngleU, kAngleV, kQop, kParameters };

constexpr double kPionMass = 0.13957;  // GeV, which every particle is taken to have

struct Column {
  Reals values[kParameters];

  Reals& operator[](int at) { return values[at]; }
  const Reals& operator[](int at) const { return values[at]; }
  Reals dot(const Column& other) const {
    Reals sum = values[0] * other[0];
    for (int at = 1; at < kParameters; ++at) sum += values[at] * other[at];
    return sum;
  }
  void add(const Column& other, Reals times) {
    for (int at = 0; at < kParameters; ++at) values[at] += other[at] * times;
  }
};

struct Matrix {
  Column columns[kParameters];

  Column& operator[](int at) { return columns[at]; }
  const Column& operator[](int at) const { return columns[at]; }
  Column operator*(const Column& column) const {
    Column product{};
    for (int at = 0; at < kParameters; ++at) product.add(columns[at], column[at]);
    return product;
  }
  Matrix transposed() const {
    Matrix result;
    for (int a = 0; a < kParameters; ++a)
      for (int b = 0; b < kParameters; ++b) result[a][b] = columns[b][a];
    return result;
  }
  // Returns the transpose of this, times a symmetric matrix, times this.
  Matrix around(const Matrix& symmetric) const {
    Matrix result;
    for (int a = 0; a < kParameters; ++a) {
      const Column product = symmetric * columns[a];
      for (int b = 0; b <= a; ++b) result[a][b] = result[b][a] = columns[b].dot(product);
    }
    return result;
  }
  void add_square(const Column& column, Reals times) {
    for (int a = 0; a < kParameters; ++a) {
      const Reals factor = column[a] * times;
      for (int b = 0; b <= a; ++b) columns[b][a] = columns[a][b] += factor * column[b];
    }
  }
};

struct State {
  Points position, direction;
  Reals qop;

  // How the direction changes along the path.
  Points bending(const Points& field) const { return direction.cross(field) * (kBending * qop); }

  void move_by(const Column& deviation) {
    const auto frame = Frame<Reals>::of(direction);
    position = position + frame.u * deviation[kOffsetU] + frame.v * deviation[kOffsetV];
    direction = (direction + frame.u * deviation[kAngleU] + frame.v * deviation[kAngleV]).unit();
    qop += deviation[kQop];
  }
};

// The derivatives of a position and a direction by one of the parameters at the start.
struct Derivative {
  Points position, direction;
};

// Moves tracks along a path, by steps of Runge, Kutta and Nystrom. Returns the field at the end.
// Any `derivatives` are three: by the two angles and by q/p. They leave out the field's gradient.
inline Points advance(const Detector& detector, State& state, Reals path,
                      Derivative* derivatives = nullptr) {
  constexpr double kWidestTurn = 0.3, kLongestStep = 400, kMostSteps = 100;  // radians, and mm
  Points field = field_at(detector, state.position);
  const Reals rate = kBending * state.qop;
  const Reals needed = absolute(path) * larger(absolute(rate) * field.length() * (1 / kWidestTurn),
                                               all(1 / kLongestStep));
  const Reals bounded = smaller(larger(needed, all(1)), all(kMostSteps));
  const Reals steps = lanes_of([&](int lane) { return std::ceil(bounded[lane]); });
  double most = 0;
  for (int lane = 0; lane < kTracks; ++lane) most = larger(most, steps[lane]);
  const Reals length = path / steps;
  for (double step = 0; step < most; ++step) {
    const auto moves = steps > step;  // a track's result must not depend on its neighbours'
    const Reals h = moves ? length : all(0), half = h * 0.5, sixth = h * (1.0 / 6);
    const Points &p = state.position, &t = state.direction;
    const Points f1 = t.cross(field), k1 = f1 * rate;
    const Points middle = field_at(detector, p + (t + k1 * (h * 0.25)) * half);
    const Points f2 = (t + k1 * half).cross(middle), k2 = f2 * rate;
    const Points f3 = (t + k2 * half).cross(middle), k3 = f3 * rate;
    const Points end = field_at(detector, p + (t + k3 * half) * h);
    const Points f4 = (t + k3 * h).cross(end), k4 = f4 * rate;
    for (int by = 0; derivatives && by < 3; ++by) {
      const double source = by == 2 ? kBending : 0;
      auto& [shift, turn] = derivatives[by];
      const Points d1 = turn.cross(field) * rate + f1 * source;
      const Points d2 = (turn + d1 * half).cross(middle) * rate + f2 * source;
      const Points d3 = (turn + d2 * half).cross(middle) * rate + f3 * source;
      const Points d4 = (turn + d3 * h).cross(end) * rate + f4 * source;
      shift = shift + (turn + (d1 + d2 + d3) * sixth) * h;
      turn = turn + (d1 + (d2 + d3) * 2.0 + d4) * sixth;
    }
    state.position = p + (t + (k1 + k2 + k3) * sixth) * h;
    state.direction = t + (k1 + (k2 + k3) * 2.0 + k4) * sixth;
    field = {moves ? end.x : field.x, moves ? end.y : field.y, moves ? end.z : field.z};
  }
  state.direction = state.direction.unit();
  return field;
}

// A random change of the parameters at a segment's end: an amount of that variance, times `effect`.
struct Noise {
  Column effect;
  Reals variance;
};

// The deviation at its end is jacobian * (that at its start) + offset + the noises.
struct Link {
  enum { kFirstKink = 0, kSecondKink = 2, kStraggling = 4, kNoises };

  Reals path, thickness, at_start, further, share;  // as in Material
  Matrix jacobian;
  Column offset;
  Noise noises[kNoises];

  void set_material(int lane, const Material& material) {
    thickness[lane] = material.thickness, at_start[lane] = material.at_start;
    further[lane] = material.further, share[lane] = material.share;
  }

  // A track at the end of `path`, with what the linear model needs of the way there.
  struct Flight {
    State moved;
    Derivative by[kParameters];
    Points field;
    Reals lost, straggling, scattering;  // the first is a share of the momentum
  };

  // Between two references, each with its frame. It also corrects `path`.
  void linearise(const Detector& detector, const State& from, const Frame<Reals>& start,
                 const State& to, const Frame<Reals>& end, Reals qop_variance) {
    land(fly(detector, from, start, qop_variance), to, end);
  }

  // A track whose q/p is in doubt may be softer than it seems, so the scattering allows for the
  // variance of that. With a `sense` of -1 the track is traced back, and so gains energy.
  Flight fly(const Detector& detector, const State& from, const Frame<Reals>& start,
             Reals qop_variance, double sense = 1) const {
    constexpr double kTypicalPt = 0.5, kLeastSine = 0.02, kStragglingShare = 0.3;
    const Reals sine = larger(from.direction.radius(), all(kLeastSine));
    const Reals typical = sine * sine * (1 / (kTypicalPt * kTypicalPt));
    const Reals squared = from.qop * from.qop, slowness = squared * (kPionMass * kPionMass);
    const Reals softness = detector.bends ? squared + smaller(qop_variance, typical) : typical;
    const Reals scattering = softness * (1 + slowness);  // 1 / (beta p)^2
    // This follows Bethe's formula to a tenth, down to a momentum of half the mass.
    const Reals energy = detector.energy_loss * thickness * (1 + 0.55 * slowness);
    const Reals lost = smaller(energy * root(squared * (1 + slowness)), all(0.3)) * sense;
    Flight flight{{from.position, from.direction, from.qop * (1 + lost)},
                  {{start.u, {}}, {start.v, {}}, {{}, start.u}, {{}, start.v}, {}},
                  {},
                  lost,
                  squared * lost * lost * (kStragglingShare * kStragglingShare),
                  scattering};
    flight.field = advance(detector, flight.moved, path, flight.by + kAngleU);
    return flight;
  }

  void land(const Flight& flight, const State& to, const Frame<Reals>& end) {
    const auto& [moved, by, field, lost, straggling, scattering] = flight;
    const Points bending = moved.bending(field);
    const Reals secant = 1 / moved.direction.dot(end.along);
    const Reals rest = (to.position - moved.position).dot(end.along) * secant;
    const Points position = moved.position + (moved.direction + bending * (rest * 0.5)) * rest;
    const Points miss = position - to.position, direction = moved.direction + bending * rest;
    path += rest;
    offset = {miss.dot(end.u), miss.dot(end.v), direction.dot(end.u) * secant,
              direction.dot(end.v) * secant, moved.qop - to.qop};
    for (int at = 0; at < kParameters; ++at) {
      const Points reached = by[at].position + by[at].direction * rest;
      const Reals longer = -reached.dot(end.along) * secant;
      const Points shift = reached + direction * longer, turn = by[at].direction + bending * longer;
      jacobian[at] = {shift.dot(end.u), shift.dot(end.v), turn.dot(end.u), turn.dot(end.v), all(0)};
    }
    jacobian[kQop][kQop] = all(1);
    noises[kStraggling] = {jacobian[kQop], straggling};
    jacobian[kQop].add(noises[kStraggling].effect, 2 * lost);
    for (int angle = 0; angle < 2; ++angle) {
      noises[kFirstKink + angle] = {jacobian[kAngleU + angle], at_start * scattering};
      Noise& second = noises[kSecondKink + angle] = {{}, further * scattering};
      second.effect.add(jacobian[kAngleU + angle], 1 - share);
      second.effect[kAngleU + angle] += share;
    }
  }

  // Takes the covariance of the parameters from the segment's start to its end.
  Matrix carried(const Matrix& covariance) const {
    Matrix result = jacobian.transposed().around(covariance);
    for (const Noise& noise : noises) result.add_square(noise.effect, noise.variance);
    return result;
  }
};

inline void write_state(const State& state, const Matrix& covariance, int lane, int32_t surface,
                        heptrkx_track_state& written) {
  write_point(lane_of(state.position, lane), written.position);
  write_point(lane_of(state.direction, lane), written.direction);
  written.qop = state.qop[lane], written.surface = surface;
  for (int a = 0, at = 0; a < kParameters; ++a)
    for (int b = a; b < kParameters; ++b) written.covariance[at++] = covariance[a][b][lane];
}

}  // namespace heptrkx
