// Convolution and its transpose, as matrix products with the unfolded input.
#include "ops/blas.h"
#include "ops/nn/channels_last.h"
#include "ops/nn/filtering.h"
#include "ops/nn/unfold.h"

namespace parton::ops {
namespace {

struct Convolution : Filtering<Convolution> {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [lead, dtype] = check_inputs(inputs, false);
    return {{joined(lead, window_positions(inputs[0].shape, kernel, stride, dilate, pad)), dtype}};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return ProductSize{outputs[0].shape.num_elements(), 1, inputs[1].shape.slice(1).num_elements()}
        .flops();
  }

  // Whether the input already is its own unfolding.
  bool is_pointwise() const {
    const Shape ones = Shape::filled(kernel.rank(), 1);
    return kernel == ones && stride == ones && pad == Shape::filled(kernel.rank(), 0);
  }

  static Index unfolded_size(const Shape& weight, const Shape& y) {
    return weight.slice(1).num_elements() * std::min(tile_columns, y.slice(2).num_elements());
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan outputs, int threads) const override {
    if (is_pointwise()) return 0;
    return TensorSpec{{threads, unfolded_size(inputs[1].shape, outputs[0].shape)}, inputs[0].dtype}
        .num_bytes();
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& x_shape = args.inputs[0].shape();
    const Shape& y_shape = args.outputs[0].shape();
    const Window window(x_shape, y_shape, kernel, stride, dilate, pad);
    const Index channels = x_shape[1] / num_group;
    const ProductSize size{num_filter / num_group, window.output_size(), channels * window.taps()};
    const Index scratch_size = unfolded_size(args.inputs[1].shape(), y_shape);
    const bool pointwise = is_pointwise();

    for_tiles(x_shape[0] * num_group, size, args.num_threads, [&](const Tile& tile, int worker) {
      const T* const image = args.inputs[0].as<T>() + tile.item * channels * window.input_size();
      MatrixRef<T> patches{image + (pointwise ? tile.column : 0), size.columns};
      if (!pointwise) {
        T* const rows = reinterpret_cast<T*>(args.scratch) + worker * scratch_size;
        unfold(window, image, channels, tile.column, tile.size.columns, rows);
        patches = {rows, tile.size.columns};
      }
      const Index filter = tile.item % num_group * size.rows + tile.row;
      T* const y =
          args.outputs[0].as<T>() + (tile.item * size.rows + tile.row) * size.columns + tile.column;
      for (Index row = 0; row < tile.size.rows && !no_bias; ++row) {
        std::fill_n(y + row * size.columns, tile.size.columns,
                    args.inputs[2].as<T>()[filter + row]);
      }
      const MatrixRef<T> weight{args.inputs[1].as<T>() + filter * size.depth, size.depth};
      gemm(tile.size, weight, patches, y, size.columns, !no_bias);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    Tensors grads(args.inputs.size());
    if (args.needed[0]) grads[0] = spread(dy, args.inputs[1], args.inputs[0].shape(), pad);
    if (args.needed[1]) grads[1] = correlate(args.inputs[0], dy, pad);
    if (!no_bias && args.needed[2]) grads[2] = sum_along(dy, 1);
    return grads;
  }
};

struct Deconvolution : Filtering<Deconvolution> {
  static constexpr Index filters_per_task = 16;

  Deconvolution() { no_bias = true; }

  Shape adj;
  Shape target_shape;

  void fields(Fields& fields) override {
    Filtering::fields(fields);
    fields.optional("adj", adj);
    fields.optional("target_shape", target_shape);
  }

  void configure(const Options& attrs) override {
    Filtering::configure(attrs);
    complete_tuple("adj", adj, kernel.rank(), 0);
    if (has_target()) complete_tuple("target_shape", target_shape, kernel.rank(), 1);
  }

  bool has_target() const {
    return std::any_of(target_shape.begin(), target_shape.end(), [](Index n) { return n != 0; });
  }

  Index unpadded_extent(const Shape& x, int axis) const {
    return Shape{x[axis + 2] - 1, stride[axis]}.num_elements() + reach(axis);
  }

  // A target shape overrides the padding.
  Shape padding(const Shape& x) const {
    Shape result = pad;
    for (int axis = 0; has_target() && axis < kernel.rank(); ++axis) {
      const Index excess = unpadded_extent(x, axis) - target_shape[axis];
      require(excess >= 0, "target_shape {} is larger than the input can fill", target_shape);
      result[axis] = (excess + 1) / 2;
    }
    return result;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = check_inputs(inputs, true);
    const Shape& x = inputs[0].shape;
    require(x.slice(2).num_elements() > 0, "the input's spatial axes must not be empty");
    const Shape pads = padding(x);
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      require(adj[axis] < stride[axis], "adj {} must be smaller than stride {}", adj, stride);
      y.shape.push_back(has_target() ? target_shape[axis]
                                     : unpadded_extent(x, axis) - 2 * pads[axis] + adj[axis]);
      require(y.shape[-1] > 0, "the padding {} leaves no output", pads);
    }
    return {y};
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return ProductSize{inputs[0].shape.num_elements(), 1, inputs[1].shape.slice(1).num_elements()}
        .flops();
  }

  Index scratch_size() const { return filters_per_task * kernel.num_elements() * tile_columns; }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan /*outputs*/, int threads) const override {
    return TensorSpec{{threads, scratch_size()}, inputs[0].dtype}.num_bytes();
  }

