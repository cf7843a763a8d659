// Sharing a sweep's rows among threads so that no sum's order depends on how many there are.
//
// Rows are cut into tasks by their count and width alone, and tasks into waves. A task adds its
// weight gradients to the sums of its place in the wave, and those are then added up in order.
#include "centring.h"
#include "program.h"

namespace heptrkx::network {
namespace {

constexpr int kWaveTasks = 32;

struct Tasks {
  int64_t rows_each, count;

  Tasks(const Sweep& sweep, int64_t rows) {
    constexpr int64_t kWaveFloats = 16 << 20;  // the most that a wave's sum can set aside
    constexpr int64_t kLeastRows = 384;        // that are worth sums of their own
    const int64_t waves = std::max<int64_t>(ceil_div(rows * sweep.widest, kWaveFloats), 1);
    const int64_t wanted = std::min(waves * kWaveTasks, (rows / (4 * kLeastRows) + 1) * 4);
    rows_each = std::max<int64_t>(ceil_div(ceil_div(rows, wanted), kTileRows), 1) * kTileRows;
    count = ceil_div(rows, rows_each);
  }

  int in_a_wave() const { return int(std::min<int64_t>(count, kWaveTasks)); }
};

class Sweeper {
 public:
  Sweeper(const Program& program, const Sweep& sweep, const Run& run, float* sums_of_tasks)
      : program_(program),
        sweep_(sweep),
        run_(run),
        rows_(run.rows[sweep.on_edges]),
        tasks_(sweep, rows_),
        sums_of_tasks_(sums_of_tasks) {}

  void run(float* gradient) {
    Crew& crew = run_.workspace.crew;
    const int64_t nodes = run_.rows[0];
    const size_t sums = sweep_.sums.size();
    if (run_.workspace.sums.size() < kWaveTasks * sums)
      run_.workspace.sums.resize(kWaveTasks * sums);
    const bool is_one_wave = 0 < tasks_.count && tasks_.count <= kWaveTasks;
    if (sums && !is_one_wave)
      crew.in_parts(nodes, crew.count(), [&](int64_t a, int64_t b) { clear_sums(a, b); });
    owners_[0] = 0;
    for (int64_t first = 0; first < tasks_.count; first += kWaveTasks) {
      const int count = int(std::min<int64_t>(tasks_.count - first, kWaveTasks));
      if (sums) find_owners(first, count);
      crew.run(count, [&](int place) {
        if (sums && is_one_wave) clear_sums(owners_[place], owners_[place + 1]);
        take_task(first + place, place);
      });
      const bool adds_gradients = first + count == tasks_.count && sweep_.gradient_floats;
      const int parts = rows_ < kTileRows ? 1 : crew.count();
      if (sums || adds_gradients)
        crew.run(parts, [&](int part) {
          for (size_t k = 0; k < count * sums; ++k)
            run_.workspace.sums[k].add_strays(nodes * part / parts, nodes * (part + 1) / parts);
          if (adds_gradients) add_gradients(gradient, part, parts);
        });
      owners_[0] = owners_[count];
    }
  }

 private:
  // The first node that each task of a wave owns, and then the first that none of them does.
  void find_owners(int64_t first, int count) {
    for (int place = 1; place <= count; ++place) {
      const int64_t row = (first + place) * tasks_.rows_each;
      owners_[place] = row < rows_ ? std::max(owners_[place - 1], run_.ends[0][row]) : run_.rows[0];
    }
  }

  void clear_sums(int64_t begin, int64_t end) const {
    for (const Sweep::Pair& pair : sweep_.sums)
      for (const Operand& sum : pair.of)
        std::fill(run_.table(sum).row(begin), run_.table(sum).row(end), 0.f);
  }

  void take_task(int64_t task, int place) const {
    float* const own = sums_of_tasks_ + place * sweep_.gradient_floats;
    if (task < kWaveTasks) std::fill_n(own, sweep_.gradient_floats, 0.f);
    NodeSums* const sums = run_.workspace.sums.data() + place * sweep_.sums.size();
    for (size_t k = 0; k < sweep_.sums.size(); ++k)
      sums[k].start({run_.table(sweep_.sums[k].of[0]), run_.table(sweep_.sums[k].of[1])},
                    owners_[place], owners_[place + 1]);
    Tile tile{run_, 0, 0, scratch<Tile>(program_.tile_floats * kTileRows), own, sums, {}};
    const int64_t end = std::min((task + 1) * tasks_.rows_each, rows_);
    for (tile.row = task * tasks_.rows_each; tile.row < end; tile.row += kTileRows) {
      tile.rows = int(std::min<int64_t>(kTileRows, end - tile.row));
      // The same thread is likely to take the next task too, so this looks beyond its own.
      look_ahead(tile.row, tile.ahead);
      for (const auto& step : sweep_.steps) step->take(tile);
    }
    end_streams();
  }

