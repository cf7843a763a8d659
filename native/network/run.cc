// Running a program: checking its arguments, laying out its memory, and taking its sweeps in turn.
#include <cstdio>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "centring.h"
#include "program.h"

namespace heptrkx::network {
namespace {

template <class... Numbers>
void require(bool condition, const char* format, Numbers... numbers) {
  if (condition) return;
  heptrkx_problem problem;
  std::snprintf(problem.text, sizeof problem.text, format, static_cast<long long>(numbers)...);
  throw BadInput{problem.text};
}

void check_graph(const heptrkx_arguments& given) {
  require(
      0 <= given.nodes && given.nodes < INT32_MAX && 0 <= given.edges && given.edges < INT32_MAX,
      "a graph cannot have %lld nodes and %lld edges", given.nodes, given.edges);
  uint32_t largest = 0;  // a negative index turns into a large one
  for (const int32_t* ends : {given.receivers, given.senders})
    for (int64_t i = 0; i < given.edges; ++i) largest = std::max(largest, uint32_t(ends[i]));
  for (int64_t i = 0; largest >= given.nodes && i < given.edges; ++i)
    require(std::max<uint32_t>(given.receivers[i], given.senders[i]) < given.nodes,
            "edge %lld joins %lld to %lld, out of range for %lld nodes", i, given.senders[i],
            given.receivers[i], given.nodes);
  int64_t total = 0;
  for (int i = 0; i < given.graphs; total += given.graph_nodes[i++])
    require(given.graph_nodes[i] >= 0, "graph %lld has %lld nodes", i, given.graph_nodes[i]);
  require(!given.graphs || total == given.nodes, "the graphs have %lld nodes, not %lld", total,
          given.nodes);
}

void check_arrays(const Program& program, const heptrkx_arguments& given) {
  int at = 0;
  auto expect = [&](int64_t size) {
    require(at < given.n_arrays, "the program needs more than %lld arrays", at);
    require(given.sizes[at] == size, "array %lld must hold %lld numbers, not %lld", at, size,
            given.sizes[at]);
    ++at;
  };
  for (const int64_t size : program.weight_sizes) expect(size);
  for (const Slot& slot : program.slots)
    if (slot.place < PLACE_TABLE) expect((slot.on_edges ? given.edges : given.nodes) * slot.stride);
  expect(program.gradient_size);
  require(at == given.n_arrays, "the program needs only %lld arrays", at);
}

// Hands out parts of a region. Without one it only counts them.
class Carver {
 public:
  explicit Carver(char* region) : has_region_(region), next_(reinterpret_cast<uintptr_t>(region)) {}
  size_t end() const { return next_; }

  // Sizes are odd numbers of lines, so that one row of many tables does not fill one cache set.
  template <class Word = float>
  Word* take(size_t words) {
    const size_t bytes = (ceil_div(words, kLine / 4) | 1) * kLine;
    if (next_ + bytes < next_ || next_ + bytes > SIZE_MAX / 2) throw std::bad_alloc();
    Word* const taken = reinterpret_cast<Word*>(std::exchange(next_, next_ + bytes));
#ifdef __SANITIZE_ADDRESS__  // which must see where each part ends
    next_ += kLine;
    if (has_region_) __asan_poison_memory_region(taken + words, bytes + kLine - 4 * words);
#endif
    return taken;
  }

 private:
  [[maybe_unused]] bool has_region_;
  uintptr_t next_;
};

// Gives every slot its memory, and returns that for the tasks' sums of gradients.
float* lay_out(const Program& program, Run& run, Carver& carver) {
  run.packed = carver.take(program.packed_floats);
  if (program.arranges)
    run.room_to_arrange = carver.take<int32_t>(room_to_arrange(run.rows[0], run.rows[1]));
  std::vector<float*>& slots = run.workspace.slots;
  void* const* array = run.arguments.arrays + program.weight_sizes.size();
  slots.clear();
  for (const Slot& slot : program.slots)
    slots.push_back(slot.place == PLACE_TILE    ? nullptr
                    : slot.place == PLACE_TABLE ? carver.take(run.rows[slot.on_edges] * slot.stride)
                                                : static_cast<float*>(*array++));
  run.slots = slots.data();
  size_t most = 0;
  for (const Sweep& sweep : program.sweeps)
    most = std::max(most, room_to_sweep(sweep, run.rows[sweep.on_edges]));
  return carver.take(most);
}

void pack(const Program& program, const Matrix& matrix, const Run& run) {
  const float* values = static_cast<float*>(run.arguments.arrays[matrix.array]) + matrix.offset;
  if (matrix.centred) {
    const size_t size = size_t(matrix.rows) * matrix.columns;
    float* const copy = scratch<Matrix>(size);
    std::copy_n(values, size, copy);
    for (size_t at = 0; at < size; at += matrix.columns) centre(copy + at, matrix.columns);
    values = copy;
  }
  program.layout_of(matrix).pack(values, matrix.transposed, run.packed + matrix.at);
}

void run_program(const Program& program, const heptrkx_arguments& given, Workspace& workspace) {
  Run run{workspace, given, {given.nodes, given.edges}, {given.receivers, given.senders}};
  Carver counter(nullptr);
  lay_out(program, run, counter);
  Carver carver(workspace.region.hold(counter.end()));
  float* const sums_of_tasks = lay_out(program, run, carver);
  float* const gradient = static_cast<float*>(given.arrays[given.n_arrays - 1]);
  workspace.crew.run(program.packed.size() + 1, [&](size_t at) {
    if (at < program.packed.size()) return pack(program, program.packed[at], run);
    std::fill_n(gradient, program.gradient_size, 0.f);
  });
  for (const Sweep& sweep : program.sweeps) {
    run_sweep(program, sweep, run, sums_of_tasks, gradient);
    for (const auto& step : sweep.steps) step->after_sweep(run);
  }
}

}  // namespace
}  // namespace heptrkx::network

int32_t heptrkx_run_program(const void* handle, const heptrkx_arguments* arguments, int32_t threads,
                            heptrkx_problem* problem) {
  using namespace heptrkx::network;
  const Program& program = *static_cast<const Program*>(handle);
  try {
    return in_a_workspace(threads, [&](Workspace& workspace) {
      check_graph(*arguments);
      check_arrays(program, *arguments);
      run_program(program, *arguments, workspace);
    });
  } catch (const BadInput& error) {
    std::snprintf(problem->text, sizeof problem->text, "%s", error.cause.c_str());
    return HEPTRKX_BAD_INPUT;
  }
}
