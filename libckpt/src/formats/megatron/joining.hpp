// Joins the pieces of tensor-parallel ranks by their names, since the files do not record the axes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ckpt/open_options.hpp"

#include "architectures/name_rules.hpp"

namespace ckpt {

class TensorJoiner {
 public:
  /// One of the `count` pieces of a tensor.
  struct Place {
    std::int64_t index = 0;
    std::int64_t count = 1;
  };

  TensorJoiner(NameRules rules, const OpenOptions& options, Checkpoint& out)
      : rules_(rules), options_(options), out_(out) {}

  /// A second tensor of the same name and place is a copy of the first.
  void add(const std::string& name, Place place, Value value);
  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }
  /// The shape of rank 0's piece, or an empty one.
  [[nodiscard]] Shape piece_shape(const std::string& name) const;

  /// Returns the state dict, in the order in which the names were first added.
  [[nodiscard]] Value state_dict();

 private:
  struct Entry {
    /// The copies of each piece.
    std::map<std::int64_t, std::vector<Tensor>> pieces;
    std::int64_t count = 1;
    Value extra_state;
  };

  [[nodiscard]] Tensor joined(const std::string& name, const Entry& entry);
  /// Nothing for a replica.
  [[nodiscard]] std::optional<Split> split_by_rule(const std::string& name, Cut cut) const;
  [[nodiscard]] bool is_gated(const std::string& name) const;
  [[nodiscard]] Tensor one_of(const std::string& name, const std::vector<Tensor>& copies, bool has_rule);
  void look_for_duplicate(const std::string& name, const std::vector<Tensor>& pieces);
  void judge_differences();

  NameRules rules_;
  const OpenOptions& options_;
  Checkpoint& out_;
  Names order_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> used_globs_;
  Names duplicated_;
  Names differing_replicas_;
  Names differing_without_rule_;
};

}  // namespace ckpt
