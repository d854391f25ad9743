#include "samples.h"

#include <algorithm>
#include <utility>

#include <parton/calibration.h>
#include <parton/error.h>
#include <parton/io.h>
#include <parton/ops.h>

#include "evaluation.h"

namespace parton::quantize {
namespace {

struct DataInput {
  std::string name;
  TensorSpec spec;
};

std::vector<DataInput> describe_data(const Symbol& graph) {
  std::vector<DataInput> inputs;
  for (const Node& node : data_inputs(graph)) {
    inputs.push_back(
        {node.name(), node.has_specs() ? node.output_specs()[0] : node.declared_spec()});
  }
  return inputs;
}

std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t most_shown = 8;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), most_shown); ++i) {
    text += (i > 0 ? ", '" : "'") + names[i] + "'";
  }
  return names.empty() ? "nothing" : text + (names.size() > most_shown ? ", ..." : "");
}

// NumPy calls the arrays that were saved without names "arr_0", "arr_1", ...
Tensors read_arrays(const std::string& file, const std::vector<DataInput>& inputs) {
  std::vector<std::string> names;
  std::vector<std::string> stand_ins;
  for (const DataInput& input : inputs) {
    stand_ins.push_back("arr_" + std::to_string(names.size()));
    names.push_back(input.name);
  }
  std::vector<std::string> present;
  const NamedTensors arrays = load_tensors(file, [&](const std::string& name) {
    present.push_back(name);
    return name.empty() ||
           std::ranges::count(names, name) + std::ranges::count(stand_ins, name) > 0;
  });
  const bool is_by_position =
      present.size() == names.size() &&
      (std::ranges::is_permutation(present, stand_ins) || present == std::vector<std::string>{""});
  if (is_by_position) names = present.size() == 1 ? present : stand_ins;
  Tensors found;
  for (const std::string& name : names) {
    const auto array = std::ranges::find(arrays, name, &NamedTensor::name);
    if (array == arrays.end() || !array->value.defined()) {
      throw Error(file + " has no array for the input '" + name + "'; it holds " + listed(present) +
                  ", and the model takes " + listed(names));
    }
    found.push_back(array->value);
  }
  return found;
}

// NumPy's usual types are float64 and int64. Floats may round, but a whole number must survive.
Tensor converted(const Tensor& array, const DataInput& input) {
  const DType dtype = input.spec.dtype;
  Tensor result = cast(array, dtype);
  if (!is_finite(array) || !is_finite(result)) {
    throw Error("the samples of '" + input.name + "' hold NaN or an infinity");
  }
  if (!is_floating(dtype) && result.to_vector<double>() != array.to_vector<double>()) {
    throw Error("the samples of '" + input.name + "' are " + to_string(array.dtype()) +
                ", but the model takes " + to_string(dtype) + ", which cannot hold their values");
  }
  return result;
}

// Takes arrays with any number of samples, and hands on batches of the graph's size.
class Batcher {
 public:
  Batcher(std::vector<DataInput> inputs, FunctionRef<void(const Tensors&)> take)
      : inputs_(std::move(inputs)), take_(take) {}

  void add(Tensors arrays) {
    const bool is_stack = check_shapes(arrays);
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i] = converted(arrays[i], inputs_[i]);
    count_ += rows_of(arrays);
    if (is_stack) {
      for (Index row = 0; row < rows_of(arrays); ++row) {
        Tensors batch = rows(arrays, row, row + 1);
        for (Tensor& x : batch) x = without_first_axis(x);
        take_(batch);
      }
      return;
    }
    const auto item_shape = [](const Tensor& x) { return x.shape().slice(1); };
    if (std::ranges::equal(rest_, arrays, {}, item_shape, item_shape)) {
      for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i] = concat({rest_[i], arrays[i]}, 0);
      rest_.clear();
    }
    flush();
    const Index size = batch_size(inputs_[0]);
    Index first = 0;
    for (; first + size <= rows_of(arrays); first += size) take_(rows(arrays, first, first + size));
    if (first < rows_of(arrays)) rest_ = rows(arrays, first, rows_of(arrays));
  }

  void flush() {
    if (rest_.empty()) return;
    std::vector<Index> places(batch_size(inputs_[0]));
    for (Index i = 0; i < std::ssize(places); ++i) places[i] = i % rows_of(rest_);
    for (Tensor& x : rest_) x = take(x, Tensor::from(places, {std::ssize(places)}));
    take_(std::exchange(rest_, {}));
  }

  Index count() const { return count_; }

 private:
  static Index rows_of(const Tensors& arrays) { return arrays[0].shape()[0]; }

  static Tensors rows(Tensors arrays, Index first, Index last) {
    for (Tensor& x : arrays) x = slice(x, {{first, last}});
    return arrays;
  }

  static Tensor without_first_axis(const Tensor& x) {
    return Tensor::create({x.shape().slice(1), x.dtype()}, [&](void* elements) {
      convert_elements(x.data(), x.dtype(), elements, x.dtype(), x.shape().num_elements());
    });
  }

  static Index batch_size(const DataInput& input) {
    return input.spec.shape.rank() > 0 ? std::max<Index>(input.spec.shape[0], 1) : 1;
  }

  // Returns whether each sample is a whole input, and not one row of it.
  bool check_shapes(const Tensors& arrays) const {
    const auto is_whole = [](const Tensor& array, const DataInput& input) {
      return array.shape().rank() > 0 && array.shape().slice(1) == input.spec.shape;
    };
    const bool is_stack = std::ranges::equal(arrays, inputs_, is_whole);
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const auto& [name, spec] = inputs_[i];
      const Shape shape = arrays[i].shape();
      const std::string has = "the samples of '" + name + "' have the shape " + to_string(shape);
      if (shape.rank() == 0 ||
          (!is_stack && spec.shape.rank() >= 0 && shape.rank() != spec.shape.rank())) {
        throw Error(has + ", but the input is " + to_string(spec.shape) +
                    "; only the first axis counts samples");
      }
      if (shape[0] != rows_of(arrays)) {
        throw Error(has + ", but '" + inputs_[0].name + "' has " + std::to_string(rows_of(arrays)) +
                    " samples");
      }
      if (!is_stack && batch_size(inputs_[i]) != batch_size(inputs_[0])) {
        throw Error("the inputs '" + inputs_[0].name + "' and '" + name +
                    "' differ in their first axis; stack whole inputs along a new one");
      }
    }
    return is_stack;
  }

  std::vector<DataInput> inputs_;
  FunctionRef<void(const Tensors&)> take_;
  Tensors rest_;  // Fewer samples than a batch has.
  Index count_ = 0;
};

}  // namespace

Index for_each_batch(const std::string& source, const Symbol& graph,
                     FunctionRef<void(const Tensors& batch)> take) {
  const std::vector<DataInput> inputs = describe_data(graph);
  Batcher batcher(inputs, take);
  if (const auto loader = Calibration::loader_of(source)) {
    for (const Tensors& batch : *loader) {
      if (batch.size() < inputs.size()) {
        throw Error("the loader's batches have no tensor for the input '" +
                    inputs[batch.size()].name + "'");
      }
      batcher.add({batch.begin(), batch.begin() + std::ssize(inputs)});
    }
  } else {
    batcher.add(read_arrays(source, inputs));
  }
  batcher.flush();
  if (batcher.count() == 0) throw Error("there are no samples");
  return batcher.count();
}

}  // namespace parton::quantize
