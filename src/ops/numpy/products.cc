// Products that are equations over labelled axes: NumPy's, and the linear algebra package's gemm.
#include "ops/core/core.h"
#include "ops/tensor/contraction.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

std::string letters(int first, int count) { return std::string(axis_letters.substr(first, count)); }

void require_same_depth(Index a, Index b) {
  require(a == b, "the contracted extents are {} and {}, but must be equal", a, b);
}

// Sums over pairs of axes, and keeps the others in order.
Equation tensor_product(const Shape& a, const Shape& b, const Shape& a_axes, const Shape& b_axes) {
  require(a_axes.rank() == b_axes.rank(), "axes {} and {} must be equally long", a_axes, b_axes);
  listed_axes(a, a_axes);
  listed_axes(b, b_axes);
  std::string left = letters(0, a.rank());
  std::string right = letters(a.rank(), b.rank());
  std::string output = left + right;
  for (int i = 0; i < a_axes.rank(); ++i) {
    const int own = axis_in(a, a_axes[i]);
    const int other = axis_in(b, b_axes[i]);
    require_same_depth(a[own], b[other]);
    std::erase(output, left[own]);
    std::erase(output, right[other]);
    right[other] = left[own];
  }
  return {{left, right}, output};
}

struct NumpyDot final : Contraction {
  Equation equation(std::span<const Shape> shapes) const override {
    const Shape& a = shapes[0];
    const Shape& b = shapes[1];
    if (a.rank() == 0 || b.rank() == 0) return tensor_product(a, b, {}, {});
    return tensor_product(a, b, {-1}, {std::max(b.rank() - 2, 0)});
  }
};

struct TensorDot final : Contraction {
  Shape a_axes;
  Shape b_axes;

  void fields(Fields& fields) override {
    fields.required("a_axes_summed", a_axes);
    fields.required("b_axes_summed", b_axes);
  }

  Equation equation(std::span<const Shape> shapes) const override {
    return tensor_product(shapes[0], shapes[1], a_axes, b_axes);
  }
};

// Over the last `axes` of one input and the first of the other.
struct CountedTensorDot final : Contraction {
  int axes = 0;

  void fields(Fields& fields) override { fields.required("axes", axes); }

  Equation equation(std::span<const Shape> shapes) const override {
    require_count("axes", axes, 0);
    Shape a_axes;
    Shape b_axes;
    for (int i = 0; i < axes; ++i) {
      a_axes.push_back(i - axes);
      b_axes.push_back(i);
    }
    return tensor_product(shapes[0], shapes[1], a_axes, b_axes);
  }
};

struct Matmul final : Contraction {
  Equation equation(std::span<const Shape> shapes) const override {
    const Shape& a = shapes[0];
    const Shape& b = shapes[1];
    require(a.rank() > 0 && b.rank() > 0, "the inputs need at least one axis");
    require_same_depth(a[-1], b[std::max(b.rank() - 2, 0)]);
    const int lead = std::max({a.rank(), b.rank(), 2}) - 2;
    const auto batch = [&](const Shape& x) {
      const int count = std::max(x.rank() - 2, 0);
      return letters(lead - count, count);
    };
    const std::string row = a.rank() > 1 ? "X" : "";
    const std::string column = b.rank() > 1 ? "Z" : "";
    return {{batch(a) + row + "Y", batch(b) + "Y" + column}, letters(0, lead) + row + column};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& a = args.inputs[0];
    const Tensor& b = args.inputs[1];
    if (a.shape().rank() == 1 || b.shape().rank() == 1) return Contraction::lower(args);
    return {core::matmul(a, b)};
  }
};

struct Einsum final : Contraction {
  int num_args = 0;
  std::string subscripts;

  void fields(Fields& fields) override {
    fields.required("num_args", num_args);
    fields.optional("subscripts", subscripts);
    fields.hints({"optimize"});
  }

  int num_inputs() const override { return num_args; }

