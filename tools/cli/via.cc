// A message is a line that names the protocol, parts of the form "NAME SIZE\n" and that many bytes,
// and a last part "end". What the user typed travels in parts, and never through a remote shell.
#include "via.h"

#include <deque>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

#include <fmt/format.h>

#include <parton/error.h>

#include "inputs.h"
#include "model.h"
#include "shell.h"

namespace parton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view request_line = "parton-via 2 request";
constexpr std::string_view reply_line = "parton-via 2 reply";

void copy_bytes(std::istream& in, std::ostream& out, std::uintmax_t count) {
  std::vector<char> buffer(1 << 16);
  while (count > 0) {
    const auto chunk = static_cast<std::streamsize>(std::min<std::uintmax_t>(count, buffer.size()));
    if (!in.read(buffer.data(), chunk)) throw Error("--via: the message was cut short");
    if (!out.write(buffer.data(), chunk))
      throw Error("--via: cannot write the message; is the disk full?");
    count -= chunk;
  }
}

void send_text(std::ostream& out, std::string_view name, std::string_view text) {
  out << name << ' ' << text.size() << '\n' << text;
}

void send_stream(std::ostream& out, std::string_view name, std::istream& in) {
  const std::streamoff size = in.seekg(0, std::ios::end).tellg();
  out << name << ' ' << size << '\n';
  copy_bytes(in.seekg(0), out, size);
}

void send_file(std::ostream& out, std::string_view name, const fs::path& file) {
  std::error_code unreadable;
  std::ifstream in;
  if (fs::is_regular_file(file, unreadable)) in.open(file, std::ios::binary);
  if (!in.is_open()) throw Error(fmt::format("{}: cannot read it", file.string()));
  send_stream(out, name, in);
}

// `take` must read each part's bytes. What comes before the first line, such as a login's greeting,
// is skipped. False if there is no message.
bool receive(std::istream& in, std::string_view first_line,
             FunctionRef<void(const std::string& name, std::uintmax_t size)> take) {
  for (std::string line; !line.ends_with(first_line);) {
    if (!std::getline(in, line)) return false;
  }
  for (;;) {
    std::string name;
    std::uintmax_t size = 0;
    if (!(in >> name >> size) || in.get() != '\n') throw Error("--via: the message was cut short");
    if (name == "end") return true;
    take(name, size);
  }
}

std::string read_text(std::istream& in, std::uintmax_t size) {
  std::ostringstream text;
  copy_bytes(in, text, size);
  return std::move(text).str();
}

// The other side gets one file, so the shards of an index are joined.
void send_parameters(std::ostream& out, const fs::path& file) {
  if (file.extension() != ".json") return send_file(out, "params", file);
  std::ifstream joined;
  {
    const TemporaryFolder folder;
    save_tensors(folder / "joined.safetensors", load_tensors(file));
    joined.open(folder / "joined.safetensors", std::ios::binary);
  }
  send_stream(out, "params", joined);
}

// An ONNX model may have further files, so it travels as an export, which has two.
void send_model(std::ostream& out, const Arguments& arguments) {
  if (!is_onnx_file(arguments.model)) {
    const ModelFiles files = find_files(arguments);
    send_file(out, "symbol", files.symbol);
    if (!files.params.empty()) send_parameters(out, files.params);
    return;
  }
  std::ifstream symbol;
  std::ifstream params;
  {
    const TemporaryFolder folder;
    import_onnx(arguments).export_model(folder / "model");
    symbol.open(folder / "model-symbol.json", std::ios::binary);
    params.open(folder / "model-0000.params", std::ios::binary);
  }
  send_stream(out, "symbol", symbol);
  send_stream(out, "params", params);
}

std::string calibration_part(std::size_t backend) { return fmt::format("calibration{}", backend); }

void write_request(const std::string& file, const Arguments& arguments,
                   const std::vector<std::string>& command_line) {
  std::ofstream out(file, std::ios::binary);
  out << request_line << '\n';
  for (const std::string& word : command_line) send_text(out, "word", word);
  send_model(out, arguments);
  for (const std::string& input : arguments.inputs) {
    const InputSource source(input);
    send_text(out, "input", input.substr(0, input.size() - source.file.size()));
    if (!source.file.empty()) send_file(out, "input_file", source.file);
  }
  for (std::size_t i = 0; i < arguments.backends.size(); ++i) {
    const std::string samples = arguments.backends[i].options.get("calibration", "");
    if (!samples.empty()) send_file(out, calibration_part(i), samples);
  }
  send_text(out, "end", "");
  if (!out.flush()) throw Error("--via: cannot write the message; is the disk full?");
}

