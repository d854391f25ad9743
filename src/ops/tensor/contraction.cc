#include "ops/tensor/contraction.h"

#include "ops/blas.h"
#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/strided.h"

namespace parton::ops {
namespace {

bool has(std::string_view labels, char label) { return labels.find(label) < labels.size(); }

// The extent of each letter.
class Extents {
 public:
  Extents(const Equation& equation, std::span<const Shape> shapes) {
    extents_.fill(1);
    for (std::size_t i = 0; i < equation.inputs.size(); ++i) {
      for (int axis = 0; axis < shapes[i].rank(); ++axis) {
        const Index given = shapes[i][axis];
        Index& extent = extents_[static_cast<unsigned char>(equation.inputs[i][axis])];
        require(extent == given || extent == 1 || given == 1,
                "extents {} and {} meet, but must be equal", extent, given);
        if (given != 1) extent = given;
      }
    }
  }

  Index operator[](char label) const { return extents_[static_cast<unsigned char>(label)]; }

  Shape shape(std::string_view labels) const {
    Shape result;
    for (const char label : labels) result.push_back((*this)[label]);
    return result;
  }

  // The labels of the axes that are not broadcast or trivial. They describe the same elements.
  static std::string essential(std::string_view labels, const Shape& shape) {
    std::string result;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 1) result += labels[axis];
    }
    return result;
  }

 private:
  std::array<Index, 128> extents_;
};

// The part that each label plays in a product of two operands that keeps the `wanted` ones.
struct ProductLabels {
  ProductLabels(const std::string& a, const std::string& b, const std::string& wanted) {
    std::string seen;
    for (const char label : a + b) {
      if (has(seen, label)) continue;
      seen += label;
      (!has(wanted, label) ? depth
       : !has(b, label)    ? rows
       : !has(a, label)    ? columns
                           : batch) += label;
    }
  }

  std::string batch;
  std::string rows;
  std::string columns;
  std::string depth;
};

// Dense elements with essential labels, which may repeat.
struct Operand {
  void* data;
  std::string labels;
  std::vector<double> storage{};  // For those that are made here.
};

class Evaluation {
 public:
  Evaluation(const Extents& extents, DType dtype, int threads)
      : extents_(extents), dtype_(dtype), threads_(threads) {}

  // The product of two operands, summed over all but the `wanted` labels. It is written straight
  // to `target`, if there is one and the labels come out in that order.
  Operand multiply(const Operand& a, const Operand& b, const std::string& wanted,
                   void* target) const {
    const auto [batch, rows, columns, depth] = ProductLabels(a.labels, b.labels, wanted);
    const Index count = size(batch);
    const ProductSize n{size(rows), size(columns), size(depth)};
    const bool transpose_a = a.labels == batch + depth + rows;
    const bool transpose_b = b.labels == batch + columns + depth;
    const Operand left = arranged(a, transpose_a ? a.labels : batch + rows + depth);
    const Operand right = arranged(b, transpose_b ? b.labels : batch + depth + columns);
    const std::string labels = batch + rows + columns;
    Operand y = target != nullptr && labels == wanted ? Operand{target, labels} : allocate(labels);
    dispatch_real(dtype_, [&]<class T>() {
      multiply_batch(count, n, static_cast<const T*>(left.data), transpose_a,
                     static_cast<const T*>(right.data), transpose_b, static_cast<T*>(y.data),
                     threads_);
    });
    return y;
  }

  void copy(const Operand& from, const Operand& to) const {
    const Shape dense = row_major_strides(extents_.shape(from.labels));
    Shape strides = Shape::filled(static_cast<int>(to.labels.size()), 0);
    for (int axis = 0; axis < dense.rank(); ++axis) {
      strides[static_cast<int>(to.labels.find(from.labels[axis]))] += dense[axis];
    }
    const TensorSpec spec{extents_.shape(to.labels), dtype_};
    copy_region(spec.shape, {{from.data, spec}, strides}, {{to.data, spec}}, threads_);
  }

 private:
  Index size(const std::string& labels) const { return extents_.shape(labels).num_elements(); }

