// May the output go there? These checks run before any long work. The transaction's commit holds them to the
// last moment.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/locations.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

using Inputs = std::span<const Input>;

/// Throws if `location` is a file of one of the inputs, read or not, under whatever name.
void require_not_an_input(Inputs inputs, const Location& location, Remedies remedies = {});

/// Throws unless a file may be written at `location`.
void require_file_target(const Location& location, bool overwrite);

/// The rules for an output that is made from the inputs, and so may be no more readable than they are.
[[nodiscard]] WriteRules rules_for(const Location& output, Inputs inputs, bool sync);

/// One output file, which appears at commit() and otherwise not at all.
class FileOutput {
 public:
  /// `replaced_version` is the only file that may be replaced, or is empty if none may.
  FileOutput(const Location& location, const WriteRules& rules, const std::string& replaced_version);

  [[nodiscard]] StagedFile& sink() { return *file_; }
  /// Returns the version of the new file.
  std::string commit();

 private:
  std::string name_;
  std::unique_ptr<Transaction> transaction_;
  std::unique_ptr<StagedFile> file_;
};

/// Stages a small file.
void write_text(Transaction& transaction, const std::string& name, std::string_view text);

struct FolderTarget {
  Location location;
  /// The files of the checkpoint that is in the folder now, with their versions. All else there is kept.
  std::map<std::string, std::string> superseded;
  /// What the folder held when it was judged. It is empty for a new one.
  Directory::Listing listing;

  [[nodiscard]] std::vector<std::string> superseded_names() const;
  [[nodiscard]] std::unique_ptr<Transaction> begin(const WriteRules& rules) const;
  /// Throws instead if another checkpoint has arrived in the folder, which would leave a mixture.
  void commit(Transaction& transaction, const std::string& last) const;
};

/// Throws unless `location` is new, holds no weights yet, or with `overwrite` is another checkpoint than the
/// inputs. A checkpoint with optimizer state gives way only to an output for which `has_optimizer` is true.
[[nodiscard]] FolderTarget require_folder_target(Inputs inputs, const Location& location, bool overwrite,
                                                 bool has_optimizer);

}  // namespace ckpt
