#include "targets.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

#include <parton/block.h>
#include <parton/data.h>
#include <parton/decoder.h>
#include <parton/error.h>
#include <parton/generation.h>
#include <parton/io.h>
#include <parton/lowering.h>
#include <parton/symbol.h>
#include <parton/tokenizer.h>

namespace parton::fuzz {
namespace {

using namespace std::string_view_literals;

void expect(bool condition, const std::string& what) {
  if (!condition) throw std::logic_error(what);
}

// The readers take paths, and a disk would be the slowest part.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) {
    expect(write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes), "write failed");
  }
  MemoryFile(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_ = memfd_create("input", 0);
};

// For readers that look for a file by its name.
class Folder {
 public:
  Folder() { expect(mkdtemp(path_.data()) != nullptr, "mkdtemp failed"); }
  Folder(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  /// Returns the file's path.
  std::string add(const std::string& name, std::string_view bytes) {
    std::filesystem::create_symlink(files_.emplace_back(bytes).path(), path_ + "/" + name);
    return path_ + "/" + name;
  }
  const std::string& path() const { return path_; }

 private:
  std::list<MemoryFile> files_;
  std::string path_ = std::filesystem::temp_directory_path() / "parton-fuzz-XXXXXX";
};

// Returns whether `work` succeeded.
template <class Work>
bool attempt(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Each format has a target of its own, which leaves alone what another reader would get.
void arrays_if(bool is_own_format, std::string_view bytes) {
  if (!is_own_format) return;
  const MemoryFile file(bytes);
  try {
    for (const NamedTensor& array : load_tensors(file.path())) {
      if (array.value.defined() && array.value.shape().num_elements() < 4096) {
        array.value.to_vector<double>();
      }
    }
  } catch (const Error& error) {
    const std::string message = error.what();
    expect(message.starts_with(file.path()) && message.size() < 700 &&
               message.find('\n') == std::string::npos,
           "not one short line that names the file: " + message);
    throw;
  }
}

void array_list(std::string_view bytes) { arrays_if(bytes.starts_with("\x12\x01\0\0"sv), bytes); }
void npy(std::string_view bytes) { arrays_if(bytes.starts_with("\x93NUMPY"), bytes); }
void npz(std::string_view bytes) { arrays_if(bytes.starts_with("PK"), bytes); }
void safetensors(std::string_view bytes) { arrays_if(bytes.size() > 8 && bytes[8] == '{', bytes); }

void shard_index(std::string_view bytes) {
  Folder folder;
  const std::string header = R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})";
  folder.add("one.safetensors",
             static_cast<char>(header.size()) + std::string(7, '\0') + header + "x");
  load_tensors(folder.add("model.safetensors.index.json", bytes));
}

// Shape rules are the second half of reading an operator's attributes, so they run too. A block
// opens the nodes of MXNet's MKLDNN backend.
void symbol_json(std::string_view bytes) {
  const Symbol graph = Symbol::load(MemoryFile(bytes).path());
  std::string written;
  if (attempt([&] { written = graph.to_json(); })) {
    expect(attempt([&] { Symbol::from_json(written); }), "what was written cannot be read");
  }
  attempt([&] { SymbolBlock(graph, {}); });
  std::vector<GraphInput> inputs;
  for (const int input : graph.inputs()) inputs.push_back({graph.node(input).declared_spec()});
  if (!inputs.empty() && !inputs[0].spec.shape.is_known()) inputs[0].spec.shape = {2, 2, 4, 4};
  graph.infer(inputs);
}

// An operator's definition reads its attributes only when it is traced.
void onnx(std::string_view bytes) {
  const SymbolBlock block = SymbolBlock::from_onnx(MemoryFile(bytes).path());
  const Symbol graph = block.symbol();
  const ParameterDict parameters = block.collect_params();
  std::vector<GraphInput> inputs;
  for (const int input : graph.inputs()) {
    const std::string& name = graph.node(input).name();
    const bool is_data = std::ranges::count(block.input_names(), name) > 0;
    TensorSpec spec =
        is_data ? graph.node(input).declared_spec() : parameters.at(name).data().spec();
    if (spec.shape.rank() < 0) spec.shape = {2, 2};
    for (int axis = 0; axis < spec.shape.rank(); ++axis) {
      if (spec.shape[axis] < 0) spec.shape[axis] = 2;
    }
    inputs.push_back({spec, !is_data});
  }
  const Symbol inferred = graph.infer(inputs);
  if (std::ranges::all_of(inferred.nodes(), &Node::has_specs)) lower_to_core(inferred);
}

void idx(std::string_view bytes) {
  const MemoryFile file(bytes);
  const MemoryFile one_label("\0\0\x08\x01\0\0\0\x01\x07"sv);
  data::IdxDataset(file.path(), one_label.path())[0];
}