  Equation equation(std::span<const Shape> shapes) const override {
    std::string text = subscripts;
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    // The axes under "..." take letters that the subscripts do not use, and line up at the end.
    std::string spare(axis_letters);
    std::erase_if(spare, [&](char letter) { return text.find(letter) != std::string::npos; });
    std::size_t most_hidden = 0;
    const auto expanded = [&](std::string term, std::size_t hidden) {
      if (const std::size_t dots = term.find("..."); dots != std::string::npos) {
        require(hidden <= spare.size(), "'{}' uses too many letters", subscripts);
        term.replace(dots, 3, spare.substr(spare.size() - hidden));
        most_hidden = std::max(most_hidden, hidden);
      }
      require(term.find_first_not_of(axis_letters) == std::string::npos,
              "'{}' must have only letters and one \"...\" in each term", subscripts);
      return term;
    };

    Equation result;
    std::string used;
    std::string terms = text.substr(0, arrow) + ",";
    for (const Shape& shape : shapes) {
      const std::size_t comma = terms.find(',');
      require(comma != std::string::npos, "'{}' has fewer terms than there are inputs", subscripts);
      const Index hidden = std::max<Index>(shape.rank() + 3 - static_cast<Index>(comma), 0);
      const std::string& term =
          result.inputs.emplace_back(expanded(terms.substr(0, comma), hidden));
      require(std::ssize(term) == shape.rank(), "the term '{}' does not fit shape {}",
              terms.substr(0, comma), shape);
      used += term;
      terms.erase(0, comma + 1);
    }
    require(terms.empty(), "'{}' has more terms than there are inputs", subscripts);
    result.output = expanded(
        arrow == std::string::npos ? implied_output(text) : text.substr(arrow + 2), most_hidden);
    for (const char label : result.output) {
      require(std::ranges::count(result.output, label) == 1 && std::ranges::count(used, label) > 0,
              "each letter of the result in '{}' must be there once, and be an input's",
              subscripts);
    }
    return result;
  }

  // The letters that appear once, in the order of ASCII.
  static std::string implied_output(const std::string& text) {
    std::string once;
    for (const char letter : axis_letters) {
      if (std::ranges::count(text, letter) == 1) once += letter;
    }
    std::ranges::sort(once);
    return "..." + once;
  }
};

// alpha * A * B + beta * C. The matrices' rows are on `axis`, and their columns on the last.
struct Gemm final : Contraction {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 1;
  int axis = -2;

  void fields(Fields& fields) override {
    fields.optional("transpose_a", transpose_a);
    fields.optional("transpose_b", transpose_b);
    fields.optional("alpha", alpha);
    if (num_inputs() == 3) fields.optional("beta", beta);
    fields.optional("axis", axis);
  }

  Equation equation(std::span<const Shape> shapes) const override {
    const Shape& a = shapes[0];
    const Shape& b = shapes[1];
    const int rows = a.index_of(axis);
    require(rows < a.rank() - 1, "the rows cannot be on the last axis");
    require(a.rank() == b.rank() && with_axis_replaced(a.slice(0, a.rank() - 1), rows, {}) ==
                                        with_axis_replaced(b.slice(0, b.rank() - 1), rows, {}),
            "the inputs must be equal in all axes but the matrices'");
    require_same_depth(a[transpose_a ? rows : -1], b[transpose_b ? -1 : rows]);
    const auto matrices = [&](char row, char column, bool transposed) {
      std::string labels = letters(0, a.rank());
      labels[rows] = transposed ? column : row;
      labels.back() = transposed ? row : column;
      return labels;
    };
    return {{matrices('X', 'Y', transpose_a), matrices('Y', 'Z', transpose_b)},
            matrices('X', 'Z', false)};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs outputs = Contraction::infer(inputs);
    if (inputs.size() == 3) inputs.expect(2, outputs[0]);
    return outputs;
  }

  void compute(const KernelArgs& args) const override {
    Contraction::compute(args);
    const bool adds = args.inputs.size() == 3 && beta != 0;
    if (alpha == 1 && !adds) return;
    dispatch_real(args.outputs[0].spec.dtype, [&]<class T>() {
      T* const y = args.outputs[0].as<T>();
      for_ranges(args.outputs[0].size(), 1, args.num_threads, [&](Index first, Index last) {
        for (Index i = first; i < last; ++i) {
          y[i] = alpha * y[i] + (adds ? beta * args.inputs[2].as<T>()[i] : 0);
        }
      });
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    Tensors grads = Contraction::gradient({args.inputs,
                                           args.outputs,
                                           {alpha == 1 ? dy : dy * alpha},
                                           args.needed,
                                           args.training,
                                           args.random_key});
    if (grads.size() == 3) grads[2] = dy * beta;
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    Tensor y = Contraction::lower(args)[0];
    if (alpha != 1) y = y * alpha;
    if (args.inputs.size() == 2 || beta == 0) return {y};
    return {y + (beta == 1 ? args.inputs[2] : args.inputs[2] * beta)};
  }
};

void register_numpy_products() {
  constexpr OpKind general = OpKind::general;
  register_operator<NumpyDot>({"_np_dot", {"a", "b"}, general, {"_npi_dot"}});
  register_operator<TensorDot>({"_npi_tensordot", {"a", "b"}});
  register_operator<CountedTensorDot>({"_npi_tensordot_int_axes", {"a", "b"}});
  register_operator<Matmul>({"_npi_matmul", {"a", "b"}});
  register_operator<Einsum>({"_npi_einsum"});
  register_operator<Gemm>({"_linalg_gemm", {"A", "B", "C"}, general, {"linalg_gemm"}});
  register_operator<Gemm>({"_linalg_gemm2", {"A", "B"}, general, {"linalg_gemm2"}});
}

const Family numpy_products_family(register_numpy_products);

}  // namespace
}  // namespace parton::ops
