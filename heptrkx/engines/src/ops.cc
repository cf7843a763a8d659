// The kernel as TensorFlow ops. This file checks shapes and indices, and does no arithmetic.
//
// An optional tensor is a list of one or none, and a tensor for each end of an edge a list of two
// or none. Attributes that end in `parts` give those lengths.
#include <sys/mman.h>

#include <atomic>
#include <memory>
#include <thread>

#include "kernel.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"

namespace heptrkx {
namespace {

namespace tf = tensorflow;

// The calling thread works too, and helpers from the intra-op pool join as they wake.
Workers pool_of(tf::OpKernelContext* context) {
  const auto* pool = context->device()->tensorflow_cpu_worker_threads();
  const int count = std::max(1, pool->num_threads);
  return {count, [pool, count](int tasks, const std::function<void(int)>& task) {
            struct Progress {
              std::atomic<int> taken{0}, done{0};
            };
            // A late helper finds every task taken and touches nothing but this.
            const auto progress = std::make_shared<Progress>();
            const auto work = [progress, tasks, &task] {
              tsl::port::ScopedFlushDenormal same_bits_on_every_thread;
              for (int i; (i = progress->taken++) < tasks; ++progress->done) task(i);
            };
            for (int i = 1; i < std::min(count, tasks); ++i) pool->workers->Schedule(work);
            work();
            while (progress->done < tasks) std::this_thread::yield();  // for one task at most
          }};
}

// Reads a kernel's tensors by name. After the first problem `ok()` is false and results are null.
class Tensors {
 public:
  explicit Tensors(tf::OpKernelContext* context) : context_(context) {}

  bool ok() const { return context_->status().ok(); }

  template <class... Words>
  void require(bool condition, Words... words) {
    if (!condition && ok()) context_->SetStatus(absl::InvalidArgumentError(absl::StrCat(words...)));
  }

  int count(const char* name) const {
    int start = 0, stop = 0;
    return context_->op_kernel().InputRange(name, &start, &stop).ok() ? stop - start : 0;
  }

  int64_t size(const char* name, int k, int axis) {
    const bool exists = k < count(name) && axis < context_->input(index(name, k)).dims();
    require(exists, name, " has too few members or dimensions");
    return exists ? context_->input(index(name, k)).dim_size(axis) : 0;
  }

  // Member k of a list, which must have this shape. Null if the list is empty.
  template <class T = float>
  const T* in(const char* name, int k, std::initializer_list<int64_t> dims) {
    if (count(name) == 0 || !ok()) return nullptr;
    require(k < count(name), name, " has too few members");
    if (!ok()) return nullptr;
    const tf::Tensor& tensor = context_->input(index(name, k));
    const tf::TensorShape shape(dims);
    require(tensor.shape() == shape, name, " must have shape ", shape.DebugString(), ", not ",
            tensor.shape().DebugString());
    return ok() ? present(tensor.flat<T>().data()) : nullptr;
  }

  // Member k of an output list, in the memory of input `reuse` if nothing else needs that.
  float* out(const char* name, int k, std::initializer_list<int64_t> dims,
             const char* reuse = nullptr) {
    int start = 0, stop = 0;
    if (!ok() || !context_->op_kernel().OutputRange(name, &start, &stop).ok()) return nullptr;
    if (start + k >= stop) return nullptr;
    std::vector<int> candidates;
    if (reuse && count(reuse)) candidates.push_back(index(reuse, 0));
    tf::Tensor* tensor = nullptr;
    const absl::Status status = context_->forward_input_or_allocate_output(
        candidates, start + k, tf::TensorShape(dims), &tensor);
    if (!status.ok()) context_->SetStatus(status);
    if (!ok()) return nullptr;
    prefer_huge_pages(tensor->data(), tensor->TotalBytes());
    return present(tensor->flat<float>().data());
  }

