// Compares the contents of two checkpoints, regardless of their format, sharding and strides. Threads may
// share the checkpoints.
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
  /// The tolerances, as in torch.allclose: two elements match if |first - second| <= atol + rtol * |second|.
  /// If both tolerances are 0, the elements must have the same bits.
  double rtol = 0;
  double atol = 0;
  /// Compares tensors of different dtypes by value, instead of reporting the dtypes as a difference.
  bool ignore_dtype = false;
  /// Matches keys that differ only by a wrapper or a prefix.
  bool ignore_prefix = false;
  /// Compares only the model weights, even if the two checkpoints keep them at different paths.
  bool weights_only = false;
  /// Returns soon after the first difference, with an incomplete report.
  bool stop_at_first = false;
  Filter filter;
  RunOptions run;
};

/// How the elements of two tensors differ. The maxima and the sums include only the elements that are finite
/// in both tensors.
struct TensorChange {
  std::uint64_t elements = 0;
  std::uint64_t changed = 0;
  std::uint64_t new_nans = 0;        ///< Elements that are NaN only in the second tensor.
  double max_absolute = 0;           ///< The largest |first - second|.
  double max_relative = 0;           ///< The largest |first - second| / |first|.
  double squared_difference = 0;     ///< The sum of (first - second)^2.
  double squared_first = 0;          ///< The sum of first^2.
  std::uint64_t new_infinities = 0;  ///< Elements that changed to an infinity.

  /// Returns the L2 norm of the difference, divided by the L2 norm of the first tensor.
  [[nodiscard]] double relative_l2() const;
  /// Merges `other` into this change: counts and sums are added, and the larger maxima are kept.
  void add(const TensorChange& other);
};

struct Difference {
  enum class Kind : std::uint8_t {
    only_in_first,
    only_in_second,
    prefix,  ///< The keys of a dict differ by a prefix. `first` and `second` hold an example key.
    type,
    dtype,
    shape,
    value,     ///< Two values that are not tensors differ.
    elements,  ///< The elements of two tensors differ. `change` says by how much.
  };

  Kind kind = Kind::value;
  std::string path;
  /// `first` and `second` describe the value in each checkpoint, for people to read.
  std::string first;
  std::string second;
  std::size_t keys = 0;  ///< For Kind::prefix, the number of keys that differ by the prefix.
  std::optional<TensorChange> change;
};

/// Returns a stable name for scripts, such as "only-in-first".
[[nodiscard]] std::string_view difference_name(Difference::Kind kind);

/// The combined change of one layer, such as `model/encoder.layers.3`, or of one optimizer.
struct ModuleChange {
  std::string path;
  std::size_t tensors = 0;
  std::size_t changed_tensors = 0;
  TensorChange change;  ///< Includes only the tensors that changed.
};

/// Two tensors of the same shape whose elements were compared.
struct ComparedTensor {
  std::string path;  ///< The path in the first checkpoint.
  Tensor first;
  Tensor second;
  TensorChange change;
};

struct DiffReport {
  /// The structural differences in saved order, followed by the changed tensors, largest change first.
  std::vector<Difference> differences;
  /// Every compared layer and optimizer in saved order, including the unchanged ones.
  std::vector<ModuleChange> modules;

  /// Every compared pair of tensors in saved order, including the unchanged ones.
  std::vector<ComparedTensor> tensors;

  [[nodiscard]] bool same() const { return differences.empty(); }
};

/// Compares two checkpoints, and reports how they differ.
///
/// It ignores key order, `_metadata`, devices and whether weights are tied. It also treats dict and
/// OrderedDict, list and tuple, Parameter and Tensor, and 1 and 1.0 as equal.
///
/// Throws ErrorKind::corrupt if a stored CRC is wrong, and ErrorKind::bad_request if a tolerance is negative
/// or the filter matches nothing. With `weights_only`, it also throws as choose_weights() does.
[[nodiscard]] DiffReport diff(const Checkpoint& first, const Checkpoint& second,
                              const DiffOptions& options = {});

}  // namespace ckpt
