// A message starts with its length. So the bytes around the weights are made first, and the weights
// are then streamed between them.
#include "formats/onnx/export/saving.h"

#include <algorithm>
#include <limits>
#include <set>

#include <protozero/pbf_writer.hpp>

#include <parton/version.h>

#include "base/error.h"
#include "formats/onnx/fields.h"
#include "formats/writing.h"

namespace parton::onnx::exporting {
namespace {

using protozero::pbf_writer;

// Protocol Buffers read no message of 2 GB, and ONNX's checker none above 2,000,000,000 bytes.
constexpr std::size_t largest_model_file = 2'000'000'000;
// Shape inference reads no external data, so small tensors stay in the model.
constexpr std::size_t smallest_external_tensor = 1024;
constexpr std::size_t page_bytes = 4096;
constexpr std::size_t mapping_bytes_on_windows = 65536;
constexpr std::size_t smallest_tensor_worth_mapping = std::size_t{1} << 20;
constexpr int ir_version_of_operator_set = 8;
constexpr int ir_version_with_node_metadata = 10;

std::string message_of(FunctionRef<void(pbf_writer&)> fill) {
  std::string bytes;
  pbf_writer writer(bytes);
  fill(writer);
  return bytes;
}

// What stands before a field of `length` bytes.
std::string field_start(field::Number number, std::size_t length) {
  std::string bytes;
  const auto type = static_cast<std::uint32_t>(protozero::pbf_wire_type::length_delimited);
  protozero::add_varint_to_buffer(&bytes, (number << 3U) | type);
  protozero::add_varint_to_buffer(&bytes, length);
  return bytes;
}

void add_pair(pbf_writer& parent, field::Number number, const std::string& key,
              const std::string& value) {
  pbf_writer entry(parent, number);
  entry.add_string(field::Entry::key, key);
  entry.add_string(field::Entry::value, value);
}

class UniqueNames {
 public:
  std::string take(const std::string& wanted) {
    std::string name = wanted;
    while (name.empty() || !taken_.insert(name).second) {
      name = fmt::format("{}_{}", wanted, ++repeats_[wanted]);
    }
    return name;
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

TensorSpec stored_spec(const Draft::Entry& entry) {
  TensorSpec spec = entry.elements.spec();
  for (const Rearrangement& move : entry.rearrangements) {
    const auto op = Operator::create(move.op, move.attrs);
    ShapeInputs inputs(op->schema(), {&spec, 1});
    spec = op->infer(inputs)[0];
  }
  return spec;
}

void put_stored_elements(ByteSink out, const Draft::Entry& entry) {
  Tensor elements = entry.elements;
  for (const Rearrangement& move : entry.rearrangements) {
    elements = invoke(move.op, {elements}, move.attrs)[0];
  }
  put_elements(out, elements);
}

class ModelEncoder {
 public:
  explicit ModelEncoder(const Draft& draft) : draft_(draft), names_(draft.entries().size()) {
    const Draft::Body& graph = draft.bodies()[0];
    for (const int id : graph.inputs)
      name_of(id);  // The first to ask get the names that they want.
    for (const int id : graph.outputs) name_of(id);
    for (const bool literals : {false, true}) {
      for (int id = 0; id < std::ssize(names_); ++id) {
        const Draft::Entry& entry = draft.entries()[id];
        if (!entry.elements.defined() || entry.is_literal != literals) continue;
        if (draft.readers()[id] > 0)
          initializers_.push_back({&entry, name_of(id), stored_spec(entry)});
      }
    }
    graph_ = encode_graph(0);
  }

  // Returns the size of the model's file. An empty `location` keeps all weights in it.
  std::size_t lay_out(const std::string& location) {
    std::size_t graph_bytes = graph_.size();
    std::size_t data_bytes = 0;
    for (Initializer& tensor : initializers_) {
      const std::size_t bytes = tensor.spec.num_bytes();
      if (!location.empty() && bytes >= smallest_external_tensor) {
        const std::size_t unit =
            bytes >= smallest_tensor_worth_mapping ? mapping_bytes_on_windows : page_bytes;
        const std::size_t offset = (data_bytes + unit - 1) / unit * unit;
        tensor.offset = offset;
        data_bytes = offset + bytes;
      }
      tensor.start = start_of(tensor, location);
      graph_bytes += tensor.start.size() + (tensor.offset ? 0 : bytes);
    }
    start_ = encode_model_fields() + field_start(field::Model::graph, graph_bytes);
    return start_.size() + graph_bytes;
  }

  void put_model(ByteSink out) const {
    out(start_);
    out(graph_);
    for (const Initializer& tensor : initializers_) {
      out(tensor.start);
      if (!tensor.offset) put_stored_elements(out, *tensor.entry);
    }
  }

  void put_external_data(ByteSink out) const {
    std::size_t written = 0;
    for (const Initializer& tensor : initializers_) {
      if (!tensor.offset) continue;
      out(std::string(*tensor.offset - written, '\0'));
      put_stored_elements(out, *tensor.entry);
      written = *tensor.offset + tensor.spec.num_bytes();
    }
  }

 private:
  struct Initializer {
    const Draft::Entry* entry;
    std::string name;
    TensorSpec spec;
    std::optional<std::size_t> offset{};  // In the external file.
    std::string start{};                  // All of its field but the elements.
  };

  std::string name_of(int id) {
    if (id < 0) return "";
    if (names_[id].empty()) names_[id] = value_names_.take(draft_.entries()[id].name);
    return names_[id];
  }

  static std::string start_of(const Initializer& tensor, const std::string& location) {
    using Tensor = field::Tensor;
    const std::size_t bytes = tensor.spec.num_bytes();
    std::string fields = message_of([&](pbf_writer& out) {
      for (const Index extent : tensor.spec.shape) out.add_int64(Tensor::dims, extent);
      out.add_int32(Tensor::data_type, code_of(tensor.spec.dtype));
      out.add_string(Tensor::name, tensor.name);
      if (!tensor.offset) return;
      add_pair(out, Tensor::external_data, "location", location);
      add_pair(out, Tensor::external_data, "offset", std::to_string(*tensor.offset));
      add_pair(out, Tensor::external_data, "length", std::to_string(bytes));
      out.add_enum(Tensor::data_location, 1);
    });
    if (!tensor.offset) fields += field_start(Tensor::raw_data, bytes);
    return field_start(field::Graph::initializer, fields.size() + (tensor.offset ? 0 : bytes)) +
           fields;
  }

  std::string encode_model_fields() const {
    return message_of([&](pbf_writer& out) {
      out.add_int64(field::Model::ir_version,
                    has_metadata_ ? ir_version_with_node_metadata : ir_version_of_operator_set);
      out.add_string(field::Model::producer_name, "Parton");
      out.add_string(field::Model::producer_version, version());
      pbf_writer set(out, field::Model::opset_import);
      set.add_string(field::OperatorSet::domain, "");
      set.add_int64(field::OperatorSet::version, operator_set);
    });
  }

  static std::string encode_shape(const Dimensions& dimensions) {
    return message_of([&](pbf_writer& out) {
      for (const Dimension& dimension : dimensions) {
        pbf_writer axis(out, field::TensorShape::dimension);
        if (const Index* const extent = std::get_if<Index>(&dimension)) {
          axis.add_int64(field::Dimension::value, *extent);
        } else {
          axis.add_string(field::Dimension::name, std::get<std::string>(dimension));
        }
      }
    });
  }

  void add_value_info(pbf_writer& graph, field::Number number, int id) {
    const Draft::Entry& entry = draft_.entries()[id];
    pbf_writer info(graph, number);
    info.add_string(field::ValueInfo::name, name_of(id));
    pbf_writer type(info, field::ValueInfo::type);
    pbf_writer tensor(type, field::Type::tensor);
    tensor.add_int32(field::TensorType::element_type, code_of(entry.dtype));
    if (entry.dimensions) {
      tensor.add_message(field::TensorType::shape, encode_shape(*entry.dimensions));
    }
  }

  field::AttributeType add_attribute_value(pbf_writer& out, const AttributeValue& value) {
    using Attribute = field::Attribute;
    using Type = field::AttributeType;
    if (const auto* const integer = std::get_if<Index>(&value)) {
      out.add_int64(Attribute::integer, *integer);
      return Type::integer;
    }
    if (const auto* const real = std::get_if<float>(&value)) {
      out.add_float(Attribute::real, *real);
      return Type::real;
    }
    if (const auto* const text = std::get_if<std::string>(&value)) {
      out.add_string(Attribute::text, *text);
      return Type::text;
    }
    if (const auto* const integers = std::get_if<Integers>(&value)) {
      for (const Index item : *integers) out.add_int64(Attribute::integers, item);
      return Type::integers;
    }
    if (const auto* const texts = std::get_if<std::vector<std::string>>(&value)) {
      for (const std::string& item : *texts) out.add_string(Attribute::texts, item);
      return Type::texts;
    }
    out.add_message(Attribute::graph, encode_graph(std::get<BodyIndex>(value).index));
    return Type::graph;
  }

  void add_node(pbf_writer& graph, const Draft::Step& step) {
    pbf_writer node(graph, field::Graph::node);
    for (const int id : step.inputs) node.add_string(field::Node::input, name_of(id));
    for (const int id : step.outputs) node.add_string(field::Node::output, name_of(id));
    node.add_string(field::Node::name, node_names_.take(step.name));
    node.add_string(field::Node::op_type, step.op);
    for (const auto& [key, value] : step.attributes) {
      pbf_writer attribute(node, field::Node::attribute);
      attribute.add_string(field::Attribute::name, key);
      const field::AttributeType type = add_attribute_value(attribute, value);
      attribute.add_enum(field::Attribute::type, static_cast<int>(type));
    }
    if (step.backend.empty()) return;
    add_pair(node, field::Node::metadata, "parton.backend", step.backend);
    has_metadata_ = true;
  }

  std::string encode_graph(int index) {
    const Draft::Body& body = draft_.bodies()[index];
    return message_of([&](pbf_writer& out) {
      for (const Draft::Step& step : body.steps) add_node(out, step);
      out.add_string(field::Graph::name, index == 0 ? "model" : fmt::format("body{}", index));
      for (const int id : body.inputs) add_value_info(out, field::Graph::input, id);
      for (const int id : body.outputs) add_value_info(out, field::Graph::output, id);
      for (const Draft::Step& step : body.steps) {
        const int id = step.outputs[0];
        if (draft_.entries()[id].dimensions && std::ranges::count(body.outputs, id) == 0) {
          add_value_info(out, field::Graph::value_info, id);
        }
      }
    });
  }

  const Draft& draft_;
  std::vector<std::string> names_;
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::vector<Initializer> initializers_;
  std::string start_;  // Of the file, up to the graph's fields.
  std::string graph_;  // Its fields but the initializers.
  bool has_metadata_ = false;
};

}  // namespace

void save(const Draft& draft, const std::filesystem::path& file, bool external_data) {
  ModelEncoder encoder(draft);
  const std::filesystem::path data_file = file.string() + ".data";
  const bool is_split = external_data || encoder.lay_out("") > largest_model_file;
  if (is_split) {
    require(encoder.lay_out(data_file.filename().string()) <= largest_model_file,
            "even without its weights, the model is larger than the 2 GB that ONNX allows");
  }
  FileTransaction files;
  files.write(file, [&](ByteSink out) { encoder.put_model(out); });
  if (is_split) files.write(data_file, [&](ByteSink out) { encoder.put_external_data(out); });
  files.commit();
}

}  // namespace parton::onnx::exporting