  Edges edges(int64_t rows) {
    const int32_t* nodes = in<int32_t>("nodes", 0, {});
    const Edges edges{{in<int32_t>("ends", 0, {rows}), in<int32_t>("ends", 1, {rows})},
                      nodes ? *nodes : 0};
    require(edges.nodes >= 0, "the number of nodes is negative");
    const int64_t bad = ok() && edges.ends[0] ? first_bad_edge(edges, rows) : -1;
    if (bad >= 0)
      require(false, "edge ", bad, " joins ", edges.ends[1][bad], " to ", edges.ends[0][bad],
              ", out of range for ", edges.nodes, " nodes");
    return ok() ? edges : Edges{};
  }

 private:
  int index(const char* name, int k) const {
    int start = 0, stop = 0;
    context_->op_kernel().InputRange(name, &start, &stop).IgnoreError();
    return start + k;
  }

  // An empty tensor has no memory, but is not absent.
  template <class T>
  static T* present(T* data) {
    static std::remove_const_t<T> nothing;
    return data ? data : &nothing;
  }

  // First touches of small pages would cost as much as the arithmetic on a large event.
  static void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHuge = 2 << 20;
    const uintptr_t begin = (uintptr_t(data) + kHuge - 1) / kHuge * kHuge;
    const uintptr_t end = (uintptr_t(data) + bytes) / kHuge * kHuge;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
  }

  tf::OpKernelContext* context_;
};

class BlockKernel : public tf::OpKernel {
 public:
  explicit BlockKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("activation", &activation_));
    OP_REQUIRES_OK(context, context->GetAttr("finish", &finish_));
    OP_REQUIRES_OK(context, context->GetAttr("residual", &residual_));
  }

 protected:
  Block read_block(Tensors& t) const {
    Block b{};
    b.rows = t.size(t.count("inputs") ? "inputs" : "ends", 0, 0);
    b.hidden = t.size("w2", 0, 0);
    b.width = t.size("w2", 0, 1);
    b.edges = t.edges(b.rows);
    int depth = 0;
    for (int k = 0; k < t.count("inputs"); ++k) {
      const int width = t.size("inputs", k, 1);
      b.inputs.push_back({t.in("inputs", k, {b.rows, width}), width});
      t.require(width > 0, "an input has no columns");
      depth += width;
    }
    b.w1 = t.in("w1", 0, {depth, b.hidden});
    b.b1 = t.in("b1", 0, {b.hidden});
    b.w2 = t.in("w2", 0, {b.hidden, b.width});
    b.b2 = t.in("b2", 0, {b.width});
    b.gain = t.in("norm", 0, {b.width});
    b.shift = t.in("norm", 1, {b.width});
    b.head = t.in("head", 0, {b.width});
    b.addend = t.in("addend", 0, {b.rows, b.hidden});
    for (int end = 0; end < kEnds; ++end)
      b.gathered[end] = t.in("gathered", end, {b.edges.nodes, b.hidden});
    b.base = t.in("base", 0, {b.rows, b.width});
    b.activation = activation_ == "silu" ? Activation::kSilu : Activation::kRelu;
    b.finish = finish_ == "norm"   ? Finish::kNorm
               : finish_ == "relu" ? Finish::kRelu
                                   : Finish::kLinear;
    b.residual = residual_;
    t.require(b.hidden > 0 && b.width > 0, "w2 is empty");
    t.require(!b.gathered[0] || b.edges.ends[0], "gathered needs ends");
    t.require((b.finish == Finish::kNorm) == (b.gain != nullptr), "norm goes with finish=norm");
    t.require(b.finish == Finish::kRelu ? !b.base && !b.residual : !b.head,
              "finish=relu takes a head, and the others a base or a residual");
    t.require(!b.residual || (!b.base && !b.inputs.empty() && b.inputs[0].width == b.width),
              "a residual needs a first input as wide as the output, and no base");
    return b;
  }

 private:
  std::string activation_, finish_;
  bool residual_;
};

