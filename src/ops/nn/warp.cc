// Warping images by grids: batch x (x, y) x height x width, with -1 and 1 at the outermost pixels.
#include <parton/ops.h>

#include "ops/core/core.h"
#include "ops/nn/backward_kernel.h"
#include "ops/nn/bilinear.h"
#include "ops/nn/resampling.h"

namespace parton::ops {
namespace {

template <class T>
T normalized(T position, Index extent) {
  return position / (static_cast<T>(extent - 1) / 2) - 1;
}

// Calls `visit(index, row, x, y)` for each element of the grids of shape `grids`, with the offset
// of its row in the 2 x 3 transforms, and its position before the transform.
template <class T, class Visit>
void for_affine_grid(const Shape& grids, const Visit& visit) {
  const Index height = grids[2], width = grids[3];
  for (Index row = 0, index = 0; row < 2 * grids[0]; ++row) {
    for (Index y = 0; y < height; ++y) {
      for (Index x = 0; x < width; ++x) {
        visit(index++, 3 * row, normalized(static_cast<T>(x), width),
              normalized(static_cast<T>(y), height));
      }
    }
  }
}

template <class T>
void affine_grid(const Shape& shape, const T* transforms, T* grids) {
  for_affine_grid<T>(shape, [&](Index index, Index row, T x, T y) {
    grids[index] = transforms[row] * x + transforms[row + 1] * y + transforms[row + 2];
  });
}

template <class T>
void affine_grid_backward(const Shape& shape, const T* d_grids, T* d_transforms) {
  for_affine_grid<T>(shape, [&](Index index, Index row, T x, T y) {
    d_transforms[row] += d_grids[index] * x;
    d_transforms[row + 1] += d_grids[index] * y;
    d_transforms[row + 2] += d_grids[index];
  });
}

// The column of each pixel of `grids`, for axis 3, or its row, for axis 2.
Tensor pixel_positions(const Shape& grids, int axis, DType dtype) {
  return core::cast(core::coordinates(grids, axis), dtype);
}

Tensor lower_normalized(const Tensor& positions, Index extent) {
  return positions / (static_cast<double>(extent - 1) / 2) - 1;
}

Tensor lower_affine_grid(const Shape& shape, const Tensor& transforms) {
  const Tensors columns = split(core::reshape(transforms, {shape[0], 2, 1, 3}), 3, 3);
  const auto before = [&](int axis) {
    return lower_normalized(pixel_positions(shape, axis, transforms.dtype()), shape[axis]);
  };
  return columns[0] * before(3) + columns[1] * before(2) + columns[2];
}

// Takes the transforms as input `index`, and gives the shape of their grids.
Shape infer_affine(ShapeInputs& inputs, int index, Index batch, const Shape& target_shape) {
  require(target_shape.rank() == 2, "'target_shape' is {}, but must have 2 entries", target_shape);
  for (const Index extent : target_shape) require_count("target_shape", extent, 1);
  inputs.expect(index, {{batch, 6}, inputs.dtype(0)});
  return {batch, 2, target_shape[0], target_shape[1]};
}

struct GridGenerator final : KernelPair<GridGenerator> {
  std::string transform_type;
  Shape target_shape{0, 0};

  void fields(Fields& fields) override {
    fields.choice("transform_type", transform_type, {"affine", "warp"});
    fields.optional("target_shape", target_shape);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec x = require_real(inputs[0]);
    if (transform_type == "affine") {
      return {{infer_affine(inputs, 0, x.shape[0], target_shape), x.dtype}};
    }
    require(x.shape.rank() == 4 && x.shape[1] == 2, "a flow must be batch x 2 x height x width");
    return {x};
  }

  // Calls `visit(index, position, extent)` for each element of a flow, along its own direction.
  static void for_flow(const Shape& shape, FunctionRef<void(Index, Index, Index)> visit) {
    const Index height = shape[2], width = shape[3], count = shape.num_elements();
    for (Index i = 0; i < count; ++i) {
      i / width / height % 2 == 0 ? visit(i, i % width, width)
                                  : visit(i, i / width % height, height);
    }
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const T* const x = args.inputs[0].as<T>();
    T* const y = args.outputs[0].as<T>();
    if (transform_type == "affine") return affine_grid(args.outputs[0].shape(), x, y);
    for_flow(args.outputs[0].shape(), [&](Index i, Index position, Index extent) {
      y[i] = normalized(x[i] + static_cast<T>(position), extent);
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const TensorSpec& grids = args.outputs[0];
    if (transform_type == "affine") return {lower_affine_grid(grids.shape, args.inputs[0])};
    const Tensors flows = split(args.inputs[0], 2, 1);
    const auto moved = [&](const Tensor& flow, int axis) {
      return lower_normalized(flow + pixel_positions(grids.shape, axis, grids.dtype),
                              grids.shape[axis]);
    };
    return {core::concatenate({moved(flows[0], 3), moved(flows[1], 2)}, 1)};
  }

  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const Shape& shape = args.output_grads[0].shape();
    const T* const dy = args.output_grads[0].as<T>();
    T* const dx = args.input_grads[0].as<T>();
    if (transform_type == "affine") return affine_grid_backward(shape, dy, dx);
    for_flow(shape, [&](Index i, Index /*position*/, Index extent) {
      dx[i] = dy[i] * 2 / static_cast<T>(extent - 1);
    });
  }
};

// BilinearSampler is given its grids; SpatialTransformer makes them from affine transforms.
struct Warp final : KernelPair<Warp> {
  explicit Warp(bool affine) : affine(affine) {}

