// Compares what two checkpoints mean, whatever their format, sharding or strides.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/select.hpp"

namespace ckpt {

struct DiffOptions {
  /// As in torch.allclose: |first - second| <= atol + rtol * |second|. With both 0, the bits have to be
  /// equal.
  double rtol = 0;
  double atol = 0;
  /// Compares tensors of different dtypes by their values alone.
  bool ignore_dtype = false;
  /// Pairs keys that differ only by a wrapper or a prefix.
  bool ignore_prefix = false;
  /// Compares the models' state dicts alone, wherever each checkpoint keeps its own.
  bool weights_only = false;
  /// Returns soon after the first difference, with an incomplete report.
  bool stop_at_first = false;
  Filter filter;
  RunOptions run;
};

/// How the elements of a tensor differ. Sizes are taken over the elements that are finite on both sides, and
/// are relative to the first.
struct TensorChange {
  std::uint64_t elements = 0;
  std::uint64_t changed = 0;
  std::uint64_t new_nans = 0;
  double max_absolute = 0;
  double max_relative = 0;
  double squared_difference = 0;
  double squared_first = 0;
  std::uint64_t new_infinities = 0;

  /// The norm of the difference over the norm of the first.
  [[nodiscard]] double relative_l2() const;
  void add(const TensorChange& other);
};

struct Difference {
  /// New kinds are added at the end.
  enum class Kind : std::uint8_t {
    only_in_first,
    only_in_second,
    prefix,  ///< The keys of a dict; `first` and `second` are one of them on each side.
    type,
    dtype,
    shape,
    value,     ///< Of anything but a tensor.
    elements,  ///< Of a tensor.
  };

  Kind kind = Kind::value;
  std::string path;
  /// What stands on each side, for people to read.
  std::string first;
  std::string second;
  std::size_t keys = 0;  ///< For Kind::prefix: how many differ so.
  std::optional<TensorChange> change;
};

/// A stable name for scripts, such as "only-in-first".
[[nodiscard]] std::string_view difference_name(Difference::Kind kind);

/// The tensors of one layer, such as `model/encoder.layers.3`, or of one optimizer.
struct ModuleChange {
  std::string path;
  std::size_t tensors = 0;
  std::size_t changed_tensors = 0;
  TensorChange change;  ///< Over the changed tensors.
};

/// Two tensors of one shape whose elements were compared.
struct ComparedTensor {
  std::string path;  ///< As in the first.
  Tensor first;
  Tensor second;
  TensorChange change;
};

struct DiffReport {
  /// Differences of structure in saved order, and then changed tensors, the largest change first.
  std::vector<Difference> differences;
  /// In saved order, the unchanged ones too.
  std::vector<ModuleChange> modules;

  /// In saved order, the unchanged ones too.
  std::vector<ComparedTensor> tensors;

  [[nodiscard]] bool same() const { return differences.empty(); }
};

/// Key order, `_metadata`, devices and ties are no differences; nor is dict against OrderedDict, list against
/// tuple, Parameter against Tensor, or 1 against 1.0. Throws if a stored CRC is wrong.
[[nodiscard]] DiffReport diff(const Checkpoint& first, const Checkpoint& second,
                              const DiffOptions& options = {});

}  // namespace ckpt