  // For the next tile, and for the nodes that this one is about to add to.
  void look_ahead(int64_t row, Lookahead& ahead) const {
    ahead.clear();
    const int64_t next = row + kTileRows, end = std::min(next + kTileRows, rows_);
    for (const Operand& of : sweep_.fetched)
      ahead.add_run(run_.slots[of.slot], of.stride, next, end);
    const int32_t* const given = run_.given[sweep_.on_edges];
    for (const Operand& of : sweep_.scattered)
      if (!given) ahead.add_run(run_.slots[of.slot], of.stride, next, end);
    if (next + kTileRows > rows_) return;
    const auto fetch_numbers = [=](const int32_t* numbers) {
      for (int i = 0; i < kTileRows; i += kLine / 4) __builtin_prefetch(numbers + end + i);
    };
    if (given && !sweep_.scattered.empty()) {
      for (const Operand& of : sweep_.scattered)
        ahead.add_rows(run_.slots[of.slot], of.stride, given + next, kTileRows);
      fetch_numbers(given);
    }
    if (!sweep_.on_edges) return;
    const auto add_senders = [&](const Operand& of, int64_t first) {
      ahead.add_rows(run_.slots[of.slot], of.stride, run_.ends[1] + first, kTileRows);
    };
    for (const Sweep::Pair& pair : sweep_.sums) add_senders(pair.of[1], row);
    for (const Sweep::Pair& pair : sweep_.gathered) add_senders(pair.of[1], next);
    const int32_t first = run_.ends[0][next], last = run_.ends[0][end - 1];
    if (uint32_t(last - first) < uint32_t(kTileRows))  // as when the receivers are sorted
      for (const auto* pairs : {&sweep_.gathered, &sweep_.sums})
        for (const Sweep::Pair& pair : *pairs)
          ahead.add_run(run_.slots[pair.of[0].slot], pair.of[0].stride, first, last + 1);
    fetch_numbers(run_.ends[0]), fetch_numbers(run_.ends[1]);
  }

  // Adds up the tasks' sums, for one part of the rows of each matrix.
  HEPTRKX_STAGE void add_gradients(float* gradient, int part, int parts) const {
    for (const Matrix& matrix : sweep_.gradients) {
      const size_t stride = stride_for(matrix.columns);
      const size_t first = int64_t(matrix.rows) * part / parts;
      const size_t stop = int64_t(matrix.rows) * (part + 1) / parts;
      float* const total = sums_of_tasks_ + matrix.at;
      for (int place = 1; place < tasks_.in_a_wave(); ++place) {
        const float* const more = total + place * sweep_.gradient_floats;
        for (size_t at = first * stride; at < stop * stride; at += kLanes)
          store(total + at, load(total + at) + load(more + at));
      }
      for (size_t row = first; row < stop; ++row) {
        float* const from = total + row * stride;
        float* const to = gradient + matrix.offset + row * matrix.columns;
        if (matrix.centred) centre(from, matrix.columns);
        for (int c = 0; c < matrix.columns; ++c) to[c] += from[c];
      }
    }
  }

  const Program& program_;
  const Sweep& sweep_;
  const Run& run_;
  const int64_t rows_;
  const Tasks tasks_;
  float* const sums_of_tasks_;
  int32_t owners_[kWaveTasks + 1] = {};
};

}  // namespace

size_t room_to_sweep(const Sweep& sweep, int64_t rows) {
  return sweep.gradient_floats * Tasks(sweep, rows).in_a_wave();
}

void run_sweep(const Program& program, const Sweep& sweep, Run& run, float* sums_of_tasks,
               float* gradient) {
  Sweeper(program, sweep, run, sums_of_tasks).run(gradient);
}

}  // namespace heptrkx::network
