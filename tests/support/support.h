// What the tests share. They use the public API alone.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <parton/parton.h>

#include "support/catch.h"

namespace parton::test {

using Strings = std::vector<std::string>;
using Floats = std::vector<float>;

#define CHECK_CLOSE(actual, expected) CHECK(::parton::relative_error(actual, expected) <= 1e-5)
#define CHECK_SAME(actual, expected) CHECK(::parton::relative_error(actual, expected) == 0)

/// Checks that `call` throws parton::Error, and that the matcher accepts its message.
#define CHECK_ERROR(call, matcher) CHECK_THAT(::parton::test::error_of([&] { call; }), matcher)

/// Ends a test, and has it counted as skipped, where that backend is not built.
#define NEEDS_BACKEND(name) \
  if (::parton::test::skips_without(name)) return

bool has_backend(const std::string& name);
bool skips_without(const std::string& backend);
/// Has the running test counted as skipped and not as passed.
void skip(const std::string& reason);

/// The message of the Error that `call` throws, or "no error".
std::string error_of(const std::function<void()>& call);

/// Each element by itself, so that a large one cannot hide an error in a small one.
void check_elements(const Tensor& actual, const Tensor& expected, double relative,
                    double absolute = 0);

Tensor vector_of(const Floats& values);
/// A copy of the elements.
Tensor tensor_from(const TensorView& view);
std::filesystem::path fixture(const std::string& name);
std::string read_file(const std::filesystem::path& file);
void write_file(const std::filesystem::path& file, const std::string& bytes);
/// The operators of a graph in order, without its variables.
Strings ops_of(const Symbol& graph);

template <class... Fields>
std::string bytes_of(Fields... fields) {
  return (std::string(reinterpret_cast<const char*>(&fields), sizeof fields) + ...);
}

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  /// The names of its files, sorted.
  Strings files() const;
  /// Exports the block here and imports it again.
  SymbolBlock round_trip(const HybridBlock& block, const Strings& input_names = {"data"}) const;

 private:
  std::filesystem::path path_;
};

/// Collects warnings while it lives.
struct Warnings {
  Warnings();
  Warnings(const Warnings&) = delete;
  ~Warnings();

  Strings messages;
  WarningHandler previous;
};

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ~ThreadCount() { set_num_threads(previous_); }

 private:
  int previous_ = num_threads();
};

/// Makes a backend the default device while it lives.
struct OnDevice {
  explicit OnDevice(const std::string& backend, const Options& options = {}) {
    load_module(backend, options);
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() { load_module("cpu"); }
};

/// Sets an environment variable while it lives.
class Environment {
 public:
  Environment(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  Environment(const Environment&) = delete;
  ~Environment() { unsetenv(name_); }

 private:
  const char* name_;
};

/// A block whose forward is a lambda, and that counts how often it ran.
class Fn : public HybridBlock {
 public:
  using Forward = std::function<Tensors(const Tensors&)>;

  Fn() = default;
  explicit Fn(Forward forward) : body(std::move(forward)) {}
  explicit Fn(const std::function<Tensor(const Tensor&)>& forward)
      : body([forward](const Tensors& inputs) { return Tensors{forward(inputs.at(0))}; }) {}

  using HybridBlock::add;
  using HybridBlock::param;

  Forward body;
  int forwards = 0;

 protected:
  Tensors forward_many(const Tensors& inputs) override {
    ++forwards;
    return body(inputs);
  }
};

/// Dense, relu, dense: initialized, with deferred input size.
nn::HybridSequential small_mlp();

/// The CNN with BatchNorm that MXNet's fixtures are of, with its parameters.
nn::HybridSequential fixture_net();

/// Eager, and hybridized under each kind of flag and on hpu.
std::vector<HybridizeFlags> every_way();

/// Runs `check` with the block eager, hybridized, on each bundled backend, and on a lazy hpu.
void in_every_mode(HybridBlock& block, const std::function<void()>& check);

using CompileHook = std::function<std::unique_ptr<Recipe>(const CompileRequest&)>;

/// A partitioner's hooks as lambdas. Those that are not set keep their defaults.
struct Script {
  std::function<Verdict(const Node&)> supports = [](const Node&) { return true; };
  std::function<void(const Symbol&, const Options&)> pre_partition{};
  std::function<void(const Symbol&, const Options&)> post_partition{};
  std::function<bool(const Node&)> starts{};
  std::function<bool(const Node&, const Node&)> grows_to_input{};
  std::function<bool(const Node&, const Node&)> grows_to_output{};
  std::function<std::vector<int>(std::vector<int>)> filter{};
  std::function<Verdict(const Symbol&, Options&)> review{};
  CompileHook compile{};
};
using PassScript = std::function<Symbol(const Symbol&, PassContext&)>;

/// A backend under a name that no other test has.
Backend& new_backend();
Backend& add_script(Backend& backend, const Script& script);
Backend& add_pass(Backend& backend, const PassScript& pass);
/// These register a backend of one partitioner, and return its name.
std::string backend_of(const Script& script);
std::string backend_claiming(const std::set<std::string>& ops);
std::function<Verdict(const Node&)> only(const std::set<std::string>& ops);

struct RecipeCounts {
  int compiled = 0;
  int prepared = 0;
  int launched = 0;
};
/// A compile() hook whose recipes run the body on the weights that prepare() was given, and add
/// `error` to each result.
CompileHook interpreting(RecipeCounts& counts, double error = 0);

}  // namespace parton::test
