// The kernel as TensorFlow ops. This file checks shapes and indices, and does no arithmetic.
#include "heptrkx.h"
#include "inputs.h"
#include "registering.h"

namespace heptrkx {
namespace {

class BlockKernel : public MultiplyingKernel {
 public:
  explicit BlockKernel(tf::OpKernelConstruction* context) : MultiplyingKernel(context) {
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
    b.precision = precision_;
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
    r.out = t.out("out", 0, {b.rows, b.width}, b.base ? "base" : "inputs");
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
      float* to = t.out("d_inputs", k, {b.rows, b.inputs[k].width}, same ? "d_out" : nullptr);
      if (to) g.inputs.push_back(to);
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
    t.require(g.inputs.empty() || g.inputs.size() == b.inputs.size(), "d_inputs are all or none");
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
class ProjectKernel : public MultiplyingKernel {
 public:
  using MultiplyingKernel::MultiplyingKernel;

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
    const Workers workers = pool_of(context);
    if (kBackward)
      return project_backward(values, rows, weights, upstream, d_values, outs, precision_, workers);
    project(values, rows, weights, outs, precision_, workers);
  }
};

class ArrangeKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t rows = t.size("ends", 0, 0), graphs = t.size("graph_nodes", 0, 0);
    const Edges edges = t.edges(rows);
    const float* angles = t.in("angles", 0, {edges.nodes});
    const int32_t* counts = t.in<int32_t>("graph_nodes", 0, {graphs});
    int64_t total = 0;
    for (int64_t i = 0; t.ok() && i < graphs; total += counts[i++])
      t.require(counts[i] >= 0, "a graph's number of nodes is negative");
    t.require(total == edges.nodes, "the graphs have ", total, " nodes, not ", edges.nodes);
    const Arrangement to{
        t.out<int32_t>("node_rows", 0, {edges.nodes}),
        t.out<int32_t>("node_places", 0, {edges.nodes}),
        t.out<int32_t>("edge_rows", 0, {rows}),
        t.out<int32_t>("edge_places", 0, {rows}),
        {t.out<int32_t>("new_ends", 0, {rows}), t.out<int32_t>("new_ends", 1, {rows})}};
    if (t.ok()) arrange(edges, rows, angles, {counts, counts + graphs}, to);
  }
};

class FormulaKernel : public tf::OpKernel {
 public:
  explicit FormulaKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    std::vector<int> steps;
    OP_REQUIRES_OK(context, context->GetAttr("columns_parts", &formula_.columns));
    OP_REQUIRES_OK(context, context->GetAttr("constants", &formula_.constants));
    OP_REQUIRES_OK(context, context->GetAttr("steps", &steps));
    OP_REQUIRES_OK(context, context->GetAttr("results", &formula_.results));
    for (size_t i = 0; i + 2 < steps.size(); i += 3)
      formula_.steps.push_back({Operation(steps[i]), steps[i + 1], steps[i + 2]});
    OP_REQUIRES(context, steps.size() % 3 == 0 && formula_.is_sound(),
                absl::InvalidArgumentError("the formula has an unknown step or value"));
  }

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t rows = t.size("ends", 0, 0);
    const Edges edges = t.edges(rows);
    std::vector<const float*> columns;
    for (int k = 0; k < formula_.columns; ++k) columns.push_back(t.in("columns", k, {edges.nodes}));
    float* out = t.out("out", 0, {rows, int64_t(formula_.results.size())});
    if (t.ok()) evaluate(formula_, columns, edges, rows, out, pool_of(context));
  }

 private:
  Formula formula_;
};

// clang-format off
#define HEPTRKX_BLOCK_OP(op)                                                  \
  HEPTRKX_OP(op)                                                             \
  HEPTRKX_INPUTS(inputs)                                                      \
  .Input("w1: float").Input("b1: float").Input("w2: float").Input("b2: float") \
  HEPTRKX_INPUTS(norm) HEPTRKX_INPUTS(head) HEPTRKX_INPUTS(addend)            \
  HEPTRKX_INPUTS(gathered) HEPTRKX_INPUTS(base)                               \
  HEPTRKX_LIST(ends).Input("ends: ends_parts * int32").Input("nodes: int32")  \
  .Attr("activation: {'relu', 'silu'}")                                       \
  .Attr("finish: {'linear', 'relu', 'norm'}")                                 \
  .Attr("residual: bool") HEPTRKX_PRECISION

HEPTRKX_BLOCK_OP("HeptrkxBlock")
    .Output("out: float") HEPTRKX_OUTPUTS(sums) HEPTRKX_OUTPUTS(scores) HEPTRKX_OUTPUTS(kept);

HEPTRKX_BLOCK_OP("HeptrkxBlockGrad")
    .Input("d_out: float") HEPTRKX_INPUTS(d_sums) HEPTRKX_INPUTS(d_scores)
    HEPTRKX_INPUTS(d_addend_so_far) HEPTRKX_INPUTS(kept)
    HEPTRKX_OUTPUTS(d_inputs)
    .Output("d_w1: float").Output("d_b1: float").Output("d_w2: float").Output("d_b2: float")
    .Output("d_norm: norm_parts * float").Output("d_head: head_parts * float")
    HEPTRKX_OUTPUTS(d_addend) HEPTRKX_OUTPUTS(d_gathered) HEPTRKX_OUTPUTS(d_base)
    HEPTRKX_OUTPUTS(rewound);

HEPTRKX_OP("HeptrkxSum")
    .Input("values: float") HEPTRKX_EDGES .Output("sums: ends_parts * float");

HEPTRKX_OP("HeptrkxProject")
    .Input("values: float").Attr("parts: int >= 1").Input("weights: parts * float")
    .Output("outs: parts * float") HEPTRKX_PRECISION;

HEPTRKX_OP("HeptrkxProjectGrad")
    .Input("values: float").Attr("parts: int >= 1").Input("weights: parts * float")
    .Input("d_outs: parts * float").Output("d_values: float").Output("d_weights: parts * float")
    HEPTRKX_PRECISION;

HEPTRKX_OP("HeptrkxArrange")
    HEPTRKX_EDGES HEPTRKX_INPUTS(angles) .Input("graph_nodes: int32")
    .Output("node_rows: int32").Output("node_places: int32")
    .Output("edge_rows: int32").Output("edge_places: int32").Output("new_ends: ends_parts * int32");

HEPTRKX_OP("HeptrkxFormula")
    HEPTRKX_INPUTS(columns) HEPTRKX_EDGES .Output("out: float")
    .Attr("constants: list(float)").Attr("steps: list(int)").Attr("results: list(int)");

// clang-format on

HEPTRKX_KERNEL("HeptrkxBlock", ForwardKernel);
HEPTRKX_KERNEL("HeptrkxBlockGrad", BackwardKernel);
HEPTRKX_KERNEL("HeptrkxSum", SumKernel);
HEPTRKX_KERNEL("HeptrkxProject", ProjectKernel<false>);
HEPTRKX_KERNEL("HeptrkxProjectGrad", ProjectKernel<true>);
HEPTRKX_KERNEL("HeptrkxArrange", ArrangeKernel);
HEPTRKX_KERNEL("HeptrkxFormula", FormulaKernel);

}  // namespace
}  // namespace heptrkx

const char* heptrkx_bfloat16_method() { return heptrkx::bfloat16_method(); }
void heptrkx_limit_threads(int count) { tensorflow::SetPerThreadMaxParallelism(count); }
