// Writes a graph into a draft such that it holds in every probe.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/onnx/export/pieces.h"
#include "formats/onnx/export/spelling.h"

namespace parton::onnx::exporting {

/// A term with the shape, and any shape value, that output `output` of `probes` has in each.
Operand operand_for(Term term, const std::vector<Node>& probes, int output);
/// One node of each graph.
std::vector<Node> nodes_at(const std::vector<Symbol>& probes, int index);

class GraphWriter {
 public:
  /// Formulas are found in the first `num_typical` probes, and must then hold in all.
  GraphWriter(Draft& draft, std::size_t num_typical) : draft_(draft), num_typical_(num_typical) {}

  /// Gives the term of a variable, by its position. `earlier` has the values of the nodes before
  /// it.
  using Variables = FunctionRef<Term(std::size_t position, const std::vector<Operands>& earlier)>;
  /// Takes one graph with the specs of each probe. Throws if no one spelling holds for all.
  Operands write(const std::vector<Symbol>& probes, Variables variables);
  Operands write(const std::vector<Symbol>& probes, const Terms& inputs);

  /// Makes the extents of one of the model's inputs known to all formulas.
  void declare(const Operand& input);
  /// What formulas for a node with these inputs may use.
  Extents known_extents(const Operands& inputs) const;

  /// The same output, which fails unless all that the writer has assumed of shape values holds.
  Term behind_assumptions(Term output) const;

  Draft& draft() const { return draft_; }
  /// The operators that it could not write. If there are any, the draft is of no use.
  const std::set<std::string>& refused() const { return refused_; }

 private:
  Operands write_node(const std::vector<Node>& probes, const Operands& inputs);
  void assume_constants(const Operand& value);
  Terms write_lowered(const std::vector<Node>& probes, const Operands& inputs);
  Terms write_pieces(const std::vector<Node>& probes, Operands inputs, bool with_checks);
  Terms spell(const std::vector<Node>& probes, Operands inputs, Site::OpenAttributes open);

  Draft& draft_;
  std::size_t num_typical_;
  Extents model_extents_;
  std::optional<Term> assumptions_;  // It is 1, or fails.
  std::set<std::string> refused_;
  std::string present_op_;
};

}  // namespace parton::onnx::exporting