class ForwardKernel : public BlockKernel {
 public:
  using BlockKernel::BlockKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const Block b = read_block(t);
    Results r{};
    r.out = t.out("out", 0, {b.rows, b.width}, "base");
    for (int end = 0; end < kEnds; ++end)
      r.sums[end] = t.out("sums", end, {b.edges.nodes, b.width});
    r.scores = t.out("scores", 0, {b.rows});
    r.first = t.out("kept", 0, {b.rows, b.hidden});
    r.second = t.out("kept", 1, {b.rows, b.width});
    t.require(!r.sums[0] || (r.sums[1] && b.edges.ends[0]), "sums come in twos, and need ends");
    if (t.ok()) forward(b, r, pool_of(context));
  }
};

class BackwardKernel : public BlockKernel {
 public:
  using BlockKernel::BlockKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const Block b = read_block(t);
    Upstream up{};
    Gradients g{};
    up.out = t.in("d_out", 0, {b.rows, b.width});
    for (int end = 0; end < kEnds; ++end) {
      up.sums[end] = t.in("d_sums", end, {b.edges.nodes, b.width});
      g.gathered[end] = t.out("d_gathered", end, {b.edges.nodes, b.hidden});
    }
    up.scores = t.in("d_scores", 0, {b.rows});
    up.addend = t.in("d_addend_so_far", 0, {b.rows, b.hidden});
    up.kept_first = t.in("kept", 0, {b.rows, b.hidden});
    if (t.count("kept") > 1) up.kept_second = t.in("kept", 1, {b.rows, b.width});
    g.base = t.out("d_base", 0, {b.rows, b.width}, "d_out");
    int depth = 0;
    for (size_t k = 0; k < b.inputs.size(); ++k) {
      const bool same = k == 0 && !g.base && b.inputs[k].width == b.width;
      g.inputs.push_back(
          t.out("d_inputs", k, {b.rows, b.inputs[k].width}, same ? "d_out" : nullptr));
      depth += b.inputs[k].width;
    }
    g.w1 = t.out("d_w1", 0, {depth, b.hidden});
    g.b1 = t.out("d_b1", 0, {b.hidden});
    g.w2 = t.out("d_w2", 0, {b.hidden, b.width});
    g.b2 = t.out("d_b2", 0, {b.width});
    g.gain = t.out("d_norm", 0, {b.width});
    g.shift = t.out("d_norm", 1, {b.width});
    g.head = t.out("d_head", 0, {b.width});
    g.addend = t.out("d_addend", 0, {b.rows, b.hidden}, "d_addend_so_far");
    g.rewound = t.out("rewound", 0, {b.rows, b.width}, "base");
    t.require(!(up.sums[0] || g.gathered[0]) || b.edges.ends[0], "sums and gathers need ends");
    t.require(!g.gathered[0] || g.gathered[1], "gathers come in twos");
    t.require(!g.rewound || b.base, "rewinding needs a base");
    if (t.ok()) backward(b, up, g, pool_of(context));
  }
};

class SumKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t rows = t.size("values", 0, 0);
    const int width = t.size("values", 0, 1);
    const Matrix values{t.in("values", 0, {rows, width}), width};
    const Edges edges = t.edges(rows);
    float* const sums[kEnds] = {t.out("sums", 0, {edges.nodes, width}),
                                t.out("sums", 1, {edges.nodes, width})};
    t.require(sums[1] != nullptr, "ends come in twos");
    if (t.ok()) sum_edges(values, rows, edges, sums, pool_of(context));
  }
};

template <bool kBackward>
class ProjectKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t rows = t.size("values", 0, 0);
    const int depth = t.size("values", 0, 1);
    const Matrix values{t.in("values", 0, {rows, depth}), depth};
    std::vector<Matrix> weights;
    std::vector<const float*> upstream;
    std::vector<float*> outs;
    for (int k = 0; k < t.count("weights"); ++k) {
      const int width = t.size("weights", k, 1);
      t.require(depth > 0 && width > 0, "a weight matrix is empty");
      weights.push_back({t.in("weights", k, {depth, width}), width});
      upstream.push_back(t.in("d_outs", k, {rows, width}));
      outs.push_back(kBackward ? t.out("d_weights", k, {depth, width})
                               : t.out("outs", k, {rows, width}));
    }
    float* d_values = t.out("d_values", 0, {rows, depth});
    if (!t.ok()) return;
    if (kBackward)
      return project_backward(values, rows, weights, upstream, d_values, outs, pool_of(context));
    project(values, rows, weights, outs, pool_of(context));
  }
};

