#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ckpt/value.hpp"

#include "tensor/source.hpp"

namespace ckpt {

/// Decides which storages a torch.save file gets, and where in them each tensor lies.
///
/// Views keep their storage, offset and strides, so whatever was shared stays shared. Any other tensor gets a
/// storage of its own, which only its ties share.
class StorageLayout {
 public:
  struct Record {
    NamedTensor content;
    std::optional<DType> dtype;  ///< nullopt for an untyped storage.
    std::string device;
  };
  struct Placement {
    std::size_t record = 0;
    View view;  ///< Its storage is not set.
  };

  /// With `trim`, the parts of a storage that no tensor uses are dropped.
  StorageLayout(Value root, bool trim);

  [[nodiscard]] const std::vector<Record>& records() const { return records_; }
  /// For a tensor or storage below the root that has data.
  [[nodiscard]] const Placement& placement(Value tensor) const { return placements_.at(tensor.identity()); }

 private:
  struct User {
    std::string path;
    Value value;
  };
  using Users = std::vector<User>;

  void place_views(const Users& users, bool trim);
  void place_range(const Users& users, std::uint64_t begin, std::uint64_t end);
  void place_copies(const Users& users);
  void add_record(const User& user, Tensor content);

  std::vector<Record> records_;
  std::unordered_map<const void*, Placement> placements_;
};

}  // namespace ckpt
