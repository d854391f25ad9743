#include "formats/onnx/messages.h"

#include <algorithm>

#include "formats/onnx/wire.h"

namespace parton::onnx {
namespace {

constexpr std::int64_t max_model_entries = 4'000'000;
constexpr std::size_t max_node_attributes = 1024;

std::string_view own_domain_as_empty(std::string_view domain) {
  return domain == "ai.onnx" ? std::string_view() : domain;
}

// The last text or message under this number.
std::string_view bytes_of_field(std::string_view message, field::Number number) {
  std::string_view found;
  for (MessageReader in(message); in.next();) {
    in.field() == number ? void(found = in.bytes()) : in.skip();
  }
  return found;
}

StoredTensor stored_tensor(std::string_view message, bool is_sparse) {
  const std::string_view values =
      is_sparse ? bytes_of_field(message, field::SparseTensor::values) : message;
  return {bytes_of_field(values, field::Tensor::name), message, is_sparse};
}

void parse_operator_set(std::string_view message, OperatorSets& sets) {
  std::int64_t& version =
      sets[own_domain_as_empty(bytes_of_field(message, field::OperatorSet::domain))];
  for (MessageReader in(message); in.next();) {
    const bool is_version = in.field() == field::OperatorSet::version;
    is_version ? void(version = in.number<std::int64_t>()) : in.skip();
  }
}

void parse_dimension(std::string_view message, Port& port) {
  std::int64_t extent = -1;
  for (MessageReader in(message); in.next();) {
    in.field() == field::Dimension::value ? void(extent = in.number<std::int64_t>()) : in.skip();
  }
  port.shape.push_back(std::max<std::int64_t>(extent, -1));
  port.axis_names.push_back(bytes_of_field(message, field::Dimension::name));
}

void parse_tensor_type(std::string_view message, Port& port) {
  for (MessageReader in(message); in.next();) {
    if (in.field() == field::TensorType::element_type) {
      port.element_type = in.number<std::int64_t>();
    } else if (in.field() == field::TensorType::shape) {
      port.shape = {};
      port.axis_names.clear();
      for (MessageReader axes(in.bytes()); axes.next();) {
        const bool is_axis = axes.field() == field::TensorShape::dimension;
        is_axis ? parse_dimension(axes.bytes(), port) : axes.skip();
      }
    } else {
      in.skip();
    }
  }
}

// An optional tensor is taken as one that is there.
void parse_type(std::string_view message, Port& port, bool may_be_optional) {
  for (MessageReader in(message); in.next();) {
    const field::Number number = in.field();
    const std::string_view inner = in.bytes();
    if (number == field::Type::tensor) {
      parse_tensor_type(inner, port);
    } else if (number == field::Type::optional && may_be_optional) {
      parse_type(bytes_of_field(inner, field::OptionalType::element), port, false);
    } else if (number != field::Type::denotation) {
      port.container = number == field::Type::sequence ? "sequence"
                       : number == field::Type::map    ? "map"
                                                       : "special type";
    }
  }
}

Port parse_port(std::string_view message) {
  Port port;
  port.name = bytes_of_field(message, field::ValueInfo::name);
  parse_type(bytes_of_field(message, field::ValueInfo::type), port, true);
  return port;
}

class ModelParser {
 public:
  ModelMessage parse(std::string_view bytes) {
    ModelMessage model;
    bool has_graph = false;
    for (MessageReader in(bytes); next(in);) {
      if (in.field() == field::Model::graph) {
        parse_graph(in.bytes(), 0, model.graph);
        has_graph = true;
      } else if (in.field() == field::Model::opset_import) {
        parse_operator_set(in.bytes(), model.operator_sets);
      } else if (in.field() == field::Model::functions) {
        parse_function(in.bytes(), model);
      } else {
        in.skip();
      }
    }
    require(has_graph, "it is no ONNX model: it has no graph");
    require(!model.operator_sets.empty(), "it names no operator set, so it may be cut short");
    return model;
  }

 private:
  // Each entry takes more memory than bytes.
  void count_entry() {
    require(++entries_ <= max_model_entries, "it has more than the limit of {} entries",
            +max_model_entries);
  }
  bool next(MessageReader& in) {
    count_entry();
    return in.next();
  }

  void parse_graph(std::string_view message, int depth, GraphMessage& graph) {
    require(depth <= max_nesting, "graphs are nested more than {} deep", +max_nesting);
    for (MessageReader in(message); next(in);) {
      switch (const field::Number number = in.field()) {
        case field::Graph::node: graph.nodes.push_back(parse_node(in.bytes(), depth)); break;
        case field::Graph::initializer:
        case field::Graph::sparse_initializer:
          graph.initializers.push_back(
              stored_tensor(in.bytes(), number == field::Graph::sparse_initializer));
          break;
        case field::Graph::input: graph.inputs.push_back(parse_port(in.bytes())); break;
        case field::Graph::output: graph.outputs.push_back(parse_port(in.bytes())); break;
        default: in.skip();
      }
    }
  }