void recordio(std::string_view bytes) {
  const MemoryFile file(bytes);
  const data::Dataset records = data::ImageRecordDataset(file.path());
  for (std::int64_t index = 0; index < records.size(); ++index) records[index];
}

// Two records, at the offsets 0 and 92, each with a BMP image of one pixel.
void record_index(std::string_view bytes) {
  std::string record = std::string("\x0A\x23\xD7\xCE\x52\0\0\0"sv) + std::string(24, '\0');
  record += "BM\x3A\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\1\0\0\0\1\0\0\0\1\0\x18"sv;
  record.resize(92);
  Folder folder;
  folder.add("images.idx", bytes);
  const data::Dataset records = data::ImageRecordDataset(folder.add("images.rec", record + record));
  for (std::int64_t index = 0; index < records.size(); ++index) records[index];
}

void image(std::string_view bytes) {
  const MemoryFile file(bytes);
  const Shape color = data::read_image(file.path(), 3).shape();
  const Shape gray = data::read_image(file.path(), 1).shape();
  expect(color.slice(0, 2) == gray.slice(0, 2), "an image has two sizes");
}

void decoder_config(std::string_view bytes) {
  Folder folder;
  const std::string file = folder.add("config.json", bytes);
  attempt([&] { read_end_tokens(folder.path()); });
  zoo::DecoderOptions::from_config(file);
}

template <class T>
void read_and_spell(const Options& options) {
  T value{};
  if (!attempt([&] { value = options.get<T>("key"); })) return;
  const Options spelled{{"key", value}};
  Options again;
  expect(attempt([&] { again.set("key", spelled.get<T>("key")); }) && again == spelled,
         "a value does not survive being spelled: " + to_string(spelled));
}

void option_text(std::string_view bytes) {
  const Options options{{"key", bytes}};
  read_and_spell<bool>(options);
  read_and_spell<int>(options);
  read_and_spell<std::optional<std::int64_t>>(options);
  read_and_spell<float>(options);
  read_and_spell<double>(options);
  read_and_spell<DType>(options);
  read_and_spell<Shape>(options);
  TensorSpec{options.get<Shape>("key")}.num_bytes();
}

// Three lines: the two sides of a rule, and a name.
void name_map(std::string_view bytes) {
  std::array<std::string, 3> lines;
  std::size_t line = 0;
  for (const char c : bytes) {
    if (c == '\n' && line + 1 < lines.size()) {
      ++line;
    } else {
      lines[line] += c;
    }
  }
  const NameMap names{{lines[0], lines[1]}};
  const std::string path = names.to_block(lines[2]);
  expect(path.empty() || path == lines[2] || names.to_file(path) == lines[2],
         "a name does not come back");
}

// Three texts: the file's own, which is rich in its tokens, and two of other kinds of character.
void tokenizer_json(std::string_view bytes) {
  const data::Tokenizer tokenizer(MemoryFile(bytes).path());
  for (const std::string_view text : {bytes, "  It's 42 \t\r\n"sv, "É\u0301 한글 中文 😀"sv}) {
    const std::string decoded = tokenizer.decode(tokenizer.encode(text), false);
    tokenizer.encode(decoded, {.match_special_tokens = false});
  }
}

// The template is a model's only file here; its tokenizer has the markers and nothing else.
void chat_template(std::string_view bytes) {
  static const data::Tokenizer tokenizer(MemoryFile(R"({
    "added_tokens": [{"id": 0, "content": "<|im_start|>", "special": true},
                     {"id": 1, "content": "<|im_end|>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {}, "merges": []}})")
                                             .path());
  Folder folder;
  folder.add("chat_template.jinja", bytes);
  const std::array<data::ChatMessage, 1> messages{{{"user", "Hello"}}};
  const auto chat = data::ChatTemplate::load(folder.path(), tokenizer);
  expect(chat && !chat->encode(messages).empty(), "a template is neither read nor refused");
}

constexpr std::array<Target, 16> all{{{"array_list", array_list},
                                      {"chat_template", chat_template},
                                      {"decoder_config", decoder_config},
                                      {"idx", idx},
                                      {"image", image},
                                      {"name_map", name_map},
                                      {"npy", npy},
                                      {"npz", npz},
                                      {"onnx", onnx},
                                      {"option_text", option_text},
                                      {"record_index", record_index},
                                      {"recordio", recordio},
                                      {"safetensors", safetensors},
                                      {"shard_index", shard_index},
                                      {"symbol_json", symbol_json},
                                      {"tokenizer_json", tokenizer_json}}};

}  // namespace

std::span<const Target> targets() { return all; }

}  // namespace parton::fuzz
