// Convolution whose taps are moved, at each position, by offsets that are an input. The modulated
// form also weights each tap by a mask.
#include "ops/blas.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/backward_kernel.h"
#include "ops/nn/bilinear.h"
#include "ops/nn/resampling.h"
#include "ops/nn/window.h"

namespace parton::ops {
namespace {

struct Deformable final : KernelPair<Deformable> {
  explicit Deformable(bool modulated) : modulated(modulated) {}

  bool modulated;
  Shape kernel;
  Shape stride;
  Shape dilate;
  Shape pad;
  Index num_filter = 0;
  Index num_group = 1;
  Index num_deformable_group = 1;
  bool no_bias = false;
  std::string layout = "None";
  Sliding sliding;

  void fields(Fields& fields) override {
    fields.required("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("dilate", dilate);
    fields.optional("pad", pad);
    fields.required("num_filter", num_filter);
    fields.optional("num_group", num_group);
    fields.optional("num_deformable_group", num_deformable_group);
    fields.optional("no_bias", no_bias);
    fields.choice("layout", layout, {"None", "NCHW"});
    fields.hints({"workspace", "im2col_step"});
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require(kernel.rank() == 2, "'kernel' is {}, but must have 2 entries", kernel);
    sliding = complete_window(kernel, stride, dilate, pad);
    require_count("num_filter", num_filter, 1);
    require_count("num_group", num_group, 1);
    require_count("num_deformable_group", num_deformable_group, 1);
  }

  int weight_input() const { return modulated ? 3 : 2; }
  int num_inputs() const override { return weight_input() + (no_bias ? 1 : 2); }
  int num_input_grads() const override { return num_inputs(); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [x, dtype] = require_images(inputs[0]);
    require(x[1] % num_group == 0 && num_filter % num_group == 0,
            "{} channels and {} filters do not divide into {} groups", x[1], num_filter, num_group);
    require(x[1] % num_deformable_group == 0, "{} channels do not divide into {} deformable groups",
            x[1], num_deformable_group);
    const Shape y = sliding.positions(x);
    const Index offsets = Shape{2, num_deformable_group, kernel.num_elements()}.num_elements();
    inputs.expect(1, {{x[0], offsets, y[0], y[1]}, dtype});
    if (modulated) inputs.expect(2, {{x[0], offsets / 2, y[0], y[1]}, dtype});
    inputs.expect(weight_input(), {{num_filter, x[1] / num_group, kernel[0], kernel[1]}, dtype});
    if (!no_bias) inputs.expect(weight_input() + 1, {{num_filter}, dtype});
    return {{{x[0], num_filter, y[0], y[1]}, dtype}};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    const Index depth = inputs[weight_input()].shape.slice(1).num_elements();
    return ProductSize{outputs[0].shape.num_elements(), 1, depth}.flops();
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan /*outputs*/, int threads) const override {
    const Shape rows{threads, inputs[0].shape[1], kernel.num_elements(), tile_columns};
    return TensorSpec{rows, inputs[0].dtype}.num_bytes();
  }

  // Some positions of one image, whose windows make a matrix with a row for each channel and tap.
  struct Block {
    Index image;
    Index first;
    Index count;
  };

  // Where an entry of that matrix reads: offsets of a plane, a mask and a vertical displacement.
  struct Origin {
    Index plane;
    Index mask;
    Index offset;
  };

  // Calls `visit(entry, sample, origin)` for each entry of a block's matrix.
  template <class T, class Visit>
  void for_entries(std::span<const TensorView> inputs, const Block& block,
                   const Visit& visit) const {
    const Window w(inputs[0].shape(), inputs[1].shape(), sliding);
    const Index channels = inputs[0].shape()[1];
    const Index per_group = channels / num_deformable_group;
    const Index taps = w.taps(), positions = w.output_size();
    const auto neighbors = [&](const WindowAxis& axis, Index position, Index tap, T offset) {
      const T source = static_cast<T>(axis.source(position, tap)) + offset;
      return modulated ? Neighbors<T>::among_zeros(source, axis.input)
                       : Neighbors<T>::within(source, axis.input);
    };
    std::vector<Sample<T>> samples(block.count);
    for (Index field = 0; field < num_deformable_group * taps; ++field) {
      const Index group = field / taps, tap = field % taps;
      const Index start = (block.image * num_deformable_group * taps + field) * positions;
      const T* const offsets = inputs[1].as<T>() + 2 * start;
      for (Index i = 0, at = block.first; i < block.count; ++i, ++at) {
        samples[i] = {neighbors(w[1], at / w[2].output, tap / w[2].kernel, offsets[at]),
                      neighbors(w[2], at % w[2].output, tap % w[2].kernel, offsets[positions + at]),
                      w[2].input};
      }
      for (Index channel = group * per_group; channel < (group + 1) * per_group; ++channel) {
        const Index plane = (block.image * channels + channel) * w.input_size();
        for (Index i = 0, at = block.first; i < block.count; ++i, ++at) {
          visit((channel * taps + tap) * block.count + i, samples[i],
                Origin{plane, start + at, 2 * start + at});
        }
      }
    }
  }

  template <class T>
  void unfold(std::span<const TensorView> inputs, const Block& block, T* rows) const {
    const T* const x = inputs[0].as<T>();
    const T* const mask = modulated ? inputs[2].as<T>() : nullptr;
    for_entries<T>(inputs, block, [=](Index entry, const Sample<T>& sample, const Origin& origin) {
      rows[entry] = sample.read(x + origin.plane) * (mask != nullptr ? mask[origin.mask] : 1);
    });
  }

  static void for_blocks(const Shape& y, int threads, FunctionRef<void(const Block&, int)> visit) {
    const Index positions = y[2] * y[3];
    const Index blocks = ceil_div(positions, tile_columns);
    parallel_for(y[0] * blocks, threads, [&](Index task, int worker) {
      const Index first = task % blocks * tile_columns;
      visit({task / blocks, first, std::min(tile_columns, positions - first)}, worker);
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& shape = args.outputs[0].shape();
    const TensorView& weight = args.inputs[weight_input()];
    const Index positions = shape[2] * shape[3], filters = num_filter / num_group;
    const Index depth = weight.size() / num_filter;
    for_blocks(shape, args.num_threads, [&](const Block& block, int worker) {
      T* const rows =
          reinterpret_cast<T*>(args.scratch) + worker * num_group * depth * tile_columns;
      T* const y = args.outputs[0].as<T>() + block.image * num_filter * positions + block.first;
      unfold(args.inputs, block, rows);
      for (Index filter = 0; filter < num_filter && !no_bias; ++filter) {
        std::fill_n(y + filter * positions, block.count, args.inputs.back().as<T>()[filter]);
      }
      for (Index group = 0; group < num_group; ++group) {
        gemm<T>({filters, block.count, depth}, {weight.as<T>() + group * filters * depth, depth},
                {rows + group * depth * block.count, block.count}, y + group * filters * positions,
                positions, !no_bias);
      }
    });
  }

  // Each deformable group is sampled as an image of its own.
  Tensors lower(const LoweringArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    const Shape& y = args.outputs[0].shape;
    const Index images = x[0] * num_deformable_group;
    const Index taps = kernel.num_elements(), positions = y[2] * y[3];
    const Shape grid{images, kernel[0], kernel[1], y[2], y[3]};
    const Tensors offsets = split(core::reshape(args.inputs[1], {images * taps, 2, positions}), 2);
    const auto sources = [&](int axis) {
      const Tensor regular = core::coordinates(grid, 1 + axis) * static_cast<double>(dilate[axis]) +
                             core::coordinates(grid, 3 + axis) * static_cast<double>(stride[axis]) -
                             static_cast<double>(pad[axis]);
      return core::reshape(
          core::cast(regular, offsets[axis].dtype()) + core::reshape(offsets[axis], grid),
          {images, taps * positions});
    };
    Tensor samples = sample_bilinear(
        core::reshape(args.inputs[0], {images, x[1] / num_deformable_group, x[2], x[3]}),
        sources(0), sources(1), modulated);
    if (modulated) samples *= core::reshape(args.inputs[2], {images, 1, taps * positions});
    const Index depth = x[1] / num_group * taps;
    const Tensor sums = core::reshape(
        core::matmul(
            core::reshape(args.inputs[weight_input()], {num_group, num_filter / num_group, depth}),
            core::reshape(samples, {x[0], num_group, depth, positions})),
        y);
    return {no_bias ? sums : sums + core::reshape(args.inputs.back(), along(y, 1))};
  }

  // On one thread, since all blocks add to the weights' gradient.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const Shape& shape = args.output_grads[0].shape();
    const TensorView& weight = args.inputs[weight_input()];
    const Index positions = shape[2] * shape[3], filters = num_filter / num_group;
    const Index depth = weight.size() / num_filter;
    std::vector<T> rows(num_group * depth * tile_columns);
    for_blocks(shape, 1, [&](const Block& block, int /*worker*/) {
      const T* const dy =
          args.output_grads[0].as<T>() + block.image * num_filter * positions + block.first;
      for (Index filter = 0; filter < num_filter && !no_bias; ++filter) {
        T& d_bias = args.input_grads.back().as<T>()[filter];
        for (Index i = 0; i < block.count; ++i) d_bias += dy[filter * positions + i];
      }
      unfold(args.inputs, block, rows.data());
      for (Index group = 0; group < num_group; ++group) {
        const MatrixRef<T> response{dy + group * filters * positions, positions};
        const Index weights = group * filters * depth;
        T* const part = rows.data() + group * depth * block.count;
        gemm<T>({filters, depth, block.count}, response, {part, block.count, true},
                args.input_grads[weight_input()].as<T>() + weights, depth, true);
        gemm<T>({depth, block.count, filters}, {weight.as<T>() + weights, depth, true}, response,
                part, block.count, false);
      }
      fold(args, block, rows.data(), positions);
    });
  }

  // From the gradient of a block's matrix to those of the image, the offsets and the mask.
  template <class T>
  void fold(const BackwardArgs& args, const Block& block, const T* d_rows, Index positions) const {
    for_entries<T>(args.inputs, block, [&](Index entry, const Sample<T>& sample, const Origin& at) {
      const T* const plane = args.inputs[0].as<T>() + at.plane;
      const T grad = d_rows[entry] * (modulated ? args.inputs[2].as<T>()[at.mask] : 1);
      sample.spread(grad, args.input_grads[0].as<T>() + at.plane);
      args.input_grads[1].as<T>()[at.offset] += grad * sample.vertical_slope(plane);
      args.input_grads[1].as<T>()[at.offset + positions] += grad * sample.horizontal_slope(plane);
      if (modulated) args.input_grads[2].as<T>()[at.mask] += d_rows[entry] * sample.read(plane);
    });
  }
};

void register_deformable() {
  register_operator<Deformable>({"_contrib_DeformableConvolution",
                                 {"data", "offset", "weight", "bias"},
                                 OpKind::general,
                                 {"_npx_deformable_convolution"}},
                                false);
  register_operator<Deformable>({"_contrib_ModulatedDeformableConvolution",
                                 {"data", "offset", "mask", "weight", "bias"},
                                 OpKind::general,
                                 {"_npx_modulated_deformable_convolution"}},
                                true);
}

const Family deformable_family(register_deformable);

}  // namespace
}  // namespace parton::ops
