// Pooling regions of interest, given by their corners, to a fixed size. Whatever lies outside the
// image is zero.
#include "ops/contrib/regions.h"

#include <cmath>

namespace parton::ops {
namespace {

struct Bin {
  Index first;
  Index last;
};

// The pixels that bin `i` of `size` touches, where the bins start at `origin` plus `fraction`.
template <class T>
Bin bin_at(Index i, T size, T origin, T fraction, Index extent) {
  const auto inside = [&](T edge) { return std::clamp<Index>(convert<Index>(edge), 0, extent); };
  return {inside(std::floor(static_cast<T>(i) * size + fraction) + origin),
          inside(std::ceil(static_cast<T>(i + 1) * size + fraction) + origin)};
}

struct RoiPooling final : KernelPair<RoiPooling> {
  Shape pooled_size;
  float spatial_scale = 1;

  void fields(Fields& fields) override {
    fields.required("pooled_size", pooled_size);
    fields.required("spatial_scale", spatial_scale);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return infer_regions(inputs, inputs[0].shape[1], pooled_size);
  }

  template <class T>
  std::vector<Bin> bins(T from, T to, Index count, Index extent) const {
    const T first = std::round(from * spatial_scale);
    const T length = std::max(std::round(to * spatial_scale) - first + 1, T{1});
    std::vector<Bin> result(count);
    for (Index i = 0; i < count; ++i) {
      result[i] = bin_at<T>(i, length / static_cast<T>(count), first, 0, extent);
    }
    return result;
  }

  // Calls `visit(output, source, value)` with the first maximum of each bin that is not empty.
  template <class T, class Visit>
  void for_maxima(std::span<const TensorView> inputs, int threads, const Visit& visit) const {
    const Shape& shape = inputs[0].shape();
    const Index channels = shape[1], height = shape[2], width = shape[3];
    const T* const x = inputs[0].as<T>();
    for_regions<T>(inputs, threads, [&](Index region, const T* corners, Index image) {
      const std::vector<Bin> rows = bins(corners[1], corners[3], pooled_size[0], height);
      const std::vector<Bin> columns = bins(corners[0], corners[2], pooled_size[1], width);
      Index output = region * channels * pooled_size.num_elements();
      for (Index top = image; top < image + channels * height * width; top += height * width) {
        for (const Bin& row : rows) {
          for (const Bin& column : columns) {
            Index best = -1;
            for (Index line = top + row.first * width; line < top + row.last * width;
                 line += width) {
              for (Index i = line + column.first; i < line + column.last; ++i) {
                if (best < 0 || beats(x[i], x[best])) best = i;
              }
            }
            if (best >= 0) visit(output, best, x[best]);
            ++output;
          }
        }
      }
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    T* const y = args.outputs[0].as<T>();
    std::fill_n(y, args.outputs[0].size(), 0);
    for_maxima<T>(args.inputs, args.num_threads,
                  [y](Index output, Index /*source*/, T value) { y[output] = value; });
  }

  // On one thread, since regions overlap.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    for_maxima<T>(args.inputs, 1, [&](Index output, Index source, T /*value*/) {
      args.input_grads[0].as<T>()[source] += args.output_grads[0].as<T>()[output];
    });
  }
};

// Averages over the bins that `Derived::bins` gives. If it is position-sensitive, each cell of a
// grid over the region reads channels of its own.
template <class Derived>
struct RegionAverage : KernelPair<Derived> {
  float spatial_scale = 1;

  // From `x` to `y`, or the transpose of that from `y` to `x`. Either way it adds.
  template <class T>
  void pool(std::span<const TensorView> inputs, T* x, const TensorView& y, bool backwards,
            int threads) const {
    const auto& self = static_cast<const Derived&>(*this);
    const Index height = inputs[0].shape()[2], width = inputs[0].shape()[3];
    const Index channels = y.shape()[1], rows = y.shape()[2], columns = y.shape()[3];
    const Shape grid = self.channel_grid();
    const Index down = grid[0], across = grid[1];
    for_regions<T>(inputs, threads, [&](Index region, const T* corners, Index image) {
      const Resampling<T> maps{self.bins(corners[1], corners[3], rows, height),
                               self.bins(corners[0], corners[2], columns, width), width};
      std::vector<T> room;
      for (Index channel = 0; channel < channels; ++channel) {
        T* const planes = x + image + channel * down * across * height * width;
        T* const pooled = y.as<T>() + (region * channels + channel) * rows * columns;
        if (down * across == 1) {
          backwards ? maps.backward(pooled, planes, room) : maps.forward(planes, pooled, room);
          continue;
        }
        for (Index i = 0; i < rows * columns; ++i) {
          const Index cell = i / columns * down / rows * across + i % columns * across / columns;
          T* const plane = planes + cell * height * width;
          maps.for_sources(i / columns, i % columns, [&](Index source, T weight) {
            backwards ? plane[source] += weight * pooled[i] : pooled[i] += weight * plane[source];
          });
        }
      }
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    std::fill_n(args.outputs[0].as<T>(), args.outputs[0].size(), 0);
    pool(args.inputs, args.inputs[0].as<T>(), args.outputs[0], false, args.num_threads);
  }

  // On one thread, since regions overlap.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    pool(args.inputs, args.input_grads[0].as<T>(), args.output_grads[0], true, 1);
  }
};

struct RoiAlign final : RegionAverage<RoiAlign> {
  Shape pooled_size;
  Index sample_ratio = -1;
  bool position_sensitive = false;
  bool aligned = false;

