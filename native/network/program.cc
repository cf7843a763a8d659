// Reading a program's words, and checking them.
#include "program.h"

#include <cstdio>

namespace heptrkx::network {
namespace {

constexpr int kWidest = 1 << 20;

template <size_t... kKinds>
std::unique_ptr<Step> read_any_step(Reader& reader, std::index_sequence<kKinds...>) {
  constexpr std::unique_ptr<Step> (*kReaders[])(Reader&) = {read_step<heptrkx_step(kKinds)>...};
  return kReaders[reader.number(0, sizeof...(kKinds) - 1)](reader);
}

size_t in_lines(size_t floats) { return ceil_div(floats, kLine / 4) * (kLine / 4); }

}  // namespace

Program Reader::read(const int32_t* words, int64_t count) {
  Reader reader(words, count);
  Program& program = reader.program_;
  reader.require(reader.number(0, INT32_MAX) == kProgramVersion, "it is of another version");
  program.in_bfloat16 = reader.flag();
  for (int left = reader.count(); left; --left)
    program.weight_sizes.push_back(reader.number(0, INT32_MAX));
  program.gradient_size = reader.number(0, INT32_MAX);
  for (int left = reader.count(); left; --left) {
    const Slot slot{heptrkx_place(reader.number(0, PLACE_TILE)), reader.flag(),
                    reader.number(0, kWidest), program.tile_floats};
    reader.require(slot.place < PLACE_TABLE || slot.stride % (kLine / 4) == 0,
                   "a slot's rows are not whole cache lines");
    program.slots.push_back(slot);
    if (slot.place == PLACE_TILE) program.tile_floats += slot.stride;
  }
  for (int sweeps = reader.count(); sweeps; --sweeps) {
    program.sweeps.emplace_back().on_edges = reader.flag();
    for (int left = reader.count(); left; --left)
      reader.sweep().steps.push_back(
          read_any_step(reader, std::make_index_sequence<STEP_ARRANGE + 1>()));
  }
  reader.require(reader.next_ == reader.end_, "it goes on after its end");
  return std::move(program);
}

void Reader::require(bool condition, const char* cause) const {
  if (!condition)
    throw BadInput{"the program is not sound at word " + std::to_string(next_ - begin_) + ": " +
                   cause};
}

int32_t Reader::number(int64_t least, int64_t most) {
  require(next_ < end_, "it ends too soon");
  require(least <= *next_ && *next_ <= most, "a number is out of range");
  return *next_++;
}

float Reader::real() {
  const int32_t bits = number(INT32_MIN, INT32_MAX);
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

Operand Reader::operand(int uses, int width) {
  const int slot = number(uses & kOptional ? -1 : 0, int64_t(program_.slots.size()) - 1);
  if (slot < 0) return {};
  const Operand found{program_.slots[slot], slot, number(1, program_.slots[slot].stride)};
  require(!width || found.width == width, "the widths of two operands differ");
  require(uses & kUnpadded || found.stride % (kLine / 4) == 0, "an operand is not padded");
  require(!(uses & kWritten) || found.place != PLACE_INPUT, "a step writes to an input");
  const bool is_tile = found.place == PLACE_TILE, any_row = uses & (kAnyRow | kOfNodes);
  require(!is_tile || !any_row, "a step looks beyond a tile");
  require(uses & kOfNodes ? sweep().on_edges && !found.on_edges
                          : is_tile || found.on_edges == sweep().on_edges,
          "an operand has other rows than its step");
  std::vector<Operand>& fetched = sweep().fetched;
  const auto is_same = [&](const Operand& other) { return other.slot == slot; };
  if (!is_tile && !any_row && !(uses & kStreamed) &&
      std::none_of(fetched.begin(), fetched.end(), is_same))
    fetched.push_back(found);
  sweep().widest = std::max(sweep().widest, found.width);
  return found;
}

Sweep::Pair Reader::pair(int uses, int width) {
  const Sweep::Pair found{{operand(uses | kOfNodes, width), operand(uses | kOfNodes, width)}};
  require(found.of[0].stride == found.of[1].stride, "the tables of an edge's ends differ");
  return found;
}

Matrix Reader::matrix(int rows, int columns, bool transposed) {
  const int array = number(0, int64_t(program_.weight_sizes.size()) - 1);
  const int64_t offset = number(0, program_.weight_sizes[array] - int64_t(rows) * columns);
  const Matrix found{array, offset, rows, columns, flag(), transposed, program_.packed_floats};
  for (const Matrix& other : program_.packed)  // hops may share their weights
    if (other.array == array && other.offset == offset && other.rows == rows &&
        other.columns == columns && other.centred == found.centred &&
        other.transposed == transposed)
      return other;
  program_.packed_floats += in_lines(program_.layout_of(found).floats());
  return program_.packed.emplace_back(found);
}

ptrdiff_t Reader::vector(int width) { return flag() ? ptrdiff_t(matrix(1, width).at) : -1; }

ptrdiff_t Reader::gradient(int rows, int columns) {
  const int64_t last = std::max<int64_t>(program_.gradient_size - int64_t(rows) * columns, -1);
  const int64_t offset = number(-1, last);
  if (offset < 0) return -1;
  const size_t at = sweep().gradient_floats;
  sweep().gradients.push_back({0, offset, rows, columns, flag(), false, at});
  sweep().gradient_floats += in_lines(size_t(rows) * stride_for(columns));
  return at;
}

}  // namespace heptrkx::network

void* heptrkx_load_program(const int32_t* words, int64_t count, heptrkx_problem* problem) {
  using namespace heptrkx::network;
  try {
    return new Program(Reader::read(words, count));
  } catch (const BadInput& error) {
    std::snprintf(problem->text, sizeof problem->text, "%s", error.cause.c_str());
  } catch (const std::bad_alloc&) {
    std::snprintf(problem->text, sizeof problem->text, "there is no memory for the program");
  }
  return nullptr;
}

void heptrkx_free_program(void* program) {
  delete static_cast<heptrkx::network::Program*>(program);
}
