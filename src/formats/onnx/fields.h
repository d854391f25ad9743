// The numbers of the fields in ONNX's messages.
#pragma once

#include <cstdint>

namespace parton::onnx::field {

using Number = std::uint32_t;

struct Model {
  enum : Number {
    ir_version = 1,
    producer_name = 2,
    producer_version = 3,
    graph = 7,
    opset_import = 8,
    metadata = 14,
    functions = 25,
  };
};
struct OperatorSet {
  enum : Number { domain = 1, version = 2 };
};
struct Entry {
  enum : Number { key = 1, value = 2 };
};
struct Graph {
  enum : Number {
    node = 1,
    name = 2,
    initializer = 5,
    input = 11,
    output = 12,
    value_info = 13,
    sparse_initializer = 15,
  };
};
struct Function {
  enum : Number {
    name = 1,
    input = 4,
    output = 5,
    node = 7,
    opset_import = 9,
    domain = 10,
    attribute_default = 11,
    overload = 13,
  };
};
struct Node {
  enum : Number {
    input = 1,
    output = 2,
    name = 3,
    op_type = 4,
    attribute = 5,
    domain = 7,
    overload = 8,
    metadata = 9,
  };
};
struct Attribute {
  enum : Number {
    name = 1,
    real = 2,
    integer = 3,
    text = 4,
    tensor = 5,
    graph = 6,
    reals = 7,
    integers = 8,
    texts = 9,
    type = 20,
    reference = 21,
    sparse_tensor = 22,
  };
};
/// Not fields, but the values of Attribute::type.
enum class AttributeType {
  undefined = 0,
  real = 1,
  integer = 2,
  text = 3,
  tensor = 4,
  graph = 5,
  reals = 6,
  integers = 7,
  texts = 8,
  sparse_tensor = 11,
};
struct Tensor {
  enum : Number {
    dims = 1,
    data_type = 2,
    segment = 3,
    float_data = 4,
    int32_data = 5,
    int64_data = 7,
    name = 8,
    raw_data = 9,
    double_data = 10,
    uint64_data = 11,
    external_data = 13,
    data_location = 14,
  };
};
struct SparseTensor {
  enum : Number { values = 1, indices = 2, dims = 3 };
};
struct ValueInfo {
  enum : Number { name = 1, type = 2 };
};
struct Type {
  enum : Number { tensor = 1, sequence = 4, map = 5, denotation = 6, optional = 9 };
};
struct OptionalType {
  enum : Number { element = 1 };
};
struct TensorType {
  enum : Number { element_type = 1, shape = 2 };
};
struct TensorShape {
  enum : Number { dimension = 1 };
};
struct Dimension {
  enum : Number { value = 1, name = 2 };
};

}  // namespace parton::onnx::field