  void parse_function(std::string_view message, ModelMessage& model) {
    FunctionMessage& function =
        model.functions[{own_domain_as_empty(bytes_of_field(message, field::Function::domain)),
                         bytes_of_field(message, field::Function::name),
                         bytes_of_field(message, field::Function::overload)}];
    require(function.body.outputs.empty(), "the function '{}' is defined twice",
            bytes_of_field(message, field::Function::name));
    for (MessageReader in(message); next(in);) {
      switch (in.field()) {
        case field::Function::input: function.body.inputs.emplace_back().name = in.bytes(); break;
        case field::Function::output: function.body.outputs.emplace_back().name = in.bytes(); break;
        case field::Function::node: function.body.nodes.push_back(parse_node(in.bytes(), 0)); break;
        case field::Function::opset_import:
          parse_operator_set(in.bytes(), function.operator_sets);
          break;
        case field::Function::attribute_default:
          function.defaults.push_back(parse_attribute(in.bytes(), 0));
          break;
        default: in.skip();
      }
    }
  }

  NodeMessage parse_node(std::string_view message, int depth) {
    require(++nodes_ <= max_model_nodes, "it has more than the limit of {} nodes",
            +max_model_nodes);
    NodeMessage node;
    for (MessageReader in(message); next(in);) {
      switch (in.field()) {
        case field::Node::input: node.inputs.push_back(in.bytes()); break;
        case field::Node::output: node.outputs.push_back(in.bytes()); break;
        case field::Node::name: node.name = in.bytes(); break;
        case field::Node::op_type: node.op_type = in.bytes(); break;
        case field::Node::domain: node.domain = own_domain_as_empty(in.bytes()); break;
        case field::Node::overload: node.overload = in.bytes(); break;
        case field::Node::attribute:
          require(node.attributes.size() < max_node_attributes,
                  "a node has more than the limit of {} attributes", +max_node_attributes);
          node.attributes.push_back(parse_attribute(in.bytes(), depth));
          break;
        default: in.skip();
      }
    }
    return node;
  }

  // Files of the first versions do not state the type, which then follows from the value's field.
  AttributeMessage parse_attribute(std::string_view message, int depth) {
    using Field = field::Attribute;
    using Type = field::AttributeType;
    AttributeMessage attribute;
    Type stated = Type::undefined;
    std::map<Type, std::string> texts;
    const auto set = [&](Type type, const auto& value) {
      texts[attribute.type = type] = fmt::format("{}", value);
    };
    const auto append = [&](Type type, const auto& value) {
      count_entry();
      std::string& list = texts[attribute.type = type];
      list += fmt::format("{}{}", list.empty() ? "" : ", ", value);
    };
    for (MessageReader in(message); next(in);) {
      switch (const field::Number number = in.field()) {
        case Field::name: attribute.name = in.bytes(); break;
        case Field::reference: attribute.reference = in.bytes(); break;
        case Field::type: stated = static_cast<Type>(in.number<std::int64_t>()); break;
        case Field::real: set(Type::real, double{in.number<float>()}); break;
        case Field::integer: set(Type::integer, in.number<std::int64_t>()); break;
        case Field::text: set(Type::text, in.bytes()); break;
        case Field::reals:
          in.numbers<float>([&](double value) { append(Type::reals, value); });
          break;
        case Field::integers:
          in.numbers<std::int64_t>([&](std::int64_t value) { append(Type::integers, value); });
          break;
        case Field::texts: append(Type::texts, in.bytes()); break;
        case Field::tensor:
        case Field::sparse_tensor:
          attribute.type = Type::tensor;
          attribute.tensor = stored_tensor(in.bytes(), number == Field::sparse_tensor);
          break;
        case Field::graph:
          attribute.type = Type::graph;
          attribute.graph = std::make_shared<GraphMessage>();
          parse_graph(in.bytes(), depth + 1, *attribute.graph);
          break;
        default: in.skip();
      }
    }
    if (stated != Type::undefined && stated != Type::sparse_tensor) attribute.type = stated;
    const Type type = attribute.type;
    attribute.text = texts[type];
    if (type == Type::reals || type == Type::integers || type == Type::texts) {
      attribute.text = "(" + attribute.text + ")";
    } else if (attribute.text.empty() && (type == Type::real || type == Type::integer)) {
      attribute.text = "0";  // Some writers leave out a field that has its default.
    }
    return attribute;
  }

  std::int64_t entries_ = 0;
  std::int64_t nodes_ = 0;
};

}  // namespace

ModelMessage parse_model(std::string_view bytes) try {
  return ModelParser().parse(bytes);
} catch (const protozero::end_of_buffer_exception&) {
  fail("it is cut short, or no ONNX model");
} catch (const protozero::exception& error) {
  fail("it is damaged, or no ONNX model ({})", error.what());
}

}  // namespace parton::onnx
