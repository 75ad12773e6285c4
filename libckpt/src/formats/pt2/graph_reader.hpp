#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ckpt/value.hpp"

#include "formats/pt2/program.hpp"

namespace ckpt::pt2 {

/// Turns the JSON of a graph into the nodes of a Program. Nested graphs of torch.no_grad() and
/// torch.autocast() are inlined.
class GraphReader {
 public:
  explicit GraphReader(Program& program) : program_(&program) {}

  /// Creates the variable for a weight or an input.
  Variable define(const std::string& name);
  /// Appends the graph's nodes to the program. Throws if any calls an operator that is not allowed.
  void read_nodes(Value graph);
  [[nodiscard]] Operand operand(Value argument);

 private:
  /// Whether the names in an argument are looked up, or are given new variables.
  enum class Use : std::uint8_t { read, define };
  using Scope = std::unordered_map<std::string, Operand>;

  Operand operand(Value argument, Use use);
  Operand element(std::string_view kind, Value content, Use use);
  Operand named(const std::string& name, Use use);
  void read_node(Value node, const Region& region);
  void inline_region(Value node, Region region, bool is_autocast);
  void bind(const std::vector<Value>& arguments, const Operand::List& values);

  Program* program_;
  Scope scope_;
};

}  // namespace ckpt::pt2