// clang-format off
#define HEPTRKX_LIST(name) .Attr(#name "_parts: int >= 0")
#define HEPTRKX_INPUTS(name) HEPTRKX_LIST(name).Input(#name ": " #name "_parts * float")
#define HEPTRKX_OUTPUTS(name) HEPTRKX_LIST(name).Output(#name ": " #name "_parts * float")
#define HEPTRKX_BLOCK_OP(op)                                                  \
  REGISTER_OP(op)                                                             \
  HEPTRKX_INPUTS(inputs)                                                      \
  .Input("w1: float").Input("b1: float").Input("w2: float").Input("b2: float") \
  HEPTRKX_INPUTS(norm) HEPTRKX_INPUTS(head) HEPTRKX_INPUTS(addend)            \
  HEPTRKX_INPUTS(gathered) HEPTRKX_INPUTS(base)                               \
  HEPTRKX_LIST(ends).Input("ends: ends_parts * int32").Input("nodes: int32")  \
  .Attr("activation: {'relu', 'silu'}")                                       \
  .Attr("finish: {'linear', 'relu', 'norm'}")                                 \
  .Attr("residual: bool")                                                     \
  .SetShapeFn(tf::shape_inference::UnknownShape)

HEPTRKX_BLOCK_OP("HeptrkxBlock")
    .Output("out: float") HEPTRKX_OUTPUTS(sums) HEPTRKX_OUTPUTS(scores) HEPTRKX_OUTPUTS(kept);

HEPTRKX_BLOCK_OP("HeptrkxBlockGrad")
    .Input("d_out: float") HEPTRKX_INPUTS(d_sums) HEPTRKX_INPUTS(d_scores)
    HEPTRKX_INPUTS(d_addend_so_far) HEPTRKX_INPUTS(kept)
    .Output("d_inputs: inputs_parts * float")
    .Output("d_w1: float").Output("d_b1: float").Output("d_w2: float").Output("d_b2: float")
    .Output("d_norm: norm_parts * float").Output("d_head: head_parts * float")
    HEPTRKX_OUTPUTS(d_addend) HEPTRKX_OUTPUTS(d_gathered) HEPTRKX_OUTPUTS(d_base)
    HEPTRKX_OUTPUTS(rewound);

REGISTER_OP("HeptrkxSum")
    .Input("values: float").Attr("ends_parts: int >= 2").Input("ends: ends_parts * int32")
    .Input("nodes: int32").Output("sums: ends_parts * float")
    .SetShapeFn(tf::shape_inference::UnknownShape);

REGISTER_OP("HeptrkxProject")
    .Input("values: float").Attr("parts: int >= 1").Input("weights: parts * float")
    .Output("outs: parts * float")
    .SetShapeFn(tf::shape_inference::UnknownShape);

REGISTER_OP("HeptrkxProjectGrad")
    .Input("values: float").Attr("parts: int >= 1").Input("weights: parts * float")
    .Input("d_outs: parts * float").Output("d_values: float").Output("d_weights: parts * float")
    .SetShapeFn(tf::shape_inference::UnknownShape);

// clang-format on

#define HEPTRKX_KERNEL(op, kernel) REGISTER_KERNEL_BUILDER(Name(op).Device(tf::DEVICE_CPU), kernel)
HEPTRKX_KERNEL("HeptrkxBlock", ForwardKernel);
HEPTRKX_KERNEL("HeptrkxBlockGrad", BackwardKernel);
HEPTRKX_KERNEL("HeptrkxSum", SumKernel);
HEPTRKX_KERNEL("HeptrkxProject", ProjectKernel<false>);
HEPTRKX_KERNEL("HeptrkxProjectGrad", ProjectKernel<true>);

}  // namespace
}  // namespace heptrkx
