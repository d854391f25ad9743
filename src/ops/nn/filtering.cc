// The kernels are matrix products with the unfolded image, apart from the response of volumes.
#include "ops/nn/filtering.h"

#include <optional>

#include <parton/lowering.h>

#include "ops/blas.h"
#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/unfold.h"
#include "ops/nn/volume_convolution.h"

namespace parton::ops {
namespace {

constexpr Index channels_per_image_task = 16;
constexpr Index channels_per_filter_task = 8;

struct FilterGeometry {
  FilterGeometry(const Filtering::Shapes& shapes, const Sliding& sliding, Index groups)
      : window(shapes.image, shapes.response, sliding),
        batch(shapes.image[0]),
        groups(groups),
        channels(shapes.image[1] / groups),
        filters(shapes.response[1] / groups) {}

  // Whether the image already is its own unfolding.
  bool is_pointwise() const {
    return std::ranges::all_of(window, [](const WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
    });
  }

  // The elements of each worker's unfolding.
  Index scratch_size(Filtering::Result result) const {
    const Index rows = result == Filtering::Result::image     ? channels_per_image_task
                       : result == Filtering::Result::filters ? channels_per_filter_task
                       : is_pointwise()                       ? 0
                                                              : channels;
    return Shape{rows, window.taps(), std::min(tile_columns, window.output_size())}.num_elements();
  }

  std::optional<VolumeConvolution> as_volumes(Filtering::Result result, DType dtype) const {
    const bool suits = result == Filtering::Result::response && dtype == DType::float32 &&
                       batch > 0 && VolumeConvolution::suits(window);
    if (!suits) return std::nullopt;
    return VolumeConvolution(window, groups, channels, filters);
  }

