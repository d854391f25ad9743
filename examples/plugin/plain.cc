// A backend of simple loops that runs ResNets and transformers whole, through core operators.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <parton/parton.h>
#include <parton/plugin.h>

namespace {

using namespace parton;
using Index = std::int64_t;
using Indices = std::vector<Index>;
using Numbers = std::vector<double>;

struct Call {
  const Options& attrs;
  std::vector<TensorView> in;
  TensorView out;
  int threads;
};
using Kernel = std::function<void(const Call&)>;

template <class T = double>
std::vector<T> read(const TensorView& x) {
  std::vector<T> values(x.size());
  convert_elements(x.data, x.spec.dtype, values.data(), dtype_of<T>(), x.size());
  return values;
}

template <class T>
void write(const std::vector<T>& values, const TensorView& out) {
  convert_elements(values.data(), dtype_of<T>(), out.data, out.spec.dtype, out.size());
}

// Where each element of a strided view lies, in row-major order.
Indices positions(const Shape& shape, const Shape& strides, Index first = 0) {
  Indices all{first};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    for (const Index start : std::exchange(all, {})) {
      for (Index i = 0; i < shape[axis]; ++i) all.push_back(start + i * strides[axis]);
    }
  }
  return all;
}

Indices broadcast(const Shape& from, const Shape& to) {
  Shape strides = Shape::filled(to.rank(), 0);
  for (int axis = -from.rank(); axis < 0; ++axis) {
    if (from[axis] > 1) strides[axis] = row_major_strides(from)[axis];
  }
  return positions(to, strides);
}

void copy_from(const Call& c, const Indices& sources) {
  const std::size_t size = size_of(c.out.spec.dtype);
  for (Index i = 0; i < c.out.size(); ++i) {
    std::memcpy(c.out.as<char>() + i * size, c.in[0].as<char>() + sources[i] * size, size);
  }
}

void convert(const Call& c) {
  convert_elements(c.in[0].data, c.in[0].spec.dtype, c.out.data, c.out.spec.dtype, c.out.size());
}

void permute(const Call& c) {
  const Shape strides = row_major_strides(c.in[0].shape());
  Shape permuted;
  for (const Index axis : c.attrs.get<Shape>("axes")) permuted.push_back(strides[axis]);
  copy_from(c, positions(c.out.shape(), permuted));
}

void strided_slice(const Call& c) {
  Shape strides = row_major_strides(c.in[0].shape());
  const auto begin = c.attrs.get<Shape>("begin"), step = c.attrs.get<Shape>("step");
  const Index first = std::inner_product(begin.begin(), begin.end(), strides.begin(), Index{0});
  for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] *= step[axis];
  copy_from(c, positions(c.out.shape(), strides, first));
}

void gather(const Call& c) {
  const int axis = c.attrs.get<int>("axis");
  const Index extent = c.in[0].shape()[axis], inner = row_major_strides(c.in[0].shape())[axis];
  Indices sources;
  for (Index outer = 0; outer < c.in[0].size(); outer += extent * inner) {
    for (const Index index : read<Index>(c.in[1])) {
      const Index first = outer + std::clamp<Index>(index, 0, extent - 1) * inner;
      for (Index i = 0; i < inner; ++i) sources.push_back(first + i);
    }
  }
  copy_from(c, sources);
}

void check(const Call& c) {
  if (std::ranges::count(read(c.in[1]), 0) > 0) throw InvalidValue(c.attrs.get("message", ""));
  convert(c);
}

template <class T, int... Operand>
void map_elements(const Call& c, auto function, std::integer_sequence<int, Operand...>) {
  const std::array x{read<T>(c.in[Operand])...};
  const std::array at{broadcast(c.in[Operand].shape(), c.out.shape())...};
  std::vector<T> y(c.out.size());
  for (std::size_t i = 0; i < y.size(); ++i) y[i] = function(x[Operand][at[Operand][i]]...);
  write(y, c.out);
}

// Floats are computed as double, and all other types as int64.
template <int Operands>
Kernel each(auto function) {
  return [=](const Call& c) {
    const auto operands = std::make_integer_sequence<int, Operands>();
    is_floating(c.in.back().spec.dtype) ? map_elements<double>(c, function, operands)
                                        : map_elements<Index>(c, function, operands);
  };
}