// Standard output goes into a string while it lives.
class CapturedOutput {
 public:
  CapturedOutput() = default;
  CapturedOutput(const CapturedOutput&) = delete;
  CapturedOutput& operator=(const CapturedOutput&) = delete;
  ~CapturedOutput() { std::cout.rdbuf(previous_); }

  std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
  std::streambuf* previous_ = std::cout.rdbuf(text_.rdbuf());
};

}  // namespace

int run_via(const Arguments& arguments, const std::vector<std::string>& command_line) {
  const NamelessFile request_file;
  const NamelessFile reply_file;
  write_request(request_file.path(), arguments, command_line);
  // A transport that stays on this machine finds this program, if there is no other.
  std::error_code unknown;
  const std::string script =
      fmt::format("PATH=\"$PATH\":{}; export PATH; exec <{} >{}\n{} {} {}",
                  shell_word(fs::read_symlink("/proc/self/exe", unknown).parent_path().string()),
                  request_file.path(), reply_file.path(), arguments.via,
                  shell_word(arguments.remote_parton), serve_command);
  const int status = run_shell(script);

  std::ifstream reply(reply_file.path(), std::ios::binary);
  std::map<std::string, std::string> parts;
  const bool answered = receive(
      reply, reply_line,
      [&](const std::string& name, std::uintmax_t size) { parts[name] = read_text(reply, size); });
  if (!answered) {
    throw Error(fmt::format("--via: '{} {}' ended with status {} and no result", arguments.via,
                            arguments.remote_parton, status));
  }
  if (parts.contains("error"))
    throw Error(fmt::format("through '{}': {}", arguments.via, parts["error"]));
  if (!arguments.trace.empty()) save_text(arguments.trace, parts["trace"]);
  if (!arguments.dump.empty()) save_text(arguments.dump, parts["dump"]);
  std::cout << parts["output"];
  return 0;
}

int serve(FunctionRef<void(const std::vector<std::string>&, Redirect)> execute) {
  std::vector<std::string> command_line;
  std::vector<std::string> inputs;
  std::map<std::string, std::string> paths;
  std::deque<NamelessFile> files;
  const bool asked =
      receive(std::cin, request_line, [&](const std::string& name, std::uintmax_t size) {
        if (name == "word") return command_line.push_back(read_text(std::cin, size));
        if (name == "input") return inputs.push_back(read_text(std::cin, size));
        const std::string& path = paths[name] = files.emplace_back().path();
        if (name == "input_file" && !inputs.empty()) inputs.back() += path;
        std::ofstream out(path, std::ios::binary);
        copy_bytes(std::cin, out, size);
      });
  if (!asked || !paths.contains("symbol"))
    throw UsageError(
        fmt::format("{} is the other end of --via, of the same version", serve_command));

  std::optional<TemporaryFolder> folder;
  std::map<std::string, std::string> results;
  const auto redirect = [&](Arguments& arguments) {
    arguments.via.clear();
    arguments.model = paths["symbol"];
    if (paths.contains("params")) arguments.params = paths["params"];
    arguments.inputs = inputs;
    for (std::size_t i = 0; i < arguments.backends.size(); ++i) {
      const auto sent = paths.find(calibration_part(i));
      if (sent != paths.end()) arguments.backends[i].options.set("calibration", sent->second);
    }
    if (!arguments.trace.empty())
      results["trace"] = arguments.trace = folder.emplace() / "trace.json";
    if (!arguments.dump.empty()) {  // It excludes --trace.
      results["dump"] = arguments.dump =
          folder.emplace() / ("dump" + fs::path(arguments.dump).extension().string());
    }
  };
  std::string output;
  std::optional<std::string> error;
  try {
    const CapturedOutput captured;
    execute(command_line, redirect);
    output = captured.text();
  } catch (const std::exception& failure) {
    error = failure.what();
    results.clear();
  }
  std::map<std::string, std::ifstream> opened;
  for (const auto& [name, file] : results) opened[name].open(file, std::ios::binary);
  folder.reset();  // Sending can take long, or be cut off.
  std::cout << reply_line << '\n';
  send_text(std::cout, error ? "error" : "output", error.value_or(output));
  for (auto& [name, file] : opened) send_stream(std::cout, name, file);
  send_text(std::cout, "end", "");
  return 0;
}

}  // namespace parton::cli