  Operand allocate(const std::string& labels) const {
    const std::size_t bytes = TensorSpec{extents_.shape(labels), dtype_}.num_bytes();
    Operand made{nullptr, labels, std::vector<double>(bytes / sizeof(double) + 1)};
    made.data = made.storage.data();
    return made;
  }

  Operand arranged(const Operand& x, const std::string& labels) const {
    if (x.labels == labels) return {x.data, labels};
    Operand result = allocate(labels);
    copy(x, result);
    return result;
  }

  const Extents& extents_;
  DType dtype_;
  int threads_;
};

// An operand of a lowering, with an essential label for each axis.
struct Labelled {
  Tensor tensor;
  std::string labels;

  Labelled without_repeats() const {
    for (std::size_t second = 0; second < labels.size(); ++second) {
      const char label = labels[second];
      const std::size_t first = labels.find(label);
      if (first == second) continue;
      const Labelled diagonal{call("_np_diagonal", {tensor}, {{"axis1", first}, {"axis2", second}}),
                              std::string(labels).erase(second, 1).erase(first, 1) + label};
      return diagonal.without_repeats();
    }
    return *this;
  }

  Labelled summed_but_for(const std::string& needed, const Extents& extents) const {
    Shape summed;
    std::string kept;
    for (int axis = 0; axis < std::ssize(labels); ++axis) {
      has(needed, labels[axis]) ? kept.push_back(labels[axis]) : summed.push_back(axis);
    }
    return {core::reshape(core::reduce("sum", tensor, summed), extents.shape(kept)), kept};
  }

  // It is broadcast along the labels that it lacks.
  Tensor arranged(const std::string& order, const Shape& shape, const Extents& extents) const {
    Shape axes;
    Shape own;
    for (const char label : order) {
      if (has(labels, label)) axes.push_back(static_cast<Index>(labels.find(label)));
      own.push_back(has(labels, label) ? extents[label] : 1);
    }
    const Tensor ordered = core::reshape(core::transpose(tensor, axes), own);
    return core::reshape(core::broadcast(ordered, extents.shape(order)), shape);
  }
};

Labelled lowered_product(const Labelled& left, const Labelled& right, const std::string& wanted,
                         const Extents& extents) {
  const Labelled a = left.without_repeats();
  const Labelled b = right.without_repeats();
  const ProductLabels parts(a.labels, b.labels, wanted);
  const auto matrices = [&](const Labelled& x, const std::string& rows,
                            const std::string& columns) {
    return x.arranged(parts.batch + rows + columns,
                      joined(extents.shape(parts.batch), {extents.shape(rows).num_elements(),
                                                          extents.shape(columns).num_elements()}),
                      extents);
  };
  const Tensor y =
      core::apply(parts.depth.empty() ? "multiply" : "matmul",
                  {matrices(a, parts.rows, parts.depth), matrices(b, parts.depth, parts.columns)});
  const std::string labels = parts.batch + parts.rows + parts.columns;
  return {core::reshape(y, extents.shape(labels)), labels};
}

template <class Items, class ShapeOf>
std::vector<Shape> shapes_of(const Items& items, ShapeOf shape_of) {
  std::vector<Shape> shapes;
  shapes.reserve(items.size());
  for (const auto& item : items) shapes.push_back(std::invoke(shape_of, item));
  return shapes;
}

}  // namespace

TensorSpecs Contraction::infer(ShapeInputs& inputs) const {
  std::vector<Shape> shapes;
  for (int i = 0; i < inputs.size(); ++i) {
    inputs.expect(i, {inputs[i].shape, require_real(inputs[0]).dtype});
    shapes.push_back(inputs[i].shape);
  }
  const Equation labels = equation(shapes);
  return {{Extents(labels, shapes).shape(labels.output), inputs[0].dtype}};
}

double Contraction::flops(SpecSpan inputs, SpecSpan /*outputs*/) const {
  const std::vector<Shape> shapes = shapes_of(inputs, &TensorSpec::shape);
  const Extents extents(equation(shapes), shapes);
  double count = 2;
  for (const char label : axis_letters) count *= static_cast<double>(extents[label]);
  return count;
}

