// The kernel's own tests, with no TensorFlow, so that they can run under sanitizers.
// Every buffer has its exact size, so any overrun is caught.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <random>
#include <thread>

#include "hops.h"
#include "inputs.h"

using namespace heptrkx;
using Buffers = std::deque<std::vector<float>>;

namespace {

int failures = 0;

void expect(bool condition, const char* what, int seed) {
  if (!condition) std::printf("case %d: %s\n", seed, what), ++failures;
}

// New threads each time, so that their scratch memory has the exact size too.
Workers workers(int count) {
  return {count, [count](int tasks, const std::function<void(int)>& task) {
            std::atomic<int> next{0};
            std::vector<std::thread> threads;
            for (int t = 0; t < count; ++t)
              threads.emplace_back([&] {
                for (int i; (i = next++) < tasks;) task(i);
              });
            for (auto& thread : threads) thread.join();
          }};
}

float* make(Buffers& buffers, size_t size, std::mt19937* random = nullptr) {
  auto& buffer = buffers.emplace_back(size, NAN);
  buffer.reserve(1);
  if (random)
    for (size_t i = 0; i < size; ++i)
      buffer[i] = i % 4 == 1 ? 0 : std::uniform_real_distribution<float>(-1, 1)(*random);
  return buffer.data();
}

// One row of a block, by its definition, in double precision.
std::vector<double> plain_row(const Block& b, int64_t row) {
  std::vector<double> out(b.b2, b.b2 + b.width);
  for (int h = 0; h < b.hidden; ++h) {
    double x = b.b1[h] + b.addend[row * b.hidden + h];
    for (int end = 0; end < kEnds; ++end)
      x += b.gathered[end][b.edges.ends[end][row] * b.hidden + h];
    int depth = 0;
    for (const Matrix& input : b.inputs)
      for (int k = 0; k < input.width; ++k)
        x += input.data[row * input.width + k] * b.w1[depth++ * b.hidden + h];
    x = b.activation == Activation::kSilu ? x / (1 + std::exp(-x)) : std::max(x, 0.);
    for (int c = 0; c < b.width; ++c) out[c] += x * b.w2[h * b.width + c];
  }
  double mean = 0, variance = 0;
  for (double y : out) mean += y / b.width;
  for (double y : out) variance += (y - mean) * (y - mean) / b.width;
  for (int c = 0; c < b.width; ++c) {
    if (b.finish == Finish::kRelu) out[c] = std::max(out[c], 0.);
    if (b.finish == Finish::kNorm)
      out[c] = (out[c] - mean) / std::sqrt(variance + kNormEpsilon) * b.gain[c] + b.shift[c];
    if (b.base) out[c] += b.base[row * b.width + c];
  }
  return out;
}

// Everything that the kernel computes for one random case.
Buffers run_case(int seed, int64_t rows, int threads, bool keep, Precision precision) {
  std::mt19937 random(seed);
  const int sizes[] = {1, 5, 16, 17, 32, 34, 64, 67};
  Buffers given, found;
  auto in = [&](size_t size) { return make(given, size, &random); };
  auto out = [&](size_t size) { return make(found, size); };
  const int64_t nodes = 1 + random() % 200;
  std::vector<int32_t> ends[kEnds];
  for (auto& end : ends)
    for (int64_t row = 0; row < rows; ++row) end.push_back(random() % nodes);
  if (seed % 4 < 2) std::sort(ends[0].begin(), ends[0].end());  // then tasks own many nodes
  for (auto& end : ends) end.shrink_to_fit();

  Block b{};
  b.rows = rows, b.precision = precision;
  const int hidden = b.hidden = sizes[random() % 8], width = b.width = sizes[random() % 8];
  int depth = 0;
  for (int k = seed % 2; k < 2; ++k) {
    const int columns = sizes[random() % 8];
    b.inputs.push_back({in(rows * columns), columns});
    depth += columns;
  }
  b.w1 = in(depth * hidden), b.b1 = in(hidden), b.w2 = in(hidden * width), b.b2 = in(width);
  b.addend = in(rows * hidden);
  for (auto& table : b.gathered) table = in(nodes * hidden);
  b.edges = {{ends[0].data(), ends[1].data()}, nodes};
  b.finish = Finish(seed % 3);
  const bool relu = b.finish == Finish::kRelu, norm = b.finish == Finish::kNorm;
  b.activation = relu ? Activation::kRelu : Activation::kSilu;
  if (norm) b.gain = in(width), b.shift = in(width);
  (relu ? b.head : b.base) = in(relu ? width : rows * width);

  Results r{
      out(rows * width), {out(nodes * width), out(nodes * width)}, relu ? out(rows) : nullptr};
  if (keep)
    r.first = make(given, rows * hidden), r.second = norm ? make(given, rows * width) : nullptr;
  forward(b, r, workers(threads));
  for (int64_t row = 0; precision == Precision::kFloat32 && row < rows; row += 1 + rows / 100) {
    const std::vector<double> expected = plain_row(b, row);
    for (int c = 0; c < width; ++c)
      expect(std::abs(r.out[row * width + c] - expected[c]) < 1e-3, "wrong output", seed);
  }
  for (int end = 0; end < kEnds; ++end) {
    std::vector<double> sums(nodes * width), sizes(nodes * width);
    for (int64_t i = 0; i < rows * width; ++i) {
      const size_t at = ends[end][i / width] * width + i % width;
      sums[at] += r.out[i], sizes[at] += std::abs(r.out[i]);
    }
    for (size_t at = 0; at < sums.size(); ++at)
      expect(std::abs(r.sums[end][at] - sums[at]) <= 1e-4 * sizes[at], "wrong sum", seed);
  }

  const Upstream up{in(rows * width),
                    {in(nodes * width), in(nodes * width)},
                    relu ? in(rows) : nullptr,
                    in(rows * hidden),
                    r.first,
                    keep && relu ? r.out : r.second};
  Gradients g{{}, out(depth * hidden), out(hidden), out(hidden * width), out(width)};
  for (const Matrix& input : b.inputs)
    if (seed % 5) g.inputs.push_back(out(rows * input.width));
  if (norm) g.gain = out(width), g.shift = out(width);
  g.addend = out(rows * hidden);
  for (auto& table : g.gathered) table = out(nodes * hidden);
  const float* base = b.base;
  if (relu)
    g.head = out(width);
  else
    g.base = out(rows * width), g.rewound = out(rows * width), b.base = r.out;
  backward(b, up, g, workers(threads));
  for (int64_t i = 0; base && i < rows * width; ++i)
    expect(std::abs(g.rewound[i] - base[i]) < 1e-3, "wrong base after rewinding", seed);

  const Matrix input = b.inputs[0];
  const std::vector<Matrix> weights{{in(input.width * hidden), hidden},
                                    {in(input.width * width), width}};
  project(input, rows, weights, {out(rows * hidden), out(rows * width)}, precision,
          workers(threads));
  project_backward(input, rows, weights, {up.addend, up.out}, out(rows * input.width),
                   {out(input.width * hidden), out(input.width * width)}, precision,
                   workers(threads));
  float* const sums[kEnds] = {out(nodes * input.width), out(nodes * input.width)};
  sum_edges(input, rows, b.edges, sums, workers(threads));
  expect(first_bad_edge(b.edges, rows) == -1, "a good edge was refused", seed);
  if (rows) ends[1].back() = nodes;
  expect(first_bad_edge(b.edges, rows) == rows - 1, "a bad edge was missed", seed);
  return found;
}

// On small whole numbers both precisions are exact, so their products must be equal.
void compare_precisions(int seed, int64_t rows) {
  Buffers found[2];
  for (Precision precision : {Precision::kFloat32, Precision::kBfloat16}) {
    std::mt19937 random(seed);
    Buffers given;
    auto in = [&](size_t size) {
      float* values = make(given, size);
      std::generate_n(values, size, [&] { return int(random() % 15) - 7; });
      return values;
    };
    auto out = [&](size_t size) { return make(found[int(precision)], size); };
    const int sizes[] = {32, 33, 48, 64, 96, 128};
    const int depth = sizes[random() % 6], width = sizes[random() % 6];
    const Matrix input{in(rows * depth), depth}, weight{in(depth * width), width};
    project(input, rows, {weight}, {out(rows * width)}, precision, workers(2));
    project_backward(input, rows, {weight}, {in(rows * width)}, out(rows * depth),
                     {out(depth * width)}, precision, workers(2));
  }
  expect(found[0] == found[1], "a product in bfloat16 is wrong", seed);
}

// So many rows that they take more than one wave.
void check_waves(int threads) {
  constexpr int kRows = 140000, kWidth = 128, kNodes = 1000;
  std::vector<float> values(kRows * kWidth, 1), received(kNodes * kWidth, NAN), sent = received;
  std::vector<int32_t> receivers(kRows), senders(kRows);
  for (int i = 0; i < kRows; ++i) receivers[i] = i / (kRows / kNodes), senders[i] = i % kNodes;
  float* const sums[kEnds] = {received.data(), sent.data()};
  sum_edges({values.data(), kWidth}, kRows, {{receivers.data(), senders.data()}, kNodes}, sums,
            workers(threads));
  const std::vector<float> expected(kNodes * kWidth, kRows / kNodes);
  expect(received == expected && sent == expected, "wrong sums over waves", threads);
}

void check_inputs(int seed, int64_t rows) {
  std::mt19937 random(seed);
  const int32_t nodes = 2 + random() % 200;
  Buffers buffers;
  float* const angles = make(buffers, nodes, &random);
  angles[0] = seed % 3 ? 0 : NAN;
  using Indices = std::vector<int32_t>;
  Indices receivers(rows), senders(rows), node_rows(nodes), node_places(nodes);
  Indices edge_rows(rows), edge_places(rows), new_receivers(rows), new_senders(rows);
  for (int64_t i = 0; i < rows; ++i) receivers[i] = random() % nodes, senders[i] = random() % nodes;
  const Edges edges{{receivers.data(), senders.data()}, nodes};
  arrange(edges, rows, angles, {1, 0, nodes - 1},
          {node_rows.data(), node_places.data(), edge_rows.data(), edge_places.data(),
           {new_receivers.data(), new_senders.data()}});
  expect(std::is_sorted(new_receivers.begin(), new_receivers.end()), "edges are unsorted", seed);
  for (int64_t i = 0; i < rows; ++i)
    expect(edge_rows[edge_places[i]] == i && node_rows[new_senders[edge_places[i]]] == senders[i],
           "an edge was lost", seed);

  angles[0] = 0;
  const Formula formula{1, {2}, {{Operation::kSubtract, 0, 1}, {Operation::kDivide, 3, 2}}, {4, 1}};
  float* const out = make(buffers, 2 * rows);
  evaluate(formula, {angles}, edges, rows, out, workers(2));
  for (int64_t i = 0; i < rows; ++i)
    expect(out[2 * i] == (angles[receivers[i]] - angles[senders[i]]) / 2, "wrong formula", seed);
}

// A layer of attention, forwards and backwards.
Buffers run_hop(int seed, int64_t rows, int threads) {
  std::mt19937 random(seed);
  const int32_t nodes = 1 + random() % 700;
  const int depth = 1 + random() % 40, width = 1 + random() % 40, heads = 1 + random() % 3;
  std::vector<int32_t> receivers(rows), senders(rows);
  const std::unique_ptr<bool[]> passed(new bool[rows * kEnds]), needed(new bool[nodes]);
  for (int64_t i = 0; i < rows; ++i) receivers[i] = random() % nodes, senders[i] = random() % nodes;
  std::generate_n(passed.get(), rows * kEnds, [&] { return random() % 3; });
  std::generate_n(needed.get(), nodes, [&] { return random() % 2; });
  const TrimmedHop found =
      trim({{receivers.data(), senders.data()}, nodes}, rows, passed.get(), needed.get(), 2)[1];
  const Hop hop{int64_t(found.nodes.size()), int64_t(found.own.size()), found.starts.data(),
                found.source.data(), found.own.data()};
  Buffers buffers;
  auto in = [&](size_t size) { return make(buffers, size, &random); };
  auto out = [&](size_t size) { return make(buffers, size); };
  const float *target = in(hop.outputs * heads), *source = in(hop.inputs * heads);
  const ByHead<float> w{heads, out(hop.messages() * heads), out(hop.outputs * heads)};
  const ByHead<float> d_w{heads, out(hop.messages() * heads), out(hop.outputs * heads)};
  const Matrix values{in(hop.inputs * depth), depth};
  Dense layer{hop.outputs, width, {}, {}, Precision::kFloat32};
  std::vector<float*> sums, d_sums, d_weights;
  for (int h = 0; h < heads; ++h) {
    sums.push_back(out(hop.outputs * depth)), d_sums.push_back(out(hop.outputs * depth));
    layer.inputs.push_back({sums[h], depth}), layer.weights.push_back(in(depth * width));
    d_weights.push_back(out(depth * width));
  }
  float* const result = out(hop.outputs * width);
  const Workers crew = workers(threads);
  attend(hop, target, source, w, crew);
  spread(hop, values, {heads, w.messages, w.own}, sums, crew);
  dense(layer, in(width), result, crew);
  dense_backward(layer, result, result, d_sums, d_weights, out(width), crew);
  const std::vector<const float*> upstream(d_sums.begin(), d_sums.end());
  spread_back_to_values(hop, depth, {heads, w.messages, w.own}, upstream, out(hop.inputs * depth),
                        crew);
  spread_back_to_weights(hop, values, upstream, d_w, crew);
  float *d_target = out(hop.outputs * heads), *d_source = out(hop.inputs * heads);
  attend_backward(hop, target, source, {heads, w.messages, w.own}, {heads, d_w.messages, d_w.own},
                  d_target, d_source, crew);
  return buffers;
}

}  // namespace

