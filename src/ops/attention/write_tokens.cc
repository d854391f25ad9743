// The update of a KVCache.
#include <cstring>

#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

// Writes `tokens` into `cache` along its last axis but one, from `position` on. The position is
// clamped so that they fit.
struct WriteTokens final : Operator {
  bool takes_16_bit_floats() const override { return true; }
  std::vector<Reuse> reusable_inputs() const override { return {{.output = 0, .input = 0}}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec tokens = inputs[0];
    require(inputs[1].shape[-2] <= tokens.shape[-2], "the cache has no room for so many tokens");
    tokens.shape[-2] = inputs[1].shape[-2];
    inputs.expect(1, tokens);
    inputs.expect(2, {{1}, DType::int64});
    return {inputs[0]};
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return static_cast<double>(inputs[1].shape.num_elements());
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& cache = args.outputs[0];
    if (cache.data != args.inputs[0].data) convert_tensor(args.inputs[0], cache, args.num_threads);
    const AxisSplit s(cache.shape(), -2);
    const Index count = args.inputs[1].shape()[-2];
    const Index position = std::clamp<Index>(*args.inputs[2].as<Index>(), 0, s.extent - count);
    const std::size_t token_bytes = s.inner * size_of(cache.spec.dtype);
    if (count == 0) return;
    for_ranges(s.outer, count * s.inner, args.num_threads, [&](Index first, Index last) {
      for (Index line = first; line < last; ++line) {
        std::memcpy(cache.as<std::byte>() + (line * s.extent + position) * token_bytes,
                    args.inputs[1].as<std::byte>() + line * count * token_bytes,
                    count * token_bytes);
      }
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Index count = args.inputs[1].shape()[-2];
    const Tensor position =
        core::clamp(args.inputs[2], 0, static_cast<double>(args.outputs[0].shape[-2] - count));
    return {core::scatter(args.inputs[0], core::range(count) + position, args.inputs[1], -2,
                          "replace")};
  }
};

void register_write_tokens() {
  register_operator<WriteTokens>({"_write_tokens", {"cache", "tokens", "position"}});
}

const Family write_tokens_family(register_write_tokens);

}  // namespace
}  // namespace parton::ops
