// The kernel of graph convolutions as TensorFlow ops. This file checks shapes and indices.
//
// The two gradients of a spread are two ops, so that TensorFlow drops the one that nothing uses.
#include "hops.h"
#include "registering.h"

namespace heptrkx {
namespace {

bool all_below(const int32_t* indices, int64_t count, int64_t limit) {
  uint32_t largest = 0;  // a negative index turns into a large one
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, uint32_t(indices[i]));
  return count == 0 || largest < std::min<int64_t>(limit, INT32_MAX);
}

// `input` names a tensor that has the hop's input rows.
Hop read_hop(Tensors& t, const char* input) {
  const int64_t outputs = t.size("own", 0, 0), messages = t.size("source", 0, 0);
  const Hop hop{t.size(input, 0, 0), outputs, t.in<int32_t>("starts", 0, {outputs + 1}),
                t.in<int32_t>("source", 0, {messages}), t.in<int32_t>("own", 0, {outputs})};
  if (!t.ok()) return hop;
  t.require(hop.starts[0] == 0 && hop.messages() == messages &&
                std::is_sorted(hop.starts, hop.starts + outputs + 1),
            "starts is not an index of the messages");
  t.require(all_below(hop.source, messages, hop.inputs) && all_below(hop.own, outputs, hop.inputs),
            "a source is out of range for ", hop.inputs, " rows");
  return hop;
}

ByHead<const float> read_by_head(Tensors& t, const Hop& hop, const char* messages,
                                 const char* own) {
  const int heads = t.size(messages, 0, 1);
  return {heads, t.in(messages, 0, {t.size("source", 0, 0), heads}),
          t.in(own, 0, {hop.outputs, heads})};
}

class TrimKernel : public tf::OpKernel {
 public:
  explicit TrimKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("layers", &layers_));
  }

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t rows = t.size("ends", 0, 0);
    const Edges edges = t.edges(rows);
    const bool* passed = t.in<bool>("passed", 0, {rows, kEnds});
    const bool* needed = t.in<bool>("needed", 0, {edges.nodes});
    t.require(rows <= INT32_MAX / kEnds, "there are too many messages to number");
    if (!t.ok()) return;
    const std::vector<TrimmedHop> hops = trim(edges, rows, passed, needed, layers_);
    for (int k = 0; k < layers_; ++k) {
      auto put = [&](const char* name, const std::vector<int32_t>& values) {
        if (int32_t* to = t.out<int32_t>(name, k, {int64_t(values.size())}))
          std::copy(values.begin(), values.end(), to);
      };
      put("starts", hops[k].starts), put("source", hops[k].source), put("own", hops[k].own);
      put("to", hops[k].to), put("input_nodes", hops[k].nodes);
    }
  }

 private:
  int layers_;
};

enum class Pass { kForward, kToValues, kToWeights };

template <Pass kPass>
class SpreadKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const Hop hop = read_hop(t, "values");
    const int width = t.size("values", 0, 1);
    const Matrix values{t.in("values", 0, {hop.inputs, width}), width};
    const ByHead<const float> weights = read_by_head(t, hop, "weights", "own_weights");
    const int parts = weights.heads + !weights.own;
    t.require(parts == (kPass == Pass::kForward ? context->num_outputs() : t.count("d_outs")),
              "there must be a sum for each head, and the own rows if those have no weights");
    std::vector<float*> outs;
    std::vector<const float*> upstream;
    for (int k = 0; t.ok() && k < parts; ++k) {
      outs.push_back(t.out("outs", k, {hop.outputs, width}));
      upstream.push_back(t.in("d_outs", k, {hop.outputs, width}));
    }
    float* d_values = t.out("d_values", 0, {hop.inputs, width});
    const ByHead<float> d_weights{weights.heads,
                                  t.out("d_weights", 0, {t.size("source", 0, 0), weights.heads}),
                                  t.out("d_own_weights", 0, {hop.outputs, weights.heads})};
    if (!t.ok()) return;
    const Workers workers = pool_of(context);
    if (kPass == Pass::kForward) return spread(hop, values, weights, outs, workers);
    if (kPass == Pass::kToValues)
      return spread_back_to_values(hop, width, weights, upstream, d_values, workers);
    spread_back_to_weights(hop, values, upstream, d_weights, workers);
  }
};

template <bool kBackward>
class AttendKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const Hop hop = read_hop(t, "as_source");
    const int heads = t.size("as_source", 0, 1);
    const float* as_source = t.in("as_source", 0, {hop.inputs, heads});
    const float* as_target = t.in("as_target", 0, {hop.outputs, heads});
    if (!kBackward) {
      const ByHead<float> weights{heads, t.out("weights", 0, {t.size("source", 0, 0), heads}),
                                  t.out("own_weights", 0, {hop.outputs, heads})};
      if (t.ok()) attend(hop, as_target, as_source, weights, pool_of(context));
      return;
    }
    const auto weights = read_by_head(t, hop, "weights", "own_weights");
    const auto upstream = read_by_head(t, hop, "d_weights", "d_own_weights");
    t.require(weights.heads == heads && upstream.heads == heads, "the heads differ in number");
    float* d_target = t.out("d_target", 0, {hop.outputs, heads});
    float* d_source = t.out("d_source", 0, {hop.inputs, heads});
    if (t.ok())
      attend_backward(hop, as_target, as_source, weights, upstream, d_target, d_source,
                      pool_of(context));
  }
};

