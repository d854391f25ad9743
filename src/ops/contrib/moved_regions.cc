// Pooling regions whose bins are turned or shifted, and so are sampled point by point.
#include <numbers>

#include "ops/contrib/regions.h"
#include "ops/nn/bilinear.h"

namespace parton::ops {
namespace {

constexpr Index most_samples_along_bin = 4096;

// A position just outside the image has the value of its edge.
template <class T>
Sample<T> sample_near(T y, T x, const Shape& image) {
  const auto inside = [](T position, Index extent) {
    return Neighbors<T>::within(std::clamp(position, T{0}, static_cast<T>(extent - 1)), extent);
  };
  return {inside(y, image[2]), inside(x, image[3]), image[3]};
}

// A region is its image, its center, its width and height, and an angle in degrees.
struct RotatedRoiAlign final : KernelPair<RotatedRoiAlign> {
  Shape pooled_size;
  float spatial_scale = 1;
  Index sampling_ratio = -1;

  void fields(Fields& fields) override {
    fields.required("pooled_size", pooled_size);
    fields.required("spatial_scale", spatial_scale);
    fields.optional("sampling_ratio", sampling_ratio);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return infer_regions(inputs, inputs[0].shape[1], pooled_size, 6);
  }

  Index samples_along(double bin) const {
    const Index count = sampling_ratio > 0 ? sampling_ratio : convert<Index>(std::ceil(bin));
    if (count <= most_samples_along_bin) return count;
    throw InvalidValue(
        fmt::format("a bin needs more than {} samples a side", most_samples_along_bin));
  }

  // Calls `visit(output, plane, sample, weight)`, where `plane` is an offset in the input.
  template <class T, class Visit>
  void for_samples(std::span<const TensorView> inputs, int threads, const Visit& visit) const {
    const Shape& shape = inputs[0].shape();
    const Index bins = pooled_size.num_elements();
    for_regions<T>(inputs, threads, [&](Index region, const T* box, Index image) {
      const T width = std::max<T>(box[2] * spatial_scale, 1);
      const T height = std::max<T>(box[3] * spatial_scale, 1);
      const auto cosine = static_cast<T>(std::cos(box[4] * std::numbers::pi / 180));
      const auto sine = static_cast<T>(std::sin(box[4] * std::numbers::pi / 180));
      const Index down = samples_along(height / static_cast<T>(pooled_size[0]));
      const Index across = samples_along(width / static_cast<T>(pooled_size[1]));
      const auto from_center = [](Index i, Index count, T length) {
        return (static_cast<T>(i) + T{0.5}) * length / static_cast<T>(count) - length / 2;
      };
      for (Index i = 0; i < pooled_size[0] * down; ++i) {
        for (Index j = 0; j < pooled_size[1] * across; ++j) {
          const T v = from_center(i, pooled_size[0] * down, height);
          const T u = from_center(j, pooled_size[1] * across, width);
          const T x = u * cosine + v * sine + box[0] * spatial_scale;
          const T y = v * cosine - u * sine + box[1] * spatial_scale;
          if (!(y >= -1 && y <= static_cast<T>(shape[2]) && x >= -1 &&
                x <= static_cast<T>(shape[3])))
            continue;
          const Sample<T> sample = sample_near(y, x, shape);
          const Index bin = i / down * pooled_size[1] + j / across;
          for (Index channel = 0; channel < shape[1]; ++channel) {
            visit((region * shape[1] + channel) * bins + bin, image + channel * shape[2] * shape[3],
                  sample, 1 / static_cast<T>(down * across));
          }
        }
      }
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    T* const y = args.outputs[0].as<T>();
    std::fill_n(y, args.outputs[0].size(), 0);
    for_samples<T>(args.inputs, args.num_threads,
                   [&](Index output, Index plane, const Sample<T>& sample, T weight) {
                     y[output] += weight * sample.read(args.inputs[0].as<T>() + plane);
                   });
  }

  // On one thread, since regions overlap.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    for_samples<T>(args.inputs, 1,
                   [&](Index output, Index plane, const Sample<T>& sample, T weight) {
                     sample.spread(weight * args.output_grads[0].as<T>()[output],
                                   args.input_grads[0].as<T>() + plane);
                   });
  }
};

// Position-sensitive pooling, where `trans` shifts each part of a region by a share of its size.
struct DeformableRoiPooling final : KernelPair<DeformableRoiPooling> {
  float spatial_scale = 1;
  Index output_dim = 0;
  Index group_size = 0;
  Index pooled_size = 0;
  Index part_size = 0;
  Index sample_per_part = 1;
  float trans_std = 0;
  bool no_trans = false;

  template <class T>
  struct Point {
    Sample<T> sample;
    T x_rate;  // How far it moves for a unit of `trans`.
    T y_rate;
  };

  template <class T>
  struct PooledBin {
    Index output;
    Index plane;  // An offset in the input.
    Index shift;  // That of its horizontal shift in `trans`.
    std::vector<Point<T>> points{};
  };

  void fields(Fields& fields) override {
    fields.required("spatial_scale", spatial_scale);
    fields.required("output_dim", output_dim);
    fields.required("group_size", group_size);
    fields.required("pooled_size", pooled_size);
    fields.optional("part_size", part_size);
    fields.optional("sample_per_part", sample_per_part);
    fields.optional("trans_std", trans_std);
    fields.optional("no_trans", no_trans);
  }

