// What the files of ops share.
//
// An optional tensor is a list of one or none, and a tensor for each end of an edge a list of two
// or none. Attributes that end in `parts` give those lengths.
#pragma once

#include "pool.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensors.h"

namespace heptrkx {

class MultiplyingKernel : public tf::OpKernel {
 public:
  explicit MultiplyingKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    std::string name;
    OP_REQUIRES_OK(context, context->GetAttr("precision", &name));
    precision_ = name == "bfloat16" ? Precision::kBfloat16 : Precision::kFloat32;
  }

 protected:
  Precision precision_;
};

}  // namespace heptrkx

// clang-format off
#define HEPTRKX_OP(op) REGISTER_OP(op).SetShapeFn(tf::shape_inference::UnknownShape)
#define HEPTRKX_LIST(name) .Attr(#name "_parts: int >= 0")
#define HEPTRKX_INPUTS(name) HEPTRKX_LIST(name).Input(#name ": " #name "_parts * float")
#define HEPTRKX_OUTPUTS(name) HEPTRKX_LIST(name).Output(#name ": " #name "_parts * float")
#define HEPTRKX_PRECISION .Attr("precision: {'float32', 'bfloat16'}")
#define HEPTRKX_EDGES \
  .Attr("ends_parts: int >= 2").Input("ends: ends_parts * int32").Input("nodes: int32")
// clang-format on

#define HEPTRKX_KERNEL(op, kernel) REGISTER_KERNEL_BUILDER(Name(op).Device(tf::DEVICE_CPU), kernel)