// From left to right. A lone operand is multiplied by 1.
void Contraction::compute(const KernelArgs& args) const {
  const std::vector<Shape> shapes = shapes_of(args.inputs, &TensorView::shape);
  const Equation labels = equation(shapes);
  const Extents extents(labels, shapes);
  const TensorView& y = args.outputs[0];
  std::vector<Operand> operands;
  for (std::size_t i = 0; i < labels.inputs.size(); ++i) {
    operands.push_back({args.inputs[i].data, Extents::essential(labels.inputs[i], shapes[i])});
  }
  Element one(1, y.spec.dtype);
  if (operands.size() == 1) operands.push_back({one.view().data, ""});

  const Evaluation evaluation(extents, y.spec.dtype, args.num_threads);
  const Operand result{y.data, Extents::essential(labels.output, y.shape())};
  Operand product = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::string wanted = result.labels;
    for (std::size_t later = i + 1; later < operands.size(); ++later) {
      wanted += operands[later].labels;
    }
    product = evaluation.multiply(product, operands[i], wanted,
                                  i + 1 == operands.size() ? y.data : nullptr);
  }
  if (product.data != y.data) evaluation.copy(product, result);
}

// Each gradient is the same equation, solved for that input.
Tensors Contraction::gradient(const GradientArgs& args) const {
  const std::vector<Shape> shapes = shapes_of(args.inputs, &Tensor::shape);
  const Equation labels = equation(shapes);
  const Extents extents(labels, shapes);
  const Tensor& dy = args.output_grads[0];
  Tensors grads(args.inputs.size());
  for (std::size_t input = 0; input < labels.inputs.size(); ++input) {
    if (!args.needed[input]) continue;
    std::string subscripts = Extents::essential(labels.output, dy.shape());
    Tensors operands{as_shape(dy, extents.shape(subscripts))};
    const auto add = [&](const std::string& term, const Tensor& operand) {
      subscripts += "," + term;
      operands.push_back(operand);
    };
    for (std::size_t other = 0; other < labels.inputs.size(); ++other) {
      const std::string term = Extents::essential(labels.inputs[other], shapes[other]);
      if (other != input) add(term, as_shape(args.inputs[other], extents.shape(term)));
    }
    // An output cannot repeat a label, or have one of its own: eye() and ones() supply those.
    const std::string own = Extents::essential(labels.inputs[input], shapes[input]);
    std::string result;
    for (const char label : own) {
      if (has(result, label)) {
        const std::size_t spare = axis_letters.find_first_not_of(subscripts + own);
        result += axis_letters.at(spare);
        add({label, result.back()}, eye(extents[label], dy.dtype()));
      } else {
        result += label;
        if (!has(subscripts, label)) add({label}, ones({extents[label]}, dy.dtype()));
      }
    }
    subscripts.append("->").append(result);
    grads[input] = as_shape(einsum(subscripts, operands), shapes[input]);
  }
  return grads;
}

Tensors Contraction::lower(const LoweringArgs& args) const {
  const std::vector<Shape> shapes = shapes_of(args.inputs, &Tensor::shape);
  const Equation labels = equation(shapes);
  const Extents extents(labels, shapes);
  std::vector<Labelled> operands;
  for (std::size_t i = 0; i < labels.inputs.size(); ++i) {
    const std::string own = Extents::essential(labels.inputs[i], shapes[i]);
    operands.push_back({core::reshape(args.inputs[i], extents.shape(own)), own});
  }
  const Shape& shape = args.outputs[0].shape;
  const std::string result = Extents::essential(labels.output, shape);
  Labelled product = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::string wanted = result;
    for (std::size_t later = i + 1; later < operands.size(); ++later) {
      wanted += operands[later].labels;
    }
    product = lowered_product(product, operands[i], wanted, extents);
  }
  return {
      product.without_repeats().summed_but_for(result, extents).arranged(result, shape, extents)};
}

}  // namespace parton::ops
