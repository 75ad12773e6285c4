#include "commands/hash.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands/json.hpp"
#include "io/file_set.hpp"
#include "io/locations.hpp"
#include "ops/select.hpp"
#include "ops/selector.hpp"
#include "ops/sums.hpp"
#include "stores/local_store.hpp"
#include "tree/paths.hpp"

namespace ckpt::commands {
namespace {

/// Broken links are listed, so that hashing them reports the missing file. Links to folders are not followed.
void add_files_below(const Location& folder, std::vector<std::string>& names) {
  const Directory::Listing listing = folder_at(folder)->list();
  std::vector<std::string> entries;
  std::ranges::merge(listing.files, listing.unreadable, std::back_inserter(entries));
  for (const std::string& name : entries) {
    if (entry_at(folder / name).value_or(StoreEntry()).kind != StoreEntry::Kind::special)
      names.push_back((folder / name).name());
  }
  for (const std::string& name : listing.folders) {
    if (!entry_at(folder / name).value_or(StoreEntry()).is_link) add_files_below(folder / name, names);
  }
}

bool is_standard_input(const Location& location) {
  return location.name() == "-";
}

bool names_a_folder(const Location& location) {
  return !location.name().empty() && !is_standard_input(location) && is_folder(location);
}

/// A file's text, or nothing if it is plainly not a list of sums.
std::string text_of(const Location& location) {
  const Stream stream =
      is_standard_input(location) ? standard_input() : location.store()->stream(location.name());
  std::string text;
  std::string block(4 * kKiB, '\0');
  for (std::size_t count = block.size(); count == block.size();) {
    count = stream(writable_bytes_of(block));
    if (text.empty() && block.find('\0') < count) return {};
    text.append(block, 0, count);
  }
  return text;
}

Selection selection_for_digests(Selection selection) {
  selection.weights_only = selection.anywhere || !selection.filter.empty();
  return selection;
}

class Hasher {
 public:
  Hasher(const HashRequest& request, const Context& context)
      : request_(request),
        context_(context),
        opener_(request.opening.aimed_at(request.selection), context),
        selector_(selection_for_digests(request.selection), request.inputs.size()) {
    result_.is_of_weights = request.weights || request.tensors;
    result_.lists_tensors = request.tensors;
  }

  HashResult run() && {
    for (const Location& input : request_.inputs) {
      go_on_after_trouble([&] {
        if (result_.is_of_weights) {
          hash_weights(input);
        } else if (request_.check) {
          check(input);
        } else {
          hash_files(input);
        }
      });
    }
    return std::move(result_);
  }

 private:
  void report(HashEvent event) {
    if (request_.observer) request_.observer(event);
    result_.events.push_back(std::move(event));
  }

  void go_on_after_trouble(const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      result_.has_trouble = true;
      report(error);
    }
  }

  [[nodiscard]] std::string sha256_of(const Location& file) const {
    return is_standard_input(file) ? sha256_of_stream(standard_input(), context_.run)
                                   : sha256_of_file(file, context_.run);
  }

  void hash_files(const Location& input) {
    std::vector<std::string> names;
    names_a_folder(input) ? add_files_below(input, names) : names.push_back(input.name());
    if (names.empty()) fail(ErrorKind::bad_request, input.name(), "the folder has no files");
    std::ranges::sort(names);
    for (const std::string& name : names)
      go_on_after_trouble([&] { report(HashedFile{name, sha256_of(in_store_of(input, name))}); });
  }

  void hash_weights(const Location& input) {
    Checkpoint& checkpoint = opened_.emplace_back(opener_.open_one_of_several(input, Need::weights));
    if (opened_.size() == request_.inputs.size()) opener_.require_options_used(opened_);
    const Selected selected = selector_.apply(checkpoint);
    if (!selection_for_digests(request_.selection).takes_weights()) note_beside_weights(checkpoint);
    for (WeightsDigest& weights : digest_weights(checkpoint, context_.run)) {
      weights.path = weights.path.empty() ? selected.path : join_path(selected.path, weights.path);
      if (selected.is_averaged) weights.role = Role::averaged_weights;
      report(HashedWeights{input.name(), std::move(weights)});
    }
    result_.add_notes(checkpoint.notes);
    // Only its origin is still needed, and there may be many inputs.
    checkpoint.root = {};
    checkpoint.tree = {};
  }

