// The library's functions as TensorFlow ops. This file hands tensors over, and does no arithmetic.
//
// TensorFlow's headers take most of the time to compile, so all ops are one translation unit.
#include "hop_ops.h"
#include "registering.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/tensor_util.h"

namespace heptrkx {
namespace {

class ProgramKernel : public tf::OpKernel {
 public:
  explicit ProgramKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    std::string bytes;
    OP_REQUIRES_OK(context, context->GetAttr("program", &bytes));
    OP_REQUIRES_OK(context, context->GetAttr("widths", &widths_));
    OP_REQUIRES_OK(context, context->GetAttr("on_edges", &on_edges_));
    OP_REQUIRES_OK(context, context->GetAttr("gradient_size", &gradient_size_));
    OP_REQUIRES(context, widths_.size() + 1 == num_outputs() && on_edges_.size() == widths_.size(),
                absl::InvalidArgumentError("each output needs its width and its kind of rows"));
    std::vector<int32_t> words(bytes.size() / 4);
    std::memcpy(words.data(), bytes.data(), 4 * words.size());
    heptrkx_problem problem;
    program_ = heptrkx_load_program(words.data(), words.size(), &problem);
    OP_REQUIRES(context, program_, absl::InvalidArgumentError(problem.text));
  }
  ~ProgramKernel() override { heptrkx_free_program(program_); }

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t edges = t.count("ends") ? t.size("ends", 0, 0) : 0;
    const int32_t* const nodes = t.in<int32_t>("nodes", 0, {});
    const int graphs = t.count("graph_nodes") ? t.size("graph_nodes", 0, 0) : 0;
    t.require(!nodes || *nodes >= 0, "the number of nodes is negative");
    if (!t.ok()) return;
    absl::InlinedVector<void*, 64> arrays;
    absl::InlinedVector<int64_t, 64> sizes;
    for (int k = 0; k < t.count("arrays"); ++k)
      arrays.push_back(context->input(k).data()), sizes.push_back(context->input(k).NumElements());
    for (size_t k = 0; k < widths_.size(); ++k) {
      const int64_t rows = on_edges_[k] ? edges : *nodes;
      arrays.push_back(t.out("outputs", k, {rows, widths_[k]})), sizes.push_back(rows * widths_[k]);
    }
    arrays.push_back(t.out("gradient", 0, {gradient_size_})), sizes.push_back(gradient_size_);
    const heptrkx_arguments arguments{*nodes,
                                      edges,
                                      t.in<int32_t>("ends", 0, {edges}),
                                      t.in<int32_t>("ends", 1, {edges}),
                                      t.in<int32_t>("graph_nodes", 0, {graphs}),
                                      graphs,
                                      arrays.data(),
                                      sizes.data(),
                                      int32_t(arrays.size())};
    heptrkx_problem problem;
    if (t.ok())
      t.end(heptrkx_run_program(program_, &arguments, t.threads(), &problem), problem.text);
  }

 private:
  void* program_ = nullptr;
  std::vector<int64_t> widths_, on_edges_;
  int64_t gradient_size_;
};

