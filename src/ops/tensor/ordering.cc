// Sorting, and finding the largest and smallest elements.
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/tensor/moving.h"
#include "ops/vector_width.h"

namespace parton::ops {
namespace {

// An integer that is in the order of the elements, with NaN last, so that one sort serves all
// types.
template <class T>
Index sort_key(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    constexpr Index most = std::numeric_limits<Index>::max();
    const Index size = std::bit_cast<Index>(double{value}) & most;
    return std::isnan(value) ? most : value < 0 ? -size : size;
  }
}

// A key and a position. The least comes first, and so the earlier of equal elements.
using Ranked = std::pair<Index, Index>;

// Finds the `kept` elements of a line that come first. It remembers the last of the best so far, so
// that most elements of a long line cost one comparison.
template <class T>
class Leaders {
 public:
  Leaders(Index kept, bool ascending) : kept_(kept), ascending_(ascending) {}

  // Returns them in no order, from the positions `begin` to `end`, of which there are at least
  // `kept`.
  std::span<const Ranked> find(const T* line, Index step, Index begin, Index end) {
    found_.resize(kept_);
    for (Index i = 0; i < kept_; ++i) found_[i] = {key_of(line[(begin + i) * step]), begin + i};
    if (begin + kept_ == end) return found_;
    if (kept_ <= few) {
      std::ranges::sort(found_);
    } else {
      keep_best();
    }
    T last = line[found_.back().second * step];
    for (Index position = begin + kept_; position < end;) {
      if (step == 1) position = skip_blocks(line, position, end, last);
      for (const Index stop = std::min(end, position + block); position < stop; ++position) {
        const T value = line[position * step];
        if (!may_beat(value, last, ascending_)) continue;
        offer({key_of(value), position});
        last = line[found_[kept_ - 1].second * step];
      }
    }
    if (std::ssize(found_) > kept_) keep_best();
    return found_;
  }

 private:
  static constexpr Index block = 16;
  static constexpr Index few = 32;

  // Up to `few` leaders are kept sorted, by insertion. With more, candidates are appended, and cut
  // back whenever there are twice as many as are kept.
  void offer(Ranked entry) {
    if (entry.first >= found_[kept_ - 1].first) return;
    if (kept_ > few) {
      found_.push_back(entry);
      if (std::ssize(found_) == 2 * kept_) keep_best();
      return;
    }
    Index place = kept_ - 1;
    for (; place > 0 && entry.first < found_[place - 1].first; --place) {
      found_[place] = found_[place - 1];
    }
    found_[place] = entry;
  }

  // A quicker test than comparing keys. A NaN passes it, and offer() then decides by the key.
  static bool may_beat(T value, T last, bool ascending) {
    return ascending ? !(value >= last) : !(value <= last);
  }
  Index key_of(T value) const { return ascending_ ? sort_key(value) : ~sort_key(value); }

  Index skip_blocks(const T* line, Index position, Index end, T last) const {
    with_widest_vectors([&]<int>() {
      Index start = position;
      for (const bool ascending = ascending_; start + block <= end; start += block) {
        int candidates = 0;
        if (ascending) {
          for (Index i = 0; i < block; ++i) candidates += may_beat(line[start + i], last, true);
        } else {
          for (Index i = 0; i < block; ++i) candidates += may_beat(line[start + i], last, false);
        }
        if (candidates > 0) break;
      }
      position = start;
    });
    return position;
  }

  // Cuts the candidates back to `kept_`, with the worst of those at the end.
  void keep_best() {
    std::nth_element(found_.begin(), found_.begin() + kept_ - 1, found_.end());
    found_.resize(kept_);
  }

  Index kept_;
  bool ascending_;
  std::vector<Ranked> found_;
};

// The positions of the first `kept` elements of each line, in order, as outer x kept x inner.
template <class T>
std::vector<Index> leading_positions(const T* x, const AxisSplit& s, Index kept, bool ascending,
                                     int threads) {
  // Long lines are searched in pieces, so that a few of them occupy many threads.
  const Index pieces = std::max<Index>(1, s.extent / std::max<Index>(1 << 15, 256 * kept));
  const Index lines = s.outer * s.inner;
  std::vector<Ranked> leaders(lines * pieces * kept);
  for_ranges(lines * pieces, s.extent / pieces + 8 * kept, threads, [&](Index first, Index last) {
    Leaders<T> search(kept, ascending);
    for (Index i = first; i < last; ++i) {
      const auto bound = [&](Index piece) { return s.extent * piece / pieces; };
      std::ranges::copy(search.find(x + s.line_start(i / pieces), s.inner, bound(i % pieces),
                                    bound(i % pieces + 1)),
                        leaders.begin() + i * kept);
    }
  });
  std::vector<Index> chosen(lines * kept);
  for_ranges(lines, pieces * kept * 8, threads, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      Ranked* const line = leaders.data() + i * pieces * kept;
      std::sort(line, line + pieces * kept);
      Index* const positions = chosen.data() + i / s.inner * kept * s.inner + i % s.inner;
      for (Index j = 0; j < kept; ++j) positions[j * s.inner] = line[j].second;
    }
  });
  return chosen;
}

std::vector<Index> leading_positions(const TensorView& x, const AxisSplit& s, Index kept,
                                     bool ascending, int threads) {
  const auto among = [&](const auto* elements) {
    return leading_positions(elements, s, kept, ascending, threads);
  };
  if (x.spec.dtype == DType::float32) return among(x.as<float>());
  if (x.spec.dtype == DType::float64) return among(x.as<double>());
  if (!is_floating(x.spec.dtype)) return among(read_indices(x).data());
  std::vector<float> wide(x.size());
  convert_tensor(x, {wide.data(), {x.shape(), DType::float32}}, threads);
  return among(wide.data());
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
    if (args.inputs[0].size() == 0) return;
    std::vector<Index> chosen =
        leading_positions(args.inputs[0], s, kept, is_ascend, args.num_threads);
    const auto position = [&](Index i) {
      return (i / (kept * s.inner) * s.extent + chosen[i]) * s.inner + i % s.inner;
    };
    if (result == "mask") {
      const TensorView& mask = args.outputs[0];
      const Element one(1, mask.spec.dtype);
      const std::size_t bytes = size_of(mask.spec.dtype);
      fill_tensor(mask, 0, args.num_threads);
      for (Index i = 0; i < std::ssize(chosen); ++i) {
        std::memcpy(mask.as<std::byte>() + position(i) * bytes, one.data(), bytes);
      }
      return;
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
