#include "workflows/target.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "ckpt/open.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/any_folder.hpp"
#include "pytorch/roles.hpp"
#include "workflows/packed_neighbours.hpp"

namespace ckpt {
namespace {

/// The files of the inputs, by their identities.
class InputFiles {
 public:
  /// Lists a folder's unread members only if the output lies in that folder, or around it.
  InputFiles(Inputs inputs, const Location& output) : output_(output) {
    for (const auto& [location, files, role] : inputs) {
      std::ranges::for_each(files, [this](const Location& file) { add(file); });
      const bool is_near =
          is_same_file(location, output) || lies_inside(location, output) || lies_inside(output, location);
      if (!is_near || !is_folder(location)) continue;
      for (const std::string& name : member_files(folder_at(location))) add(location / name);
    }
  }

  void require_without(const Location& location, Remedies remedies = {}) const {
    if (const auto entry = entry_at(location); entry && identities_.contains(entry->identity))
      fail(ErrorKind::bad_request, location.name(), std::move(remedies),
           "it is an input; name another output");
  }

 private:
  void add(const Location& file) {
    if (const auto entry = share_names(file, output_) ? entry_at(file) : std::nullopt;
        entry && !entry->identity.empty())
      identities_.insert(entry->identity);
  }

  Location output_;
  std::set<std::string> identities_;
};

void require_parent_folder(const Location& location) {
  if (const Location parent = parent_of(location); !location.store()->is_remote() && !is_folder(parent))
    fail(ErrorKind::not_found, location.name(), "cannot create: there is no folder {}", parent.name());
}

void require_replaceable(const Location& folder, bool has_optimizer) {
  Checkpoint old;
  try {
    old = open(folder, {.allow_partial = true, .allow_mixed = true});
  } catch (const Error& error) {
    bad_request(
        "the output folder must be empty, hold a config.json without weights, or be a checkpoint to replace "
        "({})",
        describe(error, folder.name()));
  }
  if (old.provenance->is_found_inside)
    bad_request(
        "the output folder must be empty, hold a config.json without weights, or be a checkpoint to replace, "
        "but it holds {}",
        old.origin.name);
  if (old.provenance->is_one_of_several)
    bad_request(
        "the output folder holds {} and other checkpoints, and a folder is replaced only if it is a single "
        "checkpoint; name another folder",
        old.origin.name);
  if (holds_optimizer_state(old.root) && !has_optimizer)
    bad_request(
        "the folder holds a run's optimizer state, and the output has none to put in its place; name another "
        "folder");
}

}  // namespace

void require_not_an_input(Inputs inputs, const Location& location, Remedies remedies) {
  if (exists(location)) InputFiles(inputs, location).require_without(location, std::move(remedies));
}

void require_file_target(const Location& location, bool overwrite) {
  const std::string& name = location.name();
  if (name.empty()) bad_request("the output's name is empty");
  const std::optional<StoreEntry> entry = entry_at(location);
  if (entry && entry->is_stream)
    fail(ErrorKind::bad_request, name, "it stands for a stream such as standard output; name a file");
  if (name.ends_with('/') || (entry && entry->kind == StoreEntry::Kind::folder))
    fail(ErrorKind::bad_request, name, "it is a folder; name the file to write");
  if (entry && entry->kind == StoreEntry::Kind::special)
    fail(ErrorKind::bad_request, name, "it is not a regular file");
  if (entry && !overwrite) fail_exists(name);
  require_parent_folder(location);
}

WriteRules rules_for(const Location& output, Inputs inputs, bool sync) {
  WriteRules rules{.name = output.name(), .sync = sync};
  for (const auto& [location, files, role] : inputs) {
    if (role == Input::Role::settings) continue;
    rules.sources.push_back(location);
    std::set<std::string> folders;
    for (const Location& file : files) {
      if (file.name() == location.name()) continue;
      rules.sources.push_back(file);
      if (const Location parent = parent_of(file); folders.insert(parent.name()).second)
        rules.sources.push_back(parent);
    }
  }
  return rules;
}

FileOutput::FileOutput(const Location& location, const WriteRules& rules, const std::string& replaced_version)
    : name_(base_name(location.name())),
      transaction_(location.store()->begin(parent_of(location).name(), rules)) {
  if (!replaced_version.empty()) transaction_->supersede(name_, replaced_version);
  file_ = transaction_->create(name_);
}

std::string FileOutput::commit() {
  file_->finish();
  std::string version = transaction_->staged().at(name_);
  transaction_->commit(name_);
  return version.empty() ? transaction_->staged().at(name_) : version;
}

void write_text(Transaction& transaction, const std::string& name, std::string_view text) {
  const std::unique_ptr<StagedFile> file = transaction.create(name);
  file->reserve(text.size());
  file->write(0, bytes_of(text));
  file->finish();
}

std::vector<std::string> FolderTarget::superseded_names() const {
  const auto names = superseded | std::views::keys;
  return {names.begin(), names.end()};
}

std::unique_ptr<Transaction> FolderTarget::begin(const WriteRules& rules) const {
  std::unique_ptr<Transaction> transaction = location.store()->begin(location.name(), rules);
  for (const auto& [name, version] : superseded) transaction->supersede(name, version);
  return transaction;
}

void FolderTarget::commit(Transaction& transaction, const std::string& last) const {
  transaction.lock();
  if (const DirectoryPtr folder = folder_at(location); is_folder(location) && folder->list() != listing) {
    for (const std::string& name : member_files(folder)) {
      if (!superseded.contains(name) && !std::ranges::binary_search(listing.files, name))
        fail_changed((location / name).name());
    }
  }
  transaction.commit(last);
}

FolderTarget require_folder_target(Inputs inputs, const Location& location, bool overwrite,
                                   bool has_optimizer) {
  if (location.name().empty()) bad_request("the output's name is empty");
  FolderTarget target{.location = location};
  if (!exists(location)) {
    require_parent_folder(location);
    return target;
  }
  in_file(location.name(), [&] {
    if (!is_folder(location)) bad_request("it is a file, and the output is a folder");
    target.listing = folder_at(location)->list();
    if (awaits_weights(target.listing)) return;
    const InputFiles input_files(inputs, location);
    for (const std::string& name : member_files(folder_at(location))) {
      input_files.require_without(location / name);
      target.superseded.emplace(name, version_of(location / name));
    }
    require_replaceable(location, has_optimizer);
    if (!overwrite)
      fail(ErrorKind::exists, {}, {{Action::overwrite, "to replace the checkpoint in it"}},
           "the output exists already");
    require_not_the_only_base(location);
  });
  return target;
}

}  // namespace ckpt
