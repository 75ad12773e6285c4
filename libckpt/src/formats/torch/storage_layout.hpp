#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/value.hpp"

#include "base/identity_map.hpp"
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
  [[nodiscard]] NamedTensor take_content(std::size_t record) { return std::move(records_[record].content); }
  /// For a tensor or storage below the root that has data.
  [[nodiscard]] const Placement& placement(Value tensor) const;

 private:
  struct User {
    std::string path;
    Value value;
    std::size_t position = 0;  ///< In placements_.
    std::size_t group = 0;     ///< Of the views that may share a record.
  };
  using Users = std::span<User>;

  void place_views(Users users, bool trim);
  void place_range(Users users, std::uint64_t begin, std::uint64_t end);
  void place_copies(Users users);
  void add_record(User& user, Tensor content);

  std::vector<Record> records_;
  std::vector<Placement> placements_;
  IdentityMap positions_;  // of the tensors, in placements_
};

}  // namespace ckpt
