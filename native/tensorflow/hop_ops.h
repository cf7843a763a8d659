// The kernel of graph convolutions as TensorFlow ops. This file checks shapes and indices.
//
// The two gradients of a spread are two ops, so that TensorFlow drops the one that nothing uses.
#pragma once

#include "registering.h"

namespace heptrkx {
namespace {

using Hop = heptrkx_hop;
using ByHead = heptrkx_by_head;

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
  t.require(hop.starts[0] == 0 && hop.starts[outputs] == messages &&
                std::is_sorted(hop.starts, hop.starts + outputs + 1),
            "starts is not an index of the messages");
  t.require(all_below(hop.source, messages, hop.inputs) && all_below(hop.own, outputs, hop.inputs),
            "a source is out of range for ", hop.inputs, " rows");
  return hop;
}

// The library only reads these.
ByHead read_by_head(Tensors& t, const Hop& hop, const char* messages, const char* own) {
  const int heads = t.size(messages, 0, 1);
  return {heads, const_cast<float*>(t.in(messages, 0, {t.size("source", 0, 0), heads})),
          const_cast<float*>(t.in(own, 0, {hop.outputs, heads}))};
}

class TrimKernel : public tf::OpKernel {
 public:
  explicit TrimKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("layers", &layers_));
  }

  void Compute(tf::OpKernelContext* context) override {
    Tensors t(context);
    const int64_t rows = t.size("ends", 0, 0), nodes = t.size("needed", 0, 0);
    const int32_t* receivers = t.in<int32_t>("ends", 0, {rows});
    const int32_t* senders = t.in<int32_t>("ends", 1, {rows});
    const bool* passed = t.in<bool>("passed", 0, {rows, 2});
    const bool* needed = t.in<bool>("needed", 0, {nodes});
    t.require(rows <= INT32_MAX / 2, "there are too many messages to number");
    t.require(!t.ok() || (all_below(receivers, rows, nodes) && all_below(senders, rows, nodes)),
              "an edge is out of range for ", nodes, " nodes");
    if (!t.ok()) return;
    const auto take = [](void* t, int32_t layer, int32_t array, const int32_t* from,
                         int64_t count) {
      const char* const names[] = {"starts", "source", "own", "to", "input_nodes"};
      if (int32_t* to = static_cast<Tensors*>(t)->out<int32_t>(names[array], layer, {count}))
        std::copy_n(from, count, to);
    };
    t.end(heptrkx_trim(receivers, senders, rows, nodes, passed, needed, layers_, take, &t));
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
    const float* values = t.in("values", 0, {hop.inputs, width});
    const ByHead weights = read_by_head(t, hop, "weights", "own_weights");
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
    const ByHead d_weights{weights.heads,
                           t.out("d_weights", 0, {t.size("source", 0, 0), weights.heads}),
                           t.out("d_own_weights", 0, {hop.outputs, weights.heads})};
    if (!t.ok()) return;
    const int threads = t.threads();
    if (kPass == Pass::kForward)
      t.end(heptrkx_spread(hop, values, width, weights, outs.data(), threads));
    else if (kPass == Pass::kToValues)
      t.end(heptrkx_spread_back_to_values(hop, width, weights, upstream.data(), d_values, threads));
    else
      t.end(
          heptrkx_spread_back_to_weights(hop, values, width, upstream.data(), d_weights, threads));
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
      const ByHead weights{heads, t.out("weights", 0, {t.size("source", 0, 0), heads}),
                           t.out("own_weights", 0, {hop.outputs, heads})};
      if (t.ok()) t.end(heptrkx_attend(hop, as_target, as_source, weights, t.threads()));
      return;
    }
    const auto weights = read_by_head(t, hop, "weights", "own_weights");
    const auto upstream = read_by_head(t, hop, "d_weights", "d_own_weights");
    t.require(weights.heads == heads && upstream.heads == heads, "the heads differ in number");
    float* d_target = t.out("d_target", 0, {hop.outputs, heads});
    float* d_source = t.out("d_source", 0, {hop.inputs, heads});
    if (t.ok())
      t.end(heptrkx_attend_backward(hop, as_target, as_source, weights, upstream, d_target,
                                    d_source, t.threads()));
  }
};

// clang-format off
#define HEPTRKX_HOP_OP(op)                                                     \
  HEPTRKX_OP(op).Input("starts: int32").Input("source: int32").Input("own: int32")
#define HEPTRKX_SPREAD_OP(op) \
  HEPTRKX_HOP_OP(op).Input("values: float").Input("weights: float") HEPTRKX_INPUTS(own_weights)

HEPTRKX_OP("HeptrkxTrim")
    .Attr("ends_parts: int >= 2").Input("ends: ends_parts * int32")
    .Input("passed: bool").Input("needed: bool").Attr("layers: int >= 1")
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
// clang-format on

HEPTRKX_KERNEL("HeptrkxTrim", TrimKernel);
HEPTRKX_KERNEL("HeptrkxSpread", SpreadKernel<Pass::kForward>);
HEPTRKX_KERNEL("HeptrkxSpreadValuesGrad", SpreadKernel<Pass::kToValues>);
HEPTRKX_KERNEL("HeptrkxSpreadWeightsGrad", SpreadKernel<Pass::kToWeights>);
HEPTRKX_KERNEL("HeptrkxAttend", AttendKernel<false>);
HEPTRKX_KERNEL("HeptrkxAttendGrad", AttendKernel<true>);

}  // namespace
}  // namespace heptrkx