class UpdateKernel : public tf::OpKernel {
 public:
  explicit UpdateKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    heptrkx_optimiser& o = settings_;
    for (const auto& [name, value] : {std::pair{"first_beta", o.betas},
                                      {"second_beta", o.betas + 1},
                                      {"epsilon", &o.epsilon},
                                      {"clip_norm", &o.clip_norm},
                                      {"largest_gradient", &o.largest_gradient},
                                      {"decay", &o.decay}})
      OP_REQUIRES_OK(context, context->GetAttr(name, value));
    OP_REQUIRES_OK(context, context->GetAttr("decays_apart", &o.decays_apart));
    OP_REQUIRES_OK(context, context->GetAttr("looks_ahead", &o.looks_ahead));
  }

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    absl::InlinedVector<float*, 64> data;
    absl::InlinedVector<int64_t, 64> sizes;
    const int weights = t.count("weights"), moments = t.count("moments");
    const int variables = weights + moments + t.count("average") + 1;
    for (int k = 0; k < variables; ++k) {
      tf::core::RefCountPtr<tf::Var> variable;
      OP_REQUIRES_OK(context, tf::LookupResource(context, HandleFromInput(context, k), &variable));
      const tf::mutex_lock lock(*variable->mu());
      tf::Tensor& tensor = *variable->tensor();
      t.require(tensor.dtype() == tf::DT_FLOAT && tensor.IsInitialized(), "a variable is no float");
      if (!t.ok()) return;
      // What was read from the variable earlier shares its memory, and must not change.
      if (!tensor.RefCountIsOne()) tensor = tf::tensor::DeepCopy(tensor);
      data.push_back(tensor.flat<float>().data()), sizes.push_back(tensor.NumElements());
    }
    const int64_t size = std::accumulate(sizes.begin(), sizes.begin() + weights, int64_t(0));
    heptrkx_optimiser o = settings_;
    o.n_blocks = t.size("blocks", 0, 0);
    o.blocks = reinterpret_cast<const heptrkx_block*>(t.in<int64_t>("blocks", 0, {o.n_blocks, 4}));
    t.require(o.n_blocks ? moments == 4 : moments <= 2, "the moments do not suit the blocks");
    const int64_t of_blocks = int64_t(o.n_blocks) * 2 * HEPTRKX_BLOCK_SIDE * HEPTRKX_BLOCK_SIDE;
    for (int k = weights; k < variables; ++k) {
      const bool is_of_blocks = k >= weights + 2 && k < weights + moments;
      const int64_t wanted = is_of_blocks ? of_blocks : k + 1 < variables ? size : 1;
      t.require(sizes[k] == wanted, "variable ", k, " has the wrong size");
    }
    if (moments == 4) o.factors = data[weights + 2], o.roots = data[weights + 3];
    o.weights = data.data(), o.sizes = sizes.data(), o.n_weights = weights, o.sound = data.back();
    o.mean = moments > 0 ? data[weights] : nullptr;
    o.square = moments > 1 ? data[weights + 1] : nullptr;
    o.average = t.count("average") ? data[weights + moments] : nullptr;
    const float* const total = t.in("total", 0, {size + 2});
    const float* const factors = t.in("factors", 0, {o.square ? 4 : 3});
    float* const figures = t.out("figures", 0, {3});
    if (t.ok())
      t.end(heptrkx_update(&o, total, factors, figures, t.threads()), "a block is out of bounds");
  }

 private:
  heptrkx_optimiser settings_{};
};

// clang-format off
HEPTRKX_OP("HeptrkxProgram")
    HEPTRKX_INPUTS(arrays)
    HEPTRKX_LIST(ends).Input("ends: ends_parts * int32").Input("nodes: int32")
    HEPTRKX_LIST(graph_nodes).Input("graph_nodes: graph_nodes_parts * int32")
    HEPTRKX_OUTPUTS(outputs).Output("gradient: float")
    .Attr("program: string").Attr("widths: list(int)").Attr("on_edges: list(int)")
    .Attr("gradient_size: int >= 0");

HEPTRKX_OP("HeptrkxUpdate")
    HEPTRKX_VARIABLES(weights) HEPTRKX_VARIABLES(moments) HEPTRKX_VARIABLES(average)
    .Input("sound: resource").Input("total: float").Input("factors: float").Input("blocks: int64")
    .Output("figures: float")
    .Attr("first_beta: float").Attr("second_beta: float").Attr("epsilon: float")
    .Attr("clip_norm: float").Attr("largest_gradient: float").Attr("decay: float")
    .Attr("decays_apart: bool").Attr("looks_ahead: bool");
// clang-format on

HEPTRKX_KERNEL("HeptrkxProgram", ProgramKernel);
HEPTRKX_KERNEL("HeptrkxUpdate", UpdateKernel);

}  // namespace
}  // namespace heptrkx