  bool affine;
  Shape target_shape{0, 0};
  std::string transform_type;
  std::string sampler_type;

  void fields(Fields& fields) override {
    fields.hints({"cudnn_off"});
    if (!affine) return;
    fields.optional("target_shape", target_shape);
    fields.choice("transform_type", transform_type, {"affine"});
    fields.choice("sampler_type", sampler_type, {"bilinear"});
  }

  int num_input_grads() const override { return 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [x, dtype] = require_images(inputs[0]);
    const Shape grids = affine ? infer_affine(inputs, 1, x[0], target_shape) : inputs[1].shape;
    require(grids.rank() == 4, "the grid must be batch x 2 x height x width");
    if (!affine) inputs.expect(1, {{x[0], 2, grids[2], grids[3]}, dtype});
    return {{{x[0], x[1], grids[2], grids[3]}, dtype}};
  }

  // Calls `visit(image, samples)` with a sample for each pixel of an output of `shape`.
  template <class T>
  void for_images(std::span<const TensorView> inputs, const Shape& shape, int threads,
                  FunctionRef<void(Index, std::span<const Sample<T>>)> visit) const {
    const Index height = inputs[0].shape()[2], width = inputs[0].shape()[3];
    const Index pixels = shape[2] * shape[3];
    const auto neighbors = [](T coordinate, Index extent) {
      return Neighbors<T>::among_zeros((coordinate + 1) * static_cast<T>(extent - 1) / 2, extent);
    };
    parallel_for(shape[0], threads, [&](Index image, int /*worker*/) {
      std::vector<T> made(affine ? 2 * pixels : 0);
      if (affine) {
        affine_grid({1, 2, shape[2], shape[3]}, inputs[1].as<T>() + 6 * image, made.data());
      }
      const T* const grid = affine ? made.data() : inputs[1].as<T>() + 2 * image * pixels;
      std::vector<Sample<T>> samples(pixels);
      for (Index i = 0; i < pixels; ++i) {
        samples[i] = {neighbors(grid[pixels + i], height), neighbors(grid[i], width), width};
      }
      visit(image, samples);
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& x = args.inputs[0].shape();
    for_images<T>(args.inputs, args.outputs[0].shape(), args.num_threads,
                  [&](Index image, std::span<const Sample<T>> samples) {
                    for (Index plane = image * x[1]; plane < (image + 1) * x[1]; ++plane) {
                      const T* const source = args.inputs[0].as<T>() + plane * x[2] * x[3];
                      T* y = args.outputs[0].as<T>() + plane * samples.size();
                      for (const Sample<T>& sample : samples) *y++ = sample.read(source);
                    }
                  });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& images = args.inputs[0];
    const Shape& y = args.outputs[0].shape;
    const Tensors grids = split(
        affine ? lower_affine_grid({y[0], 2, y[2], y[3]}, args.inputs[1]) : args.inputs[1], 2, 1);
    const auto positions = [&](const Tensor& grid, int axis) {
      const double half = static_cast<double>(images.shape()[axis] - 1) / 2;
      return (core::reshape(grid, {y[0], y[2] * y[3]}) + 1) * half;
    };
    return {core::reshape(sample_bilinear(images, positions(grids[1], 2), positions(grids[0], 3),
                                          /*among_zeros=*/true),
                          y)};
  }

  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const Shape& x = args.inputs[0].shape();
    const Shape& y = args.output_grads[0].shape();
    const Index pixels = y[2] * y[3];
    const T half_height = static_cast<T>(x[2] - 1) / 2, half_width = static_cast<T>(x[3] - 1) / 2;
    std::vector<T> made(affine ? 2 * y[0] * pixels : 0);
    T* const d_grids = affine ? made.data() : args.input_grads[1].as<T>();
    const auto visit = [&](Index image, std::span<const Sample<T>> samples) {
      T* const d_grid = d_grids + 2 * image * pixels;
      for (Index plane = image * x[1]; plane < (image + 1) * x[1]; ++plane) {
        const T* const source = args.inputs[0].as<T>() + plane * x[2] * x[3];
        const T* const dy = args.output_grads[0].as<T>() + plane * pixels;
        T* const dx = args.input_grads[0].as<T>() + plane * x[2] * x[3];
        for (Index i = 0; i < pixels; ++i) {
          samples[i].spread(dy[i], dx);
          d_grid[i] += dy[i] * samples[i].horizontal_slope(source) * half_width;
          d_grid[pixels + i] += dy[i] * samples[i].vertical_slope(source) * half_height;
        }
      }
    };
    for_images<T>(args.inputs, y, args.num_threads, visit);
    if (affine) affine_grid_backward({y[0], 2, y[2], y[3]}, d_grids, args.input_grads[1].as<T>());
  }
};

void register_warping() {
  register_operator<GridGenerator>({"GridGenerator", {"data"}});
  register_operator<Warp>({"BilinearSampler", {"data", "grid"}}, false);
  register_operator<Warp>({"SpatialTransformer", {"data", "loc"}}, true);
}

const Family warping_family(register_warping);

}  // namespace
}  // namespace parton::ops
