// Sorting, and finding the largest and smallest elements.
#include <bit>
#include <cmath>
#include <limits>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

// Integers that are in the order of the elements, with NaN last, so that one sort serves all types.
std::vector<Index> sort_keys(const TensorView& x) {
  if (!is_floating(x.spec.dtype)) return read_indices(x);
  constexpr Index most = std::numeric_limits<Index>::max();
  std::vector<double> values(x.size());
  convert_elements(x.data, x.spec.dtype, values.data(), DType::float64, x.size());
  std::vector<Index> keys(values.size());
  std::ranges::transform(values, keys.begin(), [](double value) {
    const Index size = std::bit_cast<Index>(value) & most;
    return std::isnan(value) ? most : value < 0 ? -size : size;
  });
  return keys;
}

void write_indices(std::vector<Index>& indices, const TensorView& y, int threads) {
  convert_tensor({indices.data(), {y.shape(), DType::int64}}, y, threads);
}

Tensor as_numbers(const Tensor& x) {
  return x.dtype() == DType::boolean ? core::cast(x, DType::uint8) : x;
}

// topk, of which sort and argsort are the cases that keep the whole axis.
struct Sorting final : Moving {
  explicit Sorting(const char* fixed_result)
      : is_topk(fixed_result == nullptr),
        result(is_topk ? "indices" : fixed_result),
        k(is_topk ? 1 : 0),
        is_ascend(!is_topk) {}