  Window window;
  Index batch;
  Index groups;
  Index channels;  // In each group, as are the filters.
  Index filters;
};

template <class T>
const T* bias_in(const KernelArgs& args) {
  return args.inputs.size() > 2 ? args.inputs[2].as<T>() : nullptr;
}

template <class T>
void compute_response(const FilterGeometry& g, const KernelArgs& args) {
  const Window& window = g.window;
  const ProductSize size{g.filters, window.output_size(), g.channels * window.taps()};
  const Index scratch_size = g.scratch_size(Filtering::Result::response);
  const bool pointwise = g.is_pointwise();
  const T* const bias = bias_in<T>(args);

  for_tiles(g.batch * g.groups, size, args.num_threads, [&](const Tile& tile, int worker) {
    const T* const image = args.inputs[0].as<T>() + tile.item * g.channels * window.input_size();
    MatrixRef<T> unfolded{image + (pointwise ? tile.column : 0), size.columns};
    if (!pointwise) {
      T* const rows = reinterpret_cast<T*>(args.scratch) + worker * scratch_size;
      unfold(window, image, g.channels, tile.column, tile.size.columns, rows);
      unfolded = {rows, tile.size.columns};
    }
    const Index filter = tile.item % g.groups * size.rows + tile.row;
    T* const y =
        args.outputs[0].as<T>() + (tile.item * size.rows + tile.row) * size.columns + tile.column;
    for (Index row = 0; row < tile.size.rows && bias != nullptr; ++row) {
      std::fill_n(y + row * size.columns, tile.size.columns, bias[filter + row]);
    }
    const MatrixRef<T> weight{args.inputs[1].as<T>() + filter * size.depth, size.depth};
    gemm(tile.size, weight, unfolded, y, size.columns, bias != nullptr);
  });
}

// Windows overlap in the image, so a task owns whole planes of it.
template <class T>
void compute_image(const FilterGeometry& g, const KernelArgs& args) {
  const Window& window = g.window;
  const Index blocks = ceil_div(g.channels, channels_per_image_task);
  const Index positions = window.output_size();
  const Index taps = window.taps();
  const Index scratch_size = g.scratch_size(Filtering::Result::image);
  const T* const bias = bias_in<T>(args);

  parallel_for(g.batch * g.groups * blocks, args.num_threads, [&](Index task, int worker) {
    const Index item = task / blocks;
    const Index group = item % g.groups;
    const Index first = task % blocks * channels_per_image_task;
    const Index count = std::min(channels_per_image_task, g.channels - first);
    const MatrixRef<T> response{args.inputs[0].as<T>() + item * g.filters * positions, positions};
    const MatrixRef<T> weight{args.inputs[1].as<T>() + group * g.filters * g.channels * taps,
                              g.channels * taps, true};
    T* const rows = reinterpret_cast<T*>(args.scratch) + worker * scratch_size;
    T* const image = args.outputs[0].as<T>() + (item * g.channels + first) * window.input_size();
    for (Index i = 0; i < count; ++i) {
      std::fill_n(image + i * window.input_size(), window.input_size(),
                  bias != nullptr ? bias[group * g.channels + first + i] : 0);
    }
    for (Index column = 0; column < positions; column += tile_columns) {
      const Index columns = std::min(tile_columns, positions - column);
      gemm({count * taps, columns, g.filters}, weight.from(first * taps, 0),
           response.from(0, column), rows, columns, false);
      for (Index i = 0; i < count; ++i) {
        fold(window, rows + i * taps * columns, column, columns, image + i * window.input_size());
      }
    }
  });
}

// A task owns some channels of every filter, and sums over the batch in order.
template <class T>
void compute_filters(const FilterGeometry& g, const KernelArgs& args) {
  const Window& window = g.window;
  const Index blocks = ceil_div(g.channels, channels_per_filter_task);
  const Index positions = window.output_size();
  const Index scratch_size = g.scratch_size(Filtering::Result::filters);
  std::fill_n(args.outputs[0].as<T>(), args.outputs[0].size(), 0);
  parallel_for(g.groups * blocks, args.num_threads, [&](Index task, int worker) {
    const Index group = task / blocks;
    const Index first = task % blocks * channels_per_filter_task;
    const Index count = std::min(channels_per_filter_task, g.channels - first);
    T* const rows = reinterpret_cast<T*>(args.scratch) + worker * scratch_size;
    T* const result =
        args.outputs[0].as<T>() + (group * g.filters * g.channels + first) * window.taps();
    for (Index item = group; item < g.batch * g.groups; item += g.groups) {
      for (Index column = 0; column < positions; column += tile_columns) {
        const Index columns = std::min(tile_columns, positions - column);
        unfold(window, args.inputs[0].as<T>() + (item * g.channels + first) * window.input_size(),
               count, column, columns, rows);
        gemm<T>({g.filters, count * window.taps(), columns},
                {args.inputs[1].as<T>() + item * g.filters * positions + column, positions},
                {rows, columns, true}, result, g.channels * window.taps(), true);
      }
    }
  });
}

}  // namespace

Filtering::Shapes Filtering::shapes_of(const Shape& first, const Shape& second,
                                       const Shape& output) const {
  if (result_ == Result::response) return {first, second, output};
  return result_ == Result::image ? Shapes{output, second, first} : Shapes{first, output, second};
}

void Filtering::compute(const KernelArgs& args) const {
  const Shapes shapes =
      shapes_of(args.inputs[0].shape(), args.inputs[1].shape(), args.outputs[0].shape());
  const FilterGeometry geometry(shapes, sliding_for(shapes), groups);
  const auto volumes = geometry.as_volumes(result_, args.outputs[0].spec.dtype);
  if (volumes && volumes->try_run(args)) return;
  dispatch_real(args.outputs[0].spec.dtype, [&]<class T>() {
    switch (result_) {
      case Result::response: return compute_response<T>(geometry, args);
      case Result::image: return compute_image<T>(geometry, args);
      case Result::filters: return compute_filters<T>(geometry, args);
    }
  });
}

std::size_t Filtering::scratch_bytes(SpecSpan inputs, SpecSpan outputs, int threads) const {
  const Shapes shapes = shapes_of(inputs[0].shape, inputs[1].shape, outputs[0].shape);
  const FilterGeometry geometry(shapes, sliding_for(shapes), groups);
  const auto volumes = geometry.as_volumes(result_, inputs[0].dtype);
  return std::max(
      TensorSpec{{threads, geometry.scratch_size(result_)}, inputs[0].dtype}.num_bytes(),
      volumes ? volumes->scratch_size(threads) * sizeof(float) : 0);
}

double Filtering::flops(SpecSpan inputs, SpecSpan outputs) const {
  const Shapes shapes = shapes_of(inputs[0].shape, inputs[1].shape, outputs[0].shape);
  return ProductSize{shapes.response.num_elements(), 1, shapes.filters.slice(1).num_elements()}
      .flops();
}

Tensor Filtering::apply_core(Result wanted, const Tensors& inputs, const Shapes& shapes,
                             const Sliding& sliding) const {
  Options attrs{{"strides", sliding.strides},
                {"before", sliding.before},
                {"after", sliding.after},
                {"dilations", sliding.dilations},
                {"groups", groups}};
  if (wanted == Result::response) return call("core.convolution", inputs, attrs);
  const bool is_image = wanted == Result::image;
  attrs.set("shape", is_image ? shapes.image : shapes.filters);
  return call(is_image ? "core.convolution_input_gradient" : "core.convolution_filter_gradient",
              inputs, attrs);
}

Tensors Filtering::lower(const LoweringArgs& args) const {
  const auto& [shape, dtype] = args.outputs[0];
  const Tensors operands{args.inputs[0], args.inputs[1]};
  Tensor y;
  if (std::ranges::any_of(operands, is_empty)) {
    y = core::full(shape, 0, dtype);
  } else {
    const Shapes shapes = shapes_of(operands[0].shape(), operands[1].shape(), shape);
    const Sliding sliding = sliding_for(shapes).fitted(shapes.image, shapes.response);
    if (is_core_operator(schema().name) || std::ranges::min(sliding.after) < 0) return {};
    y = apply_core(result_, operands, shapes, sliding);
  }
  return {args.inputs.size() > 2 ? y + core::reshape(args.inputs[2], along(shape, 1)) : y};
}

}  // namespace parton::ops