template <bool kBackward>
class DenseKernel : public MultiplyingKernel {
 public:
  using MultiplyingKernel::MultiplyingKernel;

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t rows = t.size("inputs", 0, 0);
    const int width = t.size("weights", 0, 1);
    Dense layer{rows, width, {}, {}, precision_};
    std::vector<float*> d_inputs, d_weights;
    for (int k = 0; k < t.count("inputs"); ++k) {
      const int depth = t.size("inputs", k, 1);
      t.require(depth > 0 && width > 0, "a weight matrix is empty");
      layer.inputs.push_back({t.in("inputs", k, {rows, depth}), depth});
      layer.weights.push_back(t.in("weights", k, {depth, width}));
      d_weights.push_back(t.out("d_weights", k, {depth, width}));
      if (float* to = t.out("d_inputs", k, {rows, depth})) d_inputs.push_back(to);
    }
    if (!kBackward) {
      const float* bias = t.in("bias", 0, {width});
      float* out = t.out("out", 0, {rows, width});
      if (t.ok()) dense(layer, bias, out, pool_of(context));
      return;
    }
    const float* out = t.in("active", 0, {rows, width});
    const float* d_out = t.in("d_out", 0, {rows, width});
    float* d_bias = t.out("d_bias", 0, {width});
    t.require(d_inputs.empty() || d_inputs.size() == d_weights.size(), "d_inputs are all or none");
    if (t.ok()) dense_backward(layer, out, d_out, d_inputs, d_weights, d_bias, pool_of(context));
  }
};

// clang-format off
#define HEPTRKX_HOP_OP(op)                                                     \
  HEPTRKX_OP(op).Input("starts: int32").Input("source: int32").Input("own: int32")
#define HEPTRKX_SPREAD_OP(op) \
  HEPTRKX_HOP_OP(op).Input("values: float").Input("weights: float") HEPTRKX_INPUTS(own_weights)
#define HEPTRKX_DENSE_OP(op)                                                    \
  HEPTRKX_OP(op).Attr("parts: int >= 1").Input("inputs: parts * float")        \
  .Input("weights: parts * float") HEPTRKX_PRECISION

HEPTRKX_OP("HeptrkxTrim")
    HEPTRKX_EDGES .Input("passed: bool").Input("needed: bool").Attr("layers: int >= 1")
    .Output("starts: layers * int32").Output("source: layers * int32").Output("own: layers * int32")
    .Output("to: layers * int32").Output("input_nodes: layers * int32");

HEPTRKX_SPREAD_OP("HeptrkxSpread") HEPTRKX_OUTPUTS(outs);
HEPTRKX_SPREAD_OP("HeptrkxSpreadValuesGrad") HEPTRKX_INPUTS(d_outs).Output("d_values: float");
HEPTRKX_SPREAD_OP("HeptrkxSpreadWeightsGrad") HEPTRKX_INPUTS(d_outs)
    .Output("d_weights: float").Output("d_own_weights: own_weights_parts * float");

HEPTRKX_HOP_OP("HeptrkxAttend")
    .Input("as_target: float").Input("as_source: float")
    .Output("weights: float").Output("own_weights: float");
HEPTRKX_HOP_OP("HeptrkxAttendGrad")
    .Input("as_target: float").Input("as_source: float")
    .Input("weights: float").Input("own_weights: float")
    .Input("d_weights: float").Input("d_own_weights: float")
    .Output("d_target: float").Output("d_source: float");

HEPTRKX_DENSE_OP("HeptrkxDense") HEPTRKX_INPUTS(bias).Output("out: float");
HEPTRKX_DENSE_OP("HeptrkxDenseGrad") HEPTRKX_INPUTS(active).Input("d_out: float")
    HEPTRKX_OUTPUTS(d_inputs).Output("d_weights: parts * float")
    .Output("d_bias: active_parts * float");
// clang-format on

HEPTRKX_KERNEL("HeptrkxTrim", TrimKernel);
HEPTRKX_KERNEL("HeptrkxSpread", SpreadKernel<Pass::kForward>);
HEPTRKX_KERNEL("HeptrkxSpreadValuesGrad", SpreadKernel<Pass::kToValues>);
HEPTRKX_KERNEL("HeptrkxSpreadWeightsGrad", SpreadKernel<Pass::kToWeights>);
HEPTRKX_KERNEL("HeptrkxAttend", AttendKernel<false>);
HEPTRKX_KERNEL("HeptrkxAttendGrad", AttendKernel<true>);
HEPTRKX_KERNEL("HeptrkxDense", DenseKernel<false>);
HEPTRKX_KERNEL("HeptrkxDenseGrad", DenseKernel<true>);

}  // namespace
}  // namespace heptrkx