  bool is_topk;
  std::string result;
  int k;  // Less than 1 is all.
  bool is_ascend;
  std::optional<int> axis = -1;  // Without one, the input is flattened.
  DType dtype = DType::float32;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("is_ascend", is_ascend);
    if (is_topk || result == "indices") fields.optional("dtype", dtype);
    if (!is_topk) return;
    fields.optional("k", k);
    fields.choice("ret_typ", result, {"value", "indices", "mask", "both"});
  }

  int num_outputs() const override { return result == "both" ? 2 : 1; }
  Shape seen(const Shape& x) const { return axis ? x : Shape{x.num_elements()}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    Shape shape = seen(x.shape);
    Index& extent = shape[axis.value_or(0)];
    require(k <= extent, "'k' is {}, but the axis has extent {}", k, extent);
    const DType positions = type_holding(extent - 1, dtype);
    if (k > 0) extent = k;
    if (result == "mask") return {x};
    if (result == "both") return {{shape, x.dtype}, {shape, positions}};
    return {{shape, result == "value" ? x.dtype : positions}};
  }

  void compute(const KernelArgs& args) const override {
    const AxisSplit s(seen(args.inputs[0].shape()), axis.value_or(0));
    const Index kept = k > 0 ? k : s.extent;
    const std::vector<Index> keys = sort_keys(args.inputs[0]);
    std::vector<Index> chosen(s.outer * kept * s.inner);
    for_ranges(s.outer * s.inner, s.extent * 8, args.num_threads, [&](Index first, Index last) {
      std::vector<std::pair<Index, Index>> line(s.extent);
      for (Index i = first; i < last; ++i) {
        const Index outer = i / s.inner;
        for (Index j = 0; j < s.extent; ++j) {
          const Index key = keys[(outer * s.extent + j) * s.inner + i % s.inner];
          line[j] = {is_ascend ? key : ~key, j};
        }
        std::nth_element(line.begin(), line.begin() + kept, line.end());
        std::sort(line.begin(), line.begin() + kept);
        for (Index j = 0; j < kept; ++j) {
          chosen[(outer * kept + j) * s.inner + i % s.inner] = line[j].second;
        }
      }
    });
    const auto position = [&](Index i) {
      return (i / (kept * s.inner) * s.extent + chosen[i]) * s.inner + i % s.inner;
    };
    if (result == "mask") {
      std::vector<Index> mask(keys.size());
      for (Index i = 0; i < std::ssize(chosen); ++i) mask[position(i)] = 1;
      return write_indices(mask, args.outputs[0], args.num_threads);
    }
    if (result != "indices") gather_rows(args, 1, position);
    if (result != "value") write_indices(chosen, args.outputs.back(), args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override {
    if (result == "indices" || result == "mask") return {};
    const Shape x = args.inputs[0].shape();
    const Tensor indices =
        invoke("topk", args.inputs,
               {{"axis", axis}, {"k", k}, {"is_ascend", is_ascend}, {"dtype", DType::int64}})[0];
    return {sum_at(positions_along(seen(x), axis.value_or(0), indices), args.output_grads[0], x)};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape shape = seen(args.inputs[0].shape());
    const Tensor x = core::reshape(args.inputs[0], shape);
    const int sorted = shape.index_of(axis.value_or(0));
    const Tensor indices =
        call("core.argsort", {as_numbers(x)},
             {{"axis", sorted}, {"descending", !is_ascend}, {"count", k > 0 ? k : shape[sorted]}});
    if (result == "indices") return {core::cast(indices, args.outputs[0].dtype)};
    const Tensor positions = positions_along(shape, sorted, indices);
    if (result == "mask") {
      const Tensor mask = core::scatter(core::full({shape.num_elements()}, 0, x.dtype()), positions,
                                        core::full(positions.shape(), 1, x.dtype()), 0, "replace");
      return {core::reshape(mask, args.outputs[0].shape)};
    }
    const Tensor values = gather_at(x, positions, indices.shape());
    if (result == "value") return {values};
    return {values, core::cast(indices, args.outputs[1].dtype)};
  }
};

// The first extreme, or the first NaN. The classic forms give positions in the input's type, if
// that holds them.
struct ArgExtreme final : PiecewiseConstant {
  ArgExtreme(bool largest, bool numpy) : largest(largest), numpy(numpy) {}

  bool largest;
  bool numpy;
  std::optional<int> axis;
  bool keepdims = false;

  void fields(Fields& fields) override {
    if (schema().name == "argmax_channel") return;
    fields.optional("axis", axis);
    fields.optional("keepdims", keepdims);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    if (schema().name == "argmax_channel") axis = 1;
  }

  AxisSplit split(const Shape& shape) const {
    return axis ? AxisSplit(shape, *axis) : AxisSplit({shape.num_elements()}, 0);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    require(split(x.shape).extent > 0, "the axis is empty");
    const Shape shape = axis ? with_axis_replaced(x.shape, *axis, keepdims ? Shape{1} : Shape())
                             : Shape::filled(keepdims ? x.shape.rank() : 0, 1);
    if (numpy) return {{shape, DType::int64}};
    return {{at_least_1d(shape), type_holding(split(x.shape).extent - 1, x.dtype)}};
  }

  template <class T>
  void find(const T* elements, const AxisSplit& s, Index* positions, int threads) const {
    for_ranges(s.outer * s.inner, s.extent, threads, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        const T* const x = elements + s.line_start(i);
        Index best = 0;
        for (Index j = 1; j < s.extent && !std::isnan(x[best * s.inner]); ++j) {
          const T candidate = x[j * s.inner];
          if (!(largest ? candidate <= x[best * s.inner] : candidate >= x[best * s.inner]))
            best = j;
        }
        positions[i] = best;
      }
    });
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& x = args.inputs[0];
    const AxisSplit s = split(x.shape());
    std::vector<Index> positions(s.outer * s.inner);
    if (is_floating(x.spec.dtype)) {
      dispatch_real(x.spec.dtype,
                    [&]<class T>() { find(x.as<T>(), s, positions.data(), args.num_threads); });
    } else {
      find(read_indices(x).data(), s, positions.data(), args.num_threads);
    }
    write_indices(positions, args.outputs[0], args.num_threads);
  }

  Tensors lower(const LoweringArgs& args) const override {
    Tensor x = as_numbers(args.inputs[0]);
    if (!axis) x = core::reshape(x, {x.shape().num_elements()});
    // Inverting an integer's bits reverses the order, and cannot overflow.
    if (!largest) x = is_floating(x.dtype()) ? -x : core::apply("xor", x, -1);
    const Tensor positions =
        call("core.argmax", {x}, {{"axis", x.shape().index_of(axis.value_or(0))}});
    return {core::reshape(core::cast(positions, args.outputs[0].dtype), args.outputs[0].shape)};
  }
};

void register_ordering() {
  constexpr OpKind general = OpKind::general;
  register_operator<Sorting>({"topk", {"data"}, general, {"_npx_topk"}}, nullptr);
  register_operator<Sorting>({"sort", {"data"}, general, {"_npi_sort"}}, "value");
  register_operator<Sorting>({"argsort", {"data"}, general, {"_npi_argsort"}}, "indices");
  register_operator<ArgExtreme>({"argmax", {"data"}}, true, false);
  register_operator<ArgExtreme>({"argmin", {"data"}}, false, false);
  register_operator<ArgExtreme>({"argmax_channel", {"data"}}, true, false);
  register_operator<ArgExtreme>({"_npi_argmax", {"data"}}, true, true);
  register_operator<ArgExtreme>({"_npi_argmin", {"data"}}, false, true);
}

const Family ordering_family(register_ordering);

}  // namespace
}  // namespace parton::ops
