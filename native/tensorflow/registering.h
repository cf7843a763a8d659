// What the files of ops share.
//
// An optional tensor is a list of one or none, and a tensor for each end of an edge a list of two
// or none. Attributes that end in `parts` give those lengths.
#pragma once

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensors.h"

// clang-format off
#define HEPTRKX_OP(op) REGISTER_OP(op).SetShapeFn(tf::shape_inference::UnknownShape)
#define HEPTRKX_LIST(name) .Attr(#name "_parts: int >= 0")
#define HEPTRKX_INPUTS(name) HEPTRKX_LIST(name).Input(#name ": " #name "_parts * float")
#define HEPTRKX_OUTPUTS(name) HEPTRKX_LIST(name).Output(#name ": " #name "_parts * float")
#define HEPTRKX_VARIABLES(name) HEPTRKX_LIST(name).Input(#name ": " #name "_parts * resource")
// clang-format on

#define HEPTRKX_KERNEL(op, kernel) REGISTER_KERNEL_BUILDER(Name(op).Device(tf::DEVICE_CPU), kernel)