double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }

Kernel reduction(double start, auto combine) {
  return [=](const Call& c) {
    const Indices to = broadcast(c.out.shape(), c.in[0].shape());
    Numbers x = read(c.in[0]), y(c.out.size(), start);
    for (std::size_t i = 0; i < x.size(); ++i) y[to[i]] = combine(y[to[i]], x[i]);
    write(y, c.out);
  };
}

void multiply_matrices(const Call& c) {
  const auto batch = [](const TensorView& x) { return x.shape().slice(0, x.shape().rank() - 2); };
  const Index rows = c.out.shape()[-2], columns = c.out.shape()[-1], depth = c.in[0].shape()[-1];
  const Indices in_a = broadcast(batch(c.in[0]), batch(c.out));
  const Indices in_b = broadcast(batch(c.in[1]), batch(c.out));
  Numbers a = read(c.in[0]), b = read(c.in[1]), y(c.out.size());
  parallel_for(c.out.size() / columns, c.threads, [&](Index row, int /*worker*/) {
    for (Index k = 0; k < depth; ++k) {
      const double factor = a[(in_a[row / rows] * rows + row % rows) * depth + k];
      const double* const line = &b[(in_b[row / rows] * depth + k) * columns];
      for (Index j = 0; j < columns; ++j) y[row * columns + j] += factor * line[j];
    }
  });
  write(y, c.out);
}

// For each pixel of the output, the pixels of the image under its window, or -1 for padding.
std::vector<Indices> windows_of(const Call& c, const Shape& window) {
  const auto strides = c.attrs.get<Shape>("strides"), before = c.attrs.get<Shape>("before");
  const Shape dilations = c.attrs.get("dilations", Shape::filled(window.rank(), 1));
  std::vector<Indices> windows{{0}};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Index extent = c.in[0].shape()[axis + 2], places = c.out.shape()[axis + 2];
    for (const Indices& lines : std::exchange(windows, {})) {
      for (const Index first : positions({places}, {strides[axis]}, -before[axis])) {
        Indices& pixels = windows.emplace_back();
        for (const Index line : lines) {
          for (const Index i : positions({window[axis]}, {dilations[axis]}, first)) {
            pixels.push_back(line < 0 || i < 0 || i >= extent ? -1 : line * extent + i);
          }
        }
      }
    }
  }
  return windows;
}

void convolve(const Call& c) {
  const std::vector<Indices> windows = windows_of(c, c.in[1].shape().slice(2));
  const Index outputs = c.in[1].shape()[0], channels = c.in[1].shape()[1];
  const Index area = c.in[0].shape().slice(2).num_elements(), taps = windows[0].size();
  const Index group_size = outputs / c.attrs.get<Index>("groups"), places = windows.size();
  Numbers x = read(c.in[0]), filters = read(c.in[1]), y(c.out.size());
  parallel_for(c.out.shape()[0] * outputs, c.threads, [&](Index plane, int /*worker*/) {
    for (Index channel = 0; channel < channels; ++channel) {
      const double* const image = &x[(plane / group_size * channels + channel) * area];
      for (Index place = 0; place < places; ++place) {
        const double* tap = &filters[(plane % outputs * channels + channel) * taps];
        double& sum = y[plane * places + place];
        for (const Index i : windows[place]) sum += (i < 0 ? 0 : image[i]) * *tap++;
      }
    }
  });
  write(y, c.out);
}

void pool(const Call& c) {
  std::vector<Indices> windows = windows_of(c, c.attrs.get<Shape>("window"));
  for (Indices& pixels : windows) std::erase(pixels, -1);
  const std::string function = c.attrs.get("function", "");
  Numbers x = read(c.in[0]), y;
  for (Index image = 0; image < c.in[0].size(); image += c.in[0].shape().slice(2).num_elements()) {
    for (const Indices& pixels : windows) {
      double sum = 0, most = -INFINITY;
      for (const Index i : pixels) sum += x[image + i];
      for (const Index i : pixels) most = larger(most, x[image + i]);
      y.push_back(function == "max" ? most : function == "sum" ? sum : sum / pixels.size());
    }
  }
  write(y, c.out);
}

