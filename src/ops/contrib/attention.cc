// The two products of attention, on projections that are interleaved as time x batch x heads x
// (query, key, value) x features. Across two sequences, the queries are a tensor of their own.
#include <cmath>

#include <parton/ops.h>

#include "ops/blas.h"
#include "ops/core/core.h"
#include "ops/nn/backward_kernel.h"

namespace parton::ops {
namespace {

// A matrix for each head of each sample, all within one tensor.
struct Matrices {
  int tensor;  // An input, or -1 for the output.
  Index offset;
  Index head_step;
  Index stride;
  bool transposed = false;

  Matrices flipped() const { return {tensor, offset, head_step, stride, !transposed}; }
};

// c = scale * a * b, for `count` heads.
struct Products {
  Index count;
  ProductSize size;
  Matrices a;
  Matrices b;
  Matrices c;
  double scale;
};

template <class T>
void multiply(const Products& p, T* a, T* b, T* c, int threads) {
  for_tiles(p.count, p.size, threads, [&](const Tile& tile, int /*worker*/) {
    const auto operand = [&](const T* data, const Matrices& m) {
      return MatrixRef<T>{data + m.offset + tile.item * m.head_step, m.stride, m.transposed};
    };
    T* const block =
        c + p.c.offset + tile.item * p.c.head_step + tile.row * p.c.stride + tile.column;
    gemm(tile.size, operand(a, p.a).from(tile.row, 0), operand(b, p.b).from(0, tile.column), block,
         p.c.stride, false);
    const auto scale = static_cast<T>(p.scale);
    for (Index row = 0; scale != 1 && row < tile.size.rows; ++row) {
      for (T& value : std::span(block + row * p.c.stride, tile.size.columns)) value *= scale;
    }
  });
}

struct Interleaved final : KernelPair<Interleaved> {
  Interleaved(bool self_attention, bool scoring)
      : self_attention(self_attention), scoring(scoring) {}

  bool self_attention;
  bool scoring;  // Queries times keys, or else attention weights times values.
  Index heads = 0;

  void fields(Fields& fields) override { fields.required("heads", heads); }
  int num_input_grads() const override { return num_inputs(); }

  Index parts() const { return self_attention ? 3 : 2; }
  int packed_input() const { return scoring && !self_attention ? 1 : 0; }

  Products products(const Shape& packed, Index queries) const {
    const Index count = packed[1] * heads;
    const Index keys = packed[0];
    const Index features = packed[2] / heads / parts();
    const auto part = [&](int tensor, Index index, Index of) {
      return Matrices{tensor, index * features, of * features, count * of * features};
    };
    const auto weights = [&](int tensor) { return Matrices{tensor, 0, queries * keys, keys}; };
    if (!scoring) {
      return {count,          {queries, features, keys},
              weights(1),     part(0, parts() - 1, parts()),
              part(-1, 0, 1), 1};
    }
    return {count,
            {queries, keys, features},
            part(0, 0, self_attention ? 3 : 1),
            part(packed_input(), parts() - 2, parts()).flipped(),
            weights(-1),
            1 / std::sqrt(static_cast<double>(std::max<Index>(features, 1)))};
  }

  Products products(std::span<const TensorView> inputs) const {
    return products(inputs[packed_input()].shape(),
                    scoring ? inputs[0].shape()[0] : inputs[1].shape()[1]);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("heads", heads, 1);
    const auto [packed, dtype] = require_real(inputs[packed_input()]);
    require(packed.rank() == 3 && packed[2] % (heads * parts()) == 0,
            "'{}' must be time x batch x features, with features that divide into {} heads of {} "
            "parts",
            inputs.name(packed_input()), heads, parts());
    const Index queries = self_attention ? packed[0]
                          : scoring      ? inputs[0].shape[0]
                                         : inputs[1].shape[1];
    const TensorSpec sequence{{queries, packed[1], packed[2] / parts()}, dtype};
    const TensorSpec weights{{Shape{packed[1], heads}.num_elements(), queries, packed[0]}, dtype};
    if (scoring && !self_attention) inputs.expect(0, sequence);
    if (!scoring) inputs.expect(1, weights);
    return {scoring ? weights : sequence};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    const Shape& packed = inputs[packed_input()].shape;
    const Products p = products(packed, outputs[0].shape[scoring ? 1 : 0]);
    return static_cast<double>(p.count) * p.size.flops();
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Products p = products(args.inputs);
    multiply(p, args.inputs[p.a.tensor].as<T>(), args.inputs[p.b.tensor].as<T>(),
             args.outputs[0].as<T>(), args.num_threads);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape packed = args.inputs[packed_input()].shape();
    const Shape& y = args.outputs[0].shape;
    const Index count = packed[1] * heads;
    const Index features = packed[2] / heads / parts();
    // Heads x time x features.
    const auto part = [&](int input, Index index, Index of) {
      const Tensor& x = args.inputs[input];
      const Tensor all = core::reshape(x, {x.shape()[0], count, of * features});
      return core::transpose(core::narrow(all, 2, index * features, features), {1, 0, 2});
    };
    if (!scoring) {
      const Tensor mixed = core::matmul(args.inputs[1], part(0, parts() - 1, parts()));
      return {core::reshape(core::transpose(mixed, {1, 0, 2}), y)};
    }
    const Tensor keys = core::transpose(part(packed_input(), parts() - 2, parts()), {0, 2, 1});
    return {core::matmul(part(0, 0, self_attention ? 3 : 1), keys) * products(packed, y[1]).scale};
  }

  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const auto [count, n, a, b, c, scale] = products(args.inputs);
    T* const a_data = args.inputs[a.tensor].as<T>();
    T* const dc = args.output_grads[0].as<T>();
    T* const db = args.input_grads[b.tensor].as<T>();
    multiply({count, {n.rows, n.depth, n.columns}, c, b.flipped(), a, scale}, dc,
             args.inputs[b.tensor].as<T>(), args.input_grads[a.tensor].as<T>(), args.num_threads);
    if (b.transposed) {
      multiply({count, {n.columns, n.depth, n.rows}, c.flipped(), a, b, scale}, dc, a_data, db,
               args.num_threads);
    } else {
      multiply({count, {n.depth, n.columns, n.rows}, a.flipped(), c, b, scale}, a_data, dc, db,
               args.num_threads);
    }
  }
};

void register_attention() {
  const auto add = [](const std::string& name, const std::vector<std::string>& inputs) {
    register_operator<Interleaved>({"_contrib_interleaved_matmul_" + name,
                                    inputs,
                                    OpKind::general,
                                    {"_npx_interleaved_matmul_" + name}},
                                   name.starts_with("selfatt"), name.ends_with("qk"));
  };
  add("selfatt_qk", {"queries_keys_values"});
  add("selfatt_valatt", {"queries_keys_values", "attention"});
  add("encdec_qk", {"queries", "keys_values"});
  add("encdec_valatt", {"keys_values", "attention"});
}

const Family attention_family(register_attention);

}  // namespace
}  // namespace parton::ops
