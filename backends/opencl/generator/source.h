// Writes one kernel in OpenCL C. Extents, strides and literals become arguments, so that one source
// serves many shapes.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "generator/step.h"
#include "generator/text.h"

namespace parton::opencl {

/// The name of the one kernel in each source.
inline constexpr const char* kernel_name = "compute";

/// Its arguments are a pointer and a 64-bit offset for each buffer, and then the scalars.
struct Kernel {
  struct Access {
    int buffer;
    bool is_written = false;
    /// Whether each element is touched only by the work-item that finishes that element.
    bool is_elementwise = true;
  };

  std::size_t argument_bytes() const;

  std::string source{};
  std::vector<Access> accesses{};
  std::vector<Scalar> scalars{};
  Index groups = 0;
};

/// A variable of the kernel that is below `extent`, and does not change within its block.
struct Coordinate {
  std::string name;
  Index extent;
};
/// Together they number an element in row-major order.
using Coordinates = std::vector<Coordinate>;

class Source {
 public:
  /// The kernel of `step`. It writes only the buffers that are `needed`.
  static Kernel of(const Step& step, const std::vector<Buffer>& buffers,
                   const std::vector<bool>& needed, const Target& target);

  int group_size() const { return target_.group_size; }

  /// Adds lines, by the rule of filled().
  template <class... Values>
  void write(std::string_view text, const Values&... values) {
    append(filled(text, values...));
  }
  /// Adds `head { body }`.
  void block(const std::string& head, FunctionRef<void()> body);
  /// Adds a block for each `index` below the step's count, and returns the work-groups it takes.
  Index for_each_index(FunctionRef<void()> body);

  /// These declare an argument unless it exists, and return its name.
  std::string argument(const std::string& name, const Scalar& value);
  std::string argument(const std::string& name, Index value);

  /// Adds the code for one element of `x`, and returns the variable that holds it. Strides must be
  /// able to tell the coordinates apart, as they can for the axes of a View.
  std::string evaluate(const Expr& x, const Coordinates& at);
  /// Runs the epilogue on the variables that hold element `index` of the results, and stores.
  void finish(const std::string& index, const std::vector<std::string>& results);

 private:
  using Evaluated = std::map<const Term*, std::string>;

  Source(const Step& step, const std::vector<Buffer>& buffers, const std::vector<bool>& needed,
         const Target& target)
      : step_(step), buffers_(buffers), needed_(needed), target_(target) {}

  void append(std::string_view lines);
  std::string define(DType dtype, const std::string& formula);
  std::string define(DType dtype, const std::string& key, FunctionRef<std::string()> formula);
  std::string evaluate(const Term& term, const Coordinates& at, Evaluated& evaluated);
  std::string locate(const Layout& layout, const Coordinates& at);
  void add_strides(const Layout& part, std::string rest, const std::string& name, std::string& sum);
  std::string pointer(Kernel::Access access);
  std::string signature() const;

  const Step& step_;
  const std::vector<Buffer>& buffers_;
  const std::vector<bool>& needed_;
  const Target& target_;

  Kernel kernel_;
  std::string body_;
  std::vector<std::string> scalar_names_;
  // Arguments are named by their positions in these two lists.
  std::vector<const Term*> literals_;
  std::vector<std::pair<std::vector<Layout>, Index>> split_layouts_;
  std::vector<std::map<std::string, std::string>> scopes_{1};  // Variables by their formulas.
  int variables_ = 0;
  bool in_epilogue_ = false;
  std::map<int, std::string> registers_;  // In the epilogue: the step's own buffers.
};

}  // namespace parton::opencl