  void fields(Fields& fields) override {
    fields.required("pooled_size", pooled_size);
    fields.required("spatial_scale", spatial_scale);
    fields.optional("sample_ratio", sample_ratio);
    fields.optional("position_sensitive", position_sensitive);
    fields.optional("aligned", aligned);
  }

  Shape channel_grid() const { return position_sensitive ? pooled_size : Shape{1, 1}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs outputs = infer_regions(inputs, inputs[0].shape[1], pooled_size);
    require(sample_ratio <= 4096, "'sample_ratio' is {}, but may be 4096 at most", sample_ratio);
    const Index cells = channel_grid().num_elements();
    require(outputs[0].shape[1] % cells == 0, "{} channels do not divide among {} bins",
            outputs[0].shape[1], cells);
    outputs[0].shape[1] /= cells;
    return outputs;
  }

  // Each bin is the mean of evenly spaced samples, by default about one for each pixel.
  template <class T>
  AxisMap<T> bins(T from, T to, Index count, Index extent) const {
    const T shift = aligned ? 0.5 : 0;
    const T start = from * spatial_scale - shift;
    const T length = to * spatial_scale - shift - start;
    const T size = (aligned ? length : std::max(length, T{1})) / static_cast<T>(count);
    const T samples = sample_ratio > 0 ? static_cast<T>(sample_ratio) : std::ceil(size);
    const T step = size / samples;
    // However large the region, only the samples in the image are visited: two a pixel at most.
    const Index most = sample_ratio > 0 ? sample_ratio : 2 * extent + 8;
    AxisMap<T> map;
    std::vector<T> positions;
    for (Index i = 0; i < count; ++i) {
      const T origin = start + static_cast<T>(i) * size;
      const T skipped = sample_ratio > 0 ? 0 : std::max(T{0}, std::floor((-1 - origin) / step) - 1);
      positions.clear();
      for (Index k = 0; k < most && skipped + static_cast<T>(k) < samples; ++k) {
        const T position = origin + (skipped + static_cast<T>(k) + T{0.5}) * size / samples;
        if (position >= -1 && position <= static_cast<T>(extent)) positions.push_back(position);
      }
      std::ranges::sort(positions);  // An aligned region may run backwards.
      map.next();
      for (const T position : positions) map.add_between(position, extent, 1 / samples);
    }
    return map;
  }
};

struct PositionSensitivePooling final : RegionAverage<PositionSensitivePooling> {
  Index output_dim = 0;
  Index pooled_size = 0;
  Index group_size = 0;

  void fields(Fields& fields) override {
    fields.required("spatial_scale", spatial_scale);
    fields.required("output_dim", output_dim);
    fields.required("pooled_size", pooled_size);
    fields.optional("group_size", group_size);
  }

  Shape channel_grid() const {
    return Shape::filled(2, group_size == 0 ? pooled_size : group_size);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs outputs = infer_regions(inputs, output_dim, {pooled_size, pooled_size});
    require_count("output_dim", output_dim, 1);
    require_count("group_size", group_size, 0);
    TensorSpec x = inputs[0];
    x.shape[1] = Shape{output_dim, channel_grid().num_elements()}.num_elements();
    inputs.expect(0, x);
    return outputs;
  }

  template <class T>
  AxisMap<T> bins(T from, T to, Index count, Index extent) const {
    const T start = std::round(from) * spatial_scale;
    const T length = std::max((std::round(to) + 1) * spatial_scale - start, T{0.1F});
    AxisMap<T> map;
    for (Index i = 0; i < count; ++i) {
      const Bin bin = bin_at<T>(i, length / static_cast<T>(count), 0, start, extent);
      map.next();
      map.add_mean(bin.first, bin.last);
    }
    return map;
  }
};

void register_regions() {
  const std::vector<std::string> inputs{"data", "rois"};
  register_operator<RoiPooling>({"ROIPooling", inputs, OpKind::general, {"_npx_roi_pooling"}});
  register_operator<RoiAlign>({"_contrib_ROIAlign", inputs});
  register_operator<PositionSensitivePooling>({"_contrib_PSROIPooling", inputs});
}

const Family regions_family(register_regions);

}  // namespace
}  // namespace parton::ops
