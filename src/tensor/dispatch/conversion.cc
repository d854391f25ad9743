#include "tensor/dispatch/conversion.h"

#include <algorithm>
#include <list>

#include <parton/threads.h>

#include "base/dtype.h"
#include "base/storage.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

bool changes_a_type(const KernelArgs& args, FunctionRef<DType(DType)> type_for) {
  for (const auto views : {args.inputs, args.outputs}) {
    for (const TensorView& view : views) {
      if (type_for(view.spec.dtype) != view.spec.dtype) return true;
    }
  }
  return false;
}

bool has_16_bit(const Tensors& tensors) {
  return std::ranges::any_of(tensors, is_16_bit, &Tensor::dtype);
}

Tensors widen(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = as_dtype(tensor, widened(tensor.dtype()));
  return tensors;
}

}  // namespace

void convert_tensor(const TensorView& from, const TensorView& to, int threads) {
  constexpr std::int64_t block = 1 << 14;
  const std::int64_t count = from.size();
  parallel_for((count + block - 1) / block, threads, [&](std::int64_t task, int /*worker*/) {
    const std::int64_t first = task * block;
    convert_elements(from.as<std::byte>() + first * size_of(from.spec.dtype), from.spec.dtype,
                     to.as<std::byte>() + first * size_of(to.spec.dtype), to.spec.dtype,
                     std::min(block, count - first));
  });
}

void run_converted(const KernelArgs& args, FunctionRef<DType(DType)> type_for,
                   FunctionRef<void(const KernelArgs&)> kernel) {
  if (!changes_a_type(args, type_for)) return kernel(args);
  std::list<Storage> copies;
  const auto stand_ins = [&](std::span<const TensorView> views) {
    std::vector<TensorView> result(views.begin(), views.end());
    for (TensorView& view : result) {
      const TensorSpec spec{view.shape(), type_for(view.spec.dtype)};
      if (spec != view.spec) view = {copies.emplace_back(spec.num_bytes()).data(), spec};
    }
    return result;
  };
  const auto transfer = [&](std::span<const TensorView> from, std::span<const TensorView> to) {
    for (std::size_t i = 0; i < from.size(); ++i) {
      if (from[i].spec != to[i].spec) convert_tensor(from[i], to[i], args.num_threads);
    }
  };
  const std::vector<TensorView> inputs = stand_ins(args.inputs);
  const std::vector<TensorView> outputs = stand_ins(args.outputs);
  const std::vector<TensorView> states = stand_ins(args.new_states);
  KernelArgs converted = args;
  converted.inputs = inputs;
  converted.outputs = outputs;
  converted.new_states = states;
  transfer(args.inputs, inputs);
  kernel(converted);
  transfer(outputs, args.outputs);
  transfer(states, args.new_states);
}

void compute_widened(const Operator& op, const KernelArgs& args) {
  const auto type_for = [](DType dtype) { return widened(dtype); };
  if (!changes_a_type(args, type_for) || op.takes_16_bit_floats()) return op.compute(args);
  run_converted(args, type_for, [&](KernelArgs wide) {
    // The caller's scratch was sized for narrower elements.
    const Storage scratch(op.scratch_bytes(specs_of_views(wide.inputs),
                                           specs_of_views(wide.outputs), wide.num_threads));
    wide.scratch = scratch.data();
    op.compute(wide);
  });
}

Tensors gradient_widened(const Operator& op, const GradientArgs& args) {
  if (op.takes_16_bit_floats() || !(has_16_bit(args.inputs) || has_16_bit(args.outputs))) {
    return op.gradient(args);
  }
  Tensors grads = op.gradient({widen(args.inputs), widen(args.outputs), widen(args.output_grads),
                               args.needed, args.training, args.random_key});
  for (std::size_t i = 0; i < std::min(grads.size(), args.inputs.size()); ++i) {
    if (grads[i].defined()) grads[i] = as_dtype(grads[i], args.inputs[i].dtype());
  }
  return grads;
}

}  // namespace parton
