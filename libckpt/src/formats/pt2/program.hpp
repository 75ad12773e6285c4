// A model as torch.export captured it: its weights, and a flat list of operator calls. It is only data, and
// needs no LibTorch.
#pragma once

#include <complex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt::pt2 {

/// A variable of the graph. Exactly one weight, input or node gives it its value.
enum class Variable : std::size_t {};

/// Every device in a graph stands for the CPU, and every layout for the dense one.
struct AnyDevice {};
struct DenseLayout {};
enum class MemoryFormat : std::uint8_t { contiguous, channels_last, channels_last_3d, preserve };

/// An argument of a call, or the place for a result. std::monostate is None.
struct Operand {
  using List = std::vector<Operand>;
  std::variant<std::monostate, bool, std::int64_t, double, std::complex<double>, std::string, DType,
               MemoryFormat, AnyDevice, DenseLayout, Variable, List>
      value;

  template <typename Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&value);
  }
  /// The variables in it, at any depth.
  [[nodiscard]] std::vector<Variable> variables() const;
};

/// The state of torch.no_grad() and torch.autocast() around a call.
struct Region {
  std::optional<bool> has_gradients;
  std::optional<bool> has_autocast;
  DType autocast_dtype = DType::bfloat16;
};

struct Node {
  struct Argument {
    std::string name;
    Operand operand;
  };

  /// False for Python's arithmetic on sizes.
  bool is_aten = true;
  std::string name;      ///< Such as "conv2d" or "floordiv".
  std::string overload;  ///< Such as "Tensor". It is empty for the default overload.
  std::vector<Argument> arguments;
  std::vector<Operand> results;
  Region region;

  /// None if the call leaves the argument at its default.
  [[nodiscard]] const Operand& argument(std::string_view wanted) const;
};

struct Weight {
  /// A constant is not part of the state dict. Buffers that are not persistent are constants too.
  enum class Kind : std::uint8_t { parameter, buffer, constant };

  std::string name;
  Kind kind = Kind::parameter;
  Tensor tensor;
  bool requires_grad = false;
  Variable variable{};
};

/// The sizes that one dimension of an input may have.
struct Dimension {
  std::int64_t least = 0;
  std::int64_t most = 0;
  /// Dimensions with the same symbol must be equal. It is empty for a fixed size.
  std::string symbol;
};

struct Input {
  std::string name;
  Tensor example;
  std::vector<Dimension> dimensions;
  Variable variable{};
};

struct Output {
  Variable variable{};
  DType dtype = DType::float32;
  Shape shape;  ///< For the example inputs. A size that depends on the data is 0.
};

struct Program {
  std::string file_name;
  std::vector<std::string> modules;  ///< See Records::modules().
  std::vector<Weight> weights;       ///< The state dict in its order, and then the constants.
  std::vector<Input> inputs;         ///< Those that are tensors. The others are fixed in the graph.
  std::vector<Node> nodes;
  std::vector<Output> outputs;  ///< Those that are tensors.
  std::size_t variables = 0;
};

/// Throws ErrorKind::unsupported, with their names, if the graph calls operators that are not on the list in
/// operators.cpp.
[[nodiscard]] Program read_program(const SourcePtr& file);

}  // namespace ckpt::pt2