  void check(const Location& input) {
    if (names_a_folder(input))
      fail(ErrorKind::bad_request, input.name(),
           "it is a folder, but a checksum file is needed; name a file such as the folder's SHA256SUMS");
    const SumList list = parse_sums(text_of(input));
    if (list.sums.empty()) {
      check_file(input, digest_that_name_gives(input.name()));
      return;
    }
    if (!list.malformed_lines.empty()) {
      result_.is_yes = false;
      report(Error(ErrorKind::corrupt, input.name(),
                   fmt::format("{} no SHA-256 sum and could not be checked, the first being line {}",
                               counted(list.malformed_lines.size(), "line holds", "lines hold"),
                               list.malformed_lines.front())));
    }
    for (const FileSum& sum : list.sums) check_file(listed_file(input, sum.name), sum.digest);
  }

  /// A remote list has no current folder to start from, so its names are those of the files beside it.
  static Location listed_file(const Location& list, const std::string& name) {
    if (!list.store()->is_remote()) return in_store_of(list, name);
    const Location folder = parent_of(list);
    const std::string inside = name.starts_with(folder.name() + '/')
                                   ? name.substr(folder.name().size() + 1)
                                   : name.substr(name.starts_with("./") ? 2 : 0);
    if (!is_plain_relative_path(inside))
      fail(ErrorKind::corrupt, list.name(), "it refers to \"{}\", which is outside its folder", name);
    return folder / inside;
  }

  static std::string digest_that_name_gives(const std::string& name) {
    constexpr std::size_t kFewestDigits = 4;
    const std::optional<std::string> start = digest_in_name(base_name(name));
    if (!start)
      fail(ErrorKind::bad_request, name,
           "it is not a list of SHA-256 sums, and its name has no hash as in resnet-0676ba61.pth");
    if (start->size() < kFewestDigits)
      fail(ErrorKind::bad_request, name,
           "torch.hub would take \"{}\" in its name for the hash, which is too short to check anything",
           *start);
    return *start;
  }

  void check_file(const Location& file, const std::string& expected) {
    HashedFile hashed{.name = file.name(), .expected = expected};
    try {
      hashed.sha256 = sha256_of(file);
    } catch (const Error& error) {
      report(error);
    }
    result_.is_yes = result_.is_yes && hashed.is_as_expected();
    report(std::move(hashed));
  }

  const HashRequest& request_;
  const Context& context_;
  Opener opener_;
  Selector selector_;
  std::vector<Checkpoint> opened_;
  HashResult result_;
};

Json hashed_json(const HashedFile& file) {
  Json entry = {{"name", file.name}, {"sha256", or_null(file.sha256)}};
  if (file.expected) entry.update({{"expected", *file.expected}, {"ok", file.is_as_expected()}});
  return entry;
}

Json hashed_json(const HashedWeights& weights, bool lists_tensors) {
  const WeightsDigest& whole = weights.digest;
  Json entry = {{"name", weights.name},
                {"path", whole.path},
                {"role", role_name(whole.role)},
                {"digest", whole.digest}};
  if (!lists_tensors) return entry;
  Json& listed = entry["tensors"] = Json::array();
  for (const auto& [name, digest] : whole.tensors) listed.push_back({{"name", name}, {"digest", digest}});
  return entry;
}

}  // namespace

Json HashResult::json() const {
  Json list = Json::array();
  for (const HashEvent& event : events) {
    if (const auto* file = std::get_if<HashedFile>(&event)) list.push_back(hashed_json(*file));
    if (const auto* weights = std::get_if<HashedWeights>(&event))
      list.push_back(hashed_json(*weights, lists_tensors));
  }
  return is_of_weights ? Json{{"scheme", kWeightsDigestScheme}, {"weights", list}} : Json{{"files", list}};
}

HashResult run(const HashRequest& request, const Context& context) {
  const bool is_of_weights = request.weights || request.tensors;
  if (request.check && is_of_weights)
    bad_request("only the sums of whole files can be checked, and not weights digests");
  if (!is_of_weights &&
      (!request.selection.at.empty() || selection_for_digests(request.selection).takes_weights() ||
       !request.opening.is_default()))
    bad_request({{Action::weights_only, "to digest the weights"}},
                "the SHA-256 of a file covers all of its bytes, so the options that select weights or open "
                "shards do not apply");
  return Hasher(request, context).run();
}

}  // namespace ckpt::commands
