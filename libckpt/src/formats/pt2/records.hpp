// The records of an archive that torch.export.save wrote, and the tensors in them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "ckpt/checkpoint.hpp"

#include "codecs/zip_reader.hpp"

namespace ckpt::pt2 {

[[nodiscard]] bool is_exported_archive(const ZipReader& zip);

/// The schema numbers dtypes in its own way.
[[nodiscard]] DType dtype_numbered(std::int64_t number);

/// The schema's number for the ordinary, dense layout.
constexpr std::int64_t kStridedLayout = 7;

/// The schema writes a choice as an object with one key.
[[nodiscard]] const Dict::Entry& choice_in(Value choice);

class Records {
 public:
  /// Throws for an archive without a graph, and for a schema version that is not known.
  explicit Records(const SourcePtr& file);

  /// The `graph_module` of the model's JSON.
  [[nodiscard]] Value graph_module() const { return model_.at("graph_module"); }
  [[nodiscard]] Value range_constraints() const { return model_.at("range_constraints"); }
  [[nodiscard]] std::int64_t operator_set() const {
    return model_.at("opset_version").at("aten").as_integer();
  }
  /// The names of all submodules, parents first and in the order in which the model defined them.
  [[nodiscard]] std::vector<std::string> modules() const;

  /// The model's state_dict(), in its order.
  [[nodiscard]] Value state_dict(Tree& tree);
  [[nodiscard]] bool is_parameter(std::string_view name) const;
  [[nodiscard]] bool requires_grad(std::string_view name) const;
  /// The tensors that are not part of the state dict, such as buffers that are not persistent.
  [[nodiscard]] Value constants(Tree& tree);
  /// The pair of positional and keyword arguments. The root is None if they were not saved.
  [[nodiscard]] Checkpoint example_inputs() const;

  /// Verifies the CRC of every record that holds no weights.
  void verify_other_records() const;

 private:
  [[nodiscard]] const ZipReader::Entry& entry(const std::string& record) const;
  [[nodiscard]] std::string text_of(const std::string& record) const;
  [[nodiscard]] Value payload(Tree& tree, const std::string& folder, Value description);

  ZipReader zip_;
  std::string top_folder_;
  bool is_big_endian_ = false;
  Tree json_;
  Value model_;
  Value weights_;
  /// Tied weights name one record, and must share its Storage.
  std::map<std::string, std::shared_ptr<const Storage>> storages_;
};

}  // namespace ckpt::pt2