  int num_inputs() const override { return no_trans ? 2 : 3; }
  int num_input_grads() const override { return no_trans ? 1 : 3; }
  Index parts() const { return part_size == 0 ? pooled_size : part_size; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs outputs = infer_regions(inputs, output_dim, {pooled_size, pooled_size});
    require_count("output_dim", output_dim, 1);
    require_count("group_size", group_size, 1);
    require_count("part_size", part_size, 0);
    require(sample_per_part >= 1 && sample_per_part <= most_samples_along_bin,
            "'sample_per_part' is {}, but must be from 1 to {}", sample_per_part,
            +most_samples_along_bin);
    TensorSpec x = inputs[0];
    x.shape[1] = Shape{output_dim, group_size, group_size}.num_elements();
    inputs.expect(0, x);
    if (no_trans) return outputs;
    const Index classes = inputs[2].shape.rank() == 4 ? inputs[2].shape[1] / 2 : 0;
    require(classes > 0 && output_dim % classes == 0,
            "'trans' must be regions x 2 for each class x parts x parts, and the classes must "
            "divide 'output_dim'");
    inputs.expect(2, {{outputs[0].shape[0], 2 * classes, parts(), parts()}, x.dtype});
    return outputs;
  }

  template <class T>
  void add_points(PooledBin<T>& bin, std::span<const TensorView> inputs, const T* corners) const {
    const Shape& shape = inputs[0].shape();
    // Along the columns, or along the rows: the positions inside the image, with their rates.
    const auto positions = [&](int axis, Index index) {
      const T start = std::round(corners[axis]) * spatial_scale - T{0.5};
      const T length =
          std::max<T>((std::round(corners[axis + 2]) + 1) * spatial_scale - T{0.5} - start, 0.1F);
      const T shift =
          no_trans ? 0 : inputs[2].as<T>()[bin.shift + axis * parts() * parts()] * trans_std;
      const T size = length / static_cast<T>(pooled_size);
      const auto last = static_cast<T>(shape[3 - axis] - 1);
      std::vector<std::pair<T, T>> found;
      for (Index i = 0; i < sample_per_part; ++i) {
        const T position = static_cast<T>(index) * size + start + shift * length +
                           static_cast<T>(i) * (size / static_cast<T>(sample_per_part));
        if (!(position >= T{-0.5} && position <= last + T{0.5})) continue;
        found.emplace_back(position, position > 0 ? length * trans_std : 0);
      }
      return found;
    };
    const auto columns = positions(0, bin.output % pooled_size);
    for (const auto& [y, y_rate] : positions(1, bin.output / pooled_size % pooled_size)) {
      for (const auto& [x, x_rate] : columns)
        bin.points.push_back({sample_near(y, x, shape), x_rate, y_rate});
    }
  }

  template <class T>
  void for_bins(std::span<const TensorView> inputs, int threads,
                FunctionRef<void(const PooledBin<T>&)> visit) const {
    const Shape& shape = inputs[0].shape();
    const Index classes = no_trans ? 1 : inputs[2].shape()[1] / 2;
    const Index bins = pooled_size * pooled_size;
    for_regions<T>(inputs, threads, [&](Index region, const T* corners, Index image) {
      for (Index i = 0; i < output_dim * bins; ++i) {
        const auto cell_among = [&](Index side) {
          return i % bins / pooled_size * side / pooled_size * side +
                 i % pooled_size * side / pooled_size;
        };
        const Index channel = i / bins * group_size * group_size + cell_among(group_size);
        const Index category = region * classes + i / bins / (output_dim / classes);
        PooledBin<T> bin{region * output_dim * bins + i, image + channel * shape[2] * shape[3],
                         2 * category * parts() * parts() + cell_among(parts())};
        add_points(bin, inputs, corners);
        if (!bin.points.empty()) visit(bin);
      }
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    std::fill_n(args.outputs[0].as<T>(), args.outputs[0].size(), 0);
    for_bins<T>(args.inputs, args.num_threads, [&](const PooledBin<T>& bin) {
      T total = 0;
      for (const Point<T>& point : bin.points)
        total += point.sample.read(args.inputs[0].as<T>() + bin.plane);
      args.outputs[0].as<T>()[bin.output] = total / static_cast<T>(bin.points.size());
    });
  }

  // On one thread, since regions overlap.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    for_bins<T>(args.inputs, 1, [&](const PooledBin<T>& bin) {
      const T dy = args.output_grads[0].as<T>()[bin.output] / static_cast<T>(bin.points.size());
      const T* const plane = args.inputs[0].as<T>() + bin.plane;
      for (const Point<T>& point : bin.points) {
        point.sample.spread(dy, args.input_grads[0].as<T>() + bin.plane);
        if (no_trans) continue;
        T* const shifts = args.input_grads[2].as<T>() + bin.shift;
        shifts[0] += dy * point.x_rate * point.sample.horizontal_slope(plane);
        shifts[parts() * parts()] += dy * point.y_rate * point.sample.vertical_slope(plane);
      }
    });
  }
};

void register_moved_regions() {
  register_operator<RotatedRoiAlign>({"_contrib_RROIAlign", {"data", "rois"}});
  register_operator<DeformableRoiPooling>(
      {"_contrib_DeformablePSROIPooling", {"data", "rois", "trans"}});
}

const Family moved_regions_family(register_moved_regions);

}  // namespace
}  // namespace parton::ops