int main() {
  int seed = 0;
  for (int64_t rows : {0, 1, 7, 95, 96, 97, 385, 1540, 12289, 25000})
    for (int repeat = 0; repeat < (rows < 2000 ? 6 : 2); ++repeat, ++seed) {
      const Precision precision = Precision(rows < 2000 && repeat % 4 == 1);
      Buffers runs[3];
      std::thread([&] { runs[0] = run_case(seed, rows, 1, true, precision); }).join();
      std::thread([&] { runs[1] = run_case(seed, rows, 2, false, precision); }).join();
      std::thread([&] { runs[2] = run_case(seed, rows, 9, true, precision); }).join();
      // Buffers start as NaN, which equals nothing, so one left unwritten fails here too.
      expect(runs[0] == runs[2], "the bits depend on the threads", seed);
      expect(runs[0] == runs[1], "the bits depend on whether values were kept", seed);
      if (rows < 2000) std::thread(compare_precisions, seed, rows).join();
      std::thread(check_inputs, seed, rows).join();
      std::thread([&] { runs[0] = run_hop(seed, rows, 1); }).join();
      std::thread([&] { runs[1] = run_hop(seed, rows, 3); }).join();
      expect(runs[0] == runs[1], "a hop's bits depend on the threads", seed);
    }
  for (int threads : {1, 3}) std::thread(check_waves, threads).join();
  const char* method = bfloat16_method();
  expect(method, "bfloat16 fails its own check", seed);
  std::printf("%d cases, %d failures, %d lanes, bfloat16 by %s\n", seed, failures, vector_lanes(),
              method ? method : "nothing");
  return failures != 0;
}