  // Windows overlap in the output, so a task owns whole output planes.
  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& x_shape = args.inputs[0].shape();
    const Window window(args.outputs[0].shape(), x_shape, kernel, stride, dilate, padding(x_shape));
    const Index channels = x_shape[1] / num_group;
    const Index filters = num_filter / num_group;
    const Index blocks = ceil_div(filters, filters_per_task);
    const Index positions = window.output_size();
    const Index taps = window.taps();

    parallel_for(x_shape[0] * num_group * blocks, args.num_threads, [&](Index task, int worker) {
      const Index item = task / blocks;
      const Index group = item % num_group;
      const Index first = task % blocks * filters_per_task;
      const Index count = std::min(filters_per_task, filters - first);
      const MatrixRef<T> x{args.inputs[0].as<T>() + item * channels * positions, positions};
      const MatrixRef<T> weight{args.inputs[1].as<T>() + group * channels * filters * taps,
                                filters * taps, true};
      T* const rows = reinterpret_cast<T*>(args.scratch) + worker * scratch_size();
      T* const y = args.outputs[0].as<T>() + (item * filters + first) * window.input_size();
      for (Index i = 0; i < count; ++i) {
        const T bias = no_bias ? 0 : args.inputs[2].as<T>()[group * filters + first + i];
        std::fill_n(y + i * window.input_size(), window.input_size(), bias);
      }
      for (Index column = 0; column < positions; column += tile_columns) {
        const Index columns = std::min(tile_columns, positions - column);
        gemm({count * taps, columns, channels}, weight.from(first * taps, 0), x.from(0, column),
             rows, columns, false);
        for (Index i = 0; i < count; ++i) {
          fold(window, rows + i * taps * columns, column, columns, y + i * window.input_size());
        }
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    const Shape pads = padding(x.shape());
    Tensors grads(args.inputs.size());
    if (args.needed[0]) grads[0] = gather(dy, args.inputs[1], x.shape(), pads);
    if (args.needed[1]) grads[1] = correlate(dy, x, pads);
    if (!no_bias && args.needed[2]) grads[2] = sum_along(dy, 1);
    return grads;
  }
};

// The filters' gradient, from an image and the gradient of its response.
struct FilterGradient final : Filtering<FilterGradient> {
  static constexpr Index channels_per_task = 8;

  int num_inputs() const override { return 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require_spatial_input(x.shape, kernel.rank());
    require_spatial_input(inputs[1].shape, kernel.rank());
    require(!layout.ends_with('C'), "the channels must come first");
    require(x.shape[1] % num_group == 0, "{} channels do not divide into {} groups", x.shape[1],
            num_group);
    Shape response = inputs[1].shape;
    response[0] = x.shape[0];
    response[1] = num_filter;
    inputs.expect(1, {response, x.dtype});
    return {{joined({num_filter, x.shape[1] / num_group}, kernel), x.dtype}};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return ProductSize{inputs[1].shape.num_elements(), 1, outputs[0].shape.slice(1).num_elements()}
        .flops();
  }

  Index scratch_size() const { return channels_per_task * kernel.num_elements() * tile_columns; }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan /*outputs*/, int threads) const override {
    return TensorSpec{{threads, scratch_size()}, inputs[0].dtype}.num_bytes();
  }

  // A task owns some input channels of every filter, and sums over the batch in order.
  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& x_shape = args.inputs[0].shape();
    const Window window(x_shape, args.inputs[1].shape(), kernel, stride, dilate, pad);
    const Index channels = x_shape[1] / num_group;
    const Index filters = num_filter / num_group;
    const Index blocks = ceil_div(channels, channels_per_task);
    const Index positions = window.output_size();
    std::fill_n(args.outputs[0].as<T>(), args.outputs[0].size(), 0);
    parallel_for(num_group * blocks, args.num_threads, [&](Index task, int worker) {
      const Index group = task / blocks;
      const Index first = task % blocks * channels_per_task;
      const Index count = std::min(channels_per_task, channels - first);
      T* const rows = reinterpret_cast<T*>(args.scratch) + worker * scratch_size();
      T* const result =
          args.outputs[0].as<T>() + (group * filters * channels + first) * window.taps();
      for (Index item = group; item < x_shape[0] * num_group; item += num_group) {
        for (Index column = 0; column < positions; column += tile_columns) {
          const Index columns = std::min(tile_columns, positions - column);
          unfold(window, args.inputs[0].as<T>() + (item * channels + first) * window.input_size(),
                 count, column, columns, rows);
          gemm<T>({filters, count * window.taps(), columns},
                  {args.inputs[1].as<T>() + item * filters * positions + column, positions},
                  {rows, columns, true}, result, channels * window.taps(), true);
        }
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& image = args.inputs[0];
    const Tensor& response = args.inputs[1];
    const Tensor& filters = args.output_grads[0];
    return {args.needed[0] ? spread(response, filters, image.shape(), pad) : Tensor(),
            args.needed[1] ? gather(image, filters, response.shape(), pad) : Tensor()};
  }
};

void register_convolution() {
  register_operator<FilterGradient>({"_filter_gradient", {"data", "response"}});
  const std::vector<std::string> inputs{"data", "weight", "bias"};
  register_operator<AnyLayout<Convolution, 2>>(
      {"Convolution", inputs, OpKind::general, {"Convolution_v1", "_npx_convolution"}});
  register_operator<AnyLayout<Deconvolution, 2>>(
      {"Deconvolution", inputs, OpKind::general, {"_npx_deconvolution"}});
}

const Family convolution_family(register_convolution);

}  // namespace
}  // namespace parton::ops