// An empty function if there is none.
Kernel kernel_for(const Node& node) {
  static const std::map<std::string, Kernel> of_any_type{
      {"core.reshape", convert},
      {"core.cast", convert},
      {"core.transpose", permute},
      {"core.slice", strided_slice},
      {"core.gather", gather},
      {"core.check", check},
      {"core.select", each<3>([](auto holds, auto a, auto b) { return holds ? a : b; })},
      {"core.and", each<2>([](Index a, Index b) { return a & b; })},
      {"core.equal", each<2>(std::equal_to())},
      {"core.less", each<2>(std::less())},
      {"core.less_equal", each<2>(std::less_equal())}};
  static const std::map<std::string, Kernel> of_floats{
      {"core.abs", each<1>([](double x) { return std::abs(x); })},
      {"core.floor", each<1>([](double x) { return std::floor(x); })},
      {"core.sqrt", each<1>([](double x) { return std::sqrt(x); })},
      {"core.exp", each<1>([](double x) { return std::exp(x); })},
      {"core.tanh", each<1>([](double x) { return std::tanh(x); })},
      {"core.erf", each<1>([](double x) { return std::erf(x); })},
      {"core.add", each<2>(std::plus())},
      {"core.subtract", each<2>(std::minus())},
      {"core.multiply", each<2>(std::multiplies())},
      {"core.divide", each<2>(std::divides())},
      {"core.maximum", each<2>(larger)},
      {"core.reduce_sum", reduction(0, std::plus())},
      {"core.reduce_max", reduction(-INFINITY, larger)},
      {"core.matmul", multiply_matrices},
      {"core.convolution", convolve},
      {"core.pool", pool}};
  if (node.op() == "core.constant") {
    return [values = invoke(node.op(), {}, node.attrs())[0]](const Call& c) {
      convert_elements(values.data(), values.dtype(), c.out.data, values.dtype(), c.out.size());
    };
  }
  if (of_any_type.contains(node.op())) return of_any_type.at(node.op());
  const bool fits = of_floats.contains(node.op()) && is_floating(node.output_specs()[0].dtype);
  return fits ? of_floats.at(node.op()) : nullptr;
}

// It packs no weights, so it is its own executable.
struct PlainRecipe : Recipe, Executable {
  explicit PlainRecipe(const CompileRequest& request)
      : graph(request.subgraph), threads(request.num_threads) {
    std::vector<BufferLifetime> lifetimes;
    for (const Node& node : graph.nodes()) {
      steps.push_back(kernel_for(node));
      const std::size_t bytes = node.is_variable() ? 0 : node.output_specs()[0].num_bytes();
      lifetimes.push_back({bytes, node.index(), node.index()});
      for (const Value input : node.inputs()) lifetimes[input.node].last = node.index();
    }
    for (const Value output : graph.outputs()) lifetimes[output.node].last = lifetimes.size();
    arena = plan_arena(lifetimes);
  }

  std::size_t scratch_bytes() const override { return arena.bytes; }
  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    return std::make_unique<PlainRecipe>(*this);
  }

  void launch(const Bindings& bindings) const override {
    std::vector<TensorView> values;
    auto next_input = bindings.inputs.begin();
    for (const Node& node : graph.nodes()) {
      std::byte* const place = bindings.scratch + arena.offsets[node.index()];
      Call call{node.attrs(), {}, {place, node.output_specs()[0]}, threads};
      for (const Value input : node.inputs()) call.in.push_back(values[input.node]);
      if (!node.is_variable()) steps[node.index()](call);
      values.push_back(node.is_variable() ? *next_input++ : call.out);
    }
    for (std::size_t i = 0; i < bindings.outputs.size(); ++i) {
      convert({{}, {values[graph.outputs()[i].node]}, bindings.outputs[i], 1});
    }
  }

  Symbol graph;
  int threads;
  std::vector<Kernel> steps;  // One for each node.
  ArenaLayout arena;
};

struct Plain : CorePartitioner {
  Verdict takes(const Node& node, const Options& /*options*/) const override {
    return kernel_for(node) ? true : Verdict::decline("there is no kernel for " + node.op());
  }
  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    return std::make_unique<PlainRecipe>(request);
  }
};

}  // namespace

PARTON_PLUGIN() {
  register_backend("plain").set_summary("core operators in plain loops").add_partitioner<Plain>();
}
