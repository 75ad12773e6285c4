#pragma once

#include <optional>
#include <unordered_map>

#include <ATen/core/dispatch/Dispatcher.h>

#include "engine/models.hpp"
#include "formats/pt2/program.hpp"

namespace trainer {

using ckpt::pt2::Variable;
using Variables = std::unordered_map<Variable, c10::IValue>;

/// The state of one pass through a part of a graph.
struct Frame {
  Model* model;
  /// The weights, and the inputs that keep the value of their example.
  const Variables* fixed;
  Variables computed;

  [[nodiscard]] const c10::IValue& at(Variable variable) const;
};

/// A node of a graph, matched with its operator in LibTorch's dispatcher.
class Call {
 public:
  /// Throws if LibTorch lacks the operator, or one of the node's arguments. The node must outlive the call.
  Call(const ckpt::pt2::Node& node, bool counts_a_batch);

  void run(Frame& frame) const;

  [[nodiscard]] std::vector<Variable> reads() const;
  [[nodiscard]] std::vector<Variable> results() const;
  [[nodiscard]] bool returns_tensors() const;
  /// The argument that the results may be views of, if there is one.
  [[nodiscard]] std::optional<Variable> viewed() const { return viewed_; }
  /// Whether the call writes to viewed().
  [[nodiscard]] bool is_in_place() const { return is_in_place_; }

 private:
  void match_arguments();
  [[nodiscard]] Values arguments(const Frame& frame) const;
  void dispatch(Values& stack, Model& model) const;

  const ckpt::pt2::Node* node_;
  bool counts_a_batch_;
  std::optional<c10::OperatorHandle> operator_;
  /// In the order of the operator's schema. Null stands for the default value.
  std::vector<const ckpt::pt2::Operand*> operands_;
  std::optional<std::size_t> mode_position_;
  std::optional<Variable> viewed_;
  bool is_in_place_ = false;
};

}  // namespace trainer
