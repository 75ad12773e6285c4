#include "formats/input.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "codecs/decompress.hpp"
#include "formats/any_folder.hpp"
#include "formats/archives.hpp"
#include "formats/hub.hpp"
#include "formats/lone_file.hpp"
#include "formats/packed/input.hpp"
#include "formats/runs/run_folder.hpp"
#include "formats/runs/trainers.hpp"
#include "formats/salvage.hpp"
#include "formats/search.hpp"
#include "formats/table.hpp"
#include "formats/torch/unzipped.hpp"
#include "io/locations.hpp"
#include "pytorch/roles.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// It holds the zip directory of some thousands of tensors.
constexpr std::uint64_t kEndOfOnlyFile = 256 * kKiB;

/// Makes `path` lead from the root to what is the root now.
void put_under(std::string_view path, Checkpoint& checkpoint) {
  for (std::size_t slash = 0; slash != std::string_view::npos; path = path.substr(0, slash)) {
    slash = path.rfind('/');
    const Value parent = checkpoint.tree.dict();
    checkpoint.tree.set(parent, path.substr(slash + 1), std::exchange(checkpoint.root, parent));
  }
}

class InputReader {
 public:
  InputReader(Location location, const OpenOptions& options, Reading reading)
      : location_(std::move(location)), options_(options), reading_(reading) {}

  [[nodiscard]] Checkpoint folder(const DirectoryPtr& directory) const {
    Checkpoint out = with_inputs(any_folder(directory, {}), location_);
    // The files of a checkpoint inside that were not read need protection too.
    if (const Provenance& found = *out.provenance;
        found.is_found_inside && found.folder && out.origin.compression.empty())
      out.provenance->inputs.push_back({in_store_of(location_, found.folder->name())});
    return out;
  }

  [[nodiscard]] Checkpoint index() const {
    const Location parent = parent_of(location_);
    const DirectoryPtr folder =
        parent.store()->can_list() ? folder_at(parent) : folder_named_by_index(location_, options_.run);
    return with_inputs(read_folder_by_index(folder, base_name(location_.name()), options_, reading_), parent);
  }

  /// `member` is a path inside the file, which is then an archive.
  [[nodiscard]] Checkpoint file(const SourcePtr& source, const Surroundings& around,
                                const std::string& member = {}) const {
    if (packed::starts_like_packed(head_of(*source))) return packed_file(source, around, member);
    return with_inputs(any_file(source, around, member), location_);
  }

 private:
  static Checkpoint with_inputs(Checkpoint out, const Location& location) {
    Input& input = out.provenance->inputs.emplace_back(Input{location});
    for (const FileEntry& file : out.origin.files) input.files.push_back(in_store_of(location, file.name));
    return out;
  }

  static Checkpoint out_of(const ByteSource& container, std::string_view kind, Checkpoint out) {
    out.origin.layout += fmt::format(", in {}", kind);
    out.origin.compression = kind;
    out.origin.files = {{container.name(), container.size()}};
    return out;
  }

  [[nodiscard]] Checkpoint any_file(const SourcePtr& source, const Surroundings& around,
                                    const std::string& member) const {
    const std::string head = head_of(*source);
    const bool is_zstd = starts_like_zstd(head);
    if ((is_zstd || starts_like_gzip(head)) && !starts_like_checkpoint(head)) {
      const SourcePtr plain = is_zstd ? unzstd_to_spill(source) : gunzip_to_spill(source);
      return out_of(*source, is_zstd ? "zstd" : "gzip", uncompressed_file(plain, around, member));
    }
    return uncompressed_file(source, around, member);
  }

  [[nodiscard]] Checkpoint uncompressed_file(const SourcePtr& source, const Surroundings& around,
                                             const std::string& member) const {
    const std::optional<Archive> archive = open_archive(source);
    if (!archive && !member.empty())
      fail(ErrorKind::not_found, source->name(),
           "the file is not a tar or zip archive of other files, so it holds no {}", member);
    if (!archive) return plain_file(source, around);
    InputReader inside = *this;
    // An archive can be made to contain itself.
    if (++inside.archives_ > 2)
      fail(ErrorKind::unsupported, source->name(), "the archive lies inside two others; unpack those first");
    return out_of(*source, archive->kind, inside.any_folder(archive->folder, member));
  }

  /// The checkpoint at `member`, or else the folder itself, or else the one checkpoint that it holds.
  [[nodiscard]] Checkpoint any_folder(const DirectoryPtr& directory, const std::string& member) const {
    const Folder listed = in_file(directory->name(), [&] { return Folder(directory); });
    if (!member.empty()) return member_of(listed, member);
    const FolderReader* reader = in_file(listed.name(), [&] { return reader_for(listed); });
    if (reader == nullptr && model_folder_in(listed) != directory) return model_of_step(listed);
    // The Trainer saves its final model into the run's folder, beside the steps.
    if (reader == nullptr || reader->is_mistaken != nullptr || options_.step) {
      if (std::optional<Checkpoint> chosen = from_run(listed)) return std::move(*chosen);
    }
    if (reader != nullptr) {
      try {
        return plain_folder(directory);
      } catch (const Error& error) {
        if (is_external(error) || reader->is_mistaken == nullptr || !reader->is_mistaken(listed)) throw;
      }
    }
    require_no_interrupted_commit(listed);
    return found_in(listed);
  }

  /// Whoever rescues a file, or starts a path with a file's name, means that very file.
  [[nodiscard]] std::optional<Checkpoint> from_run(const Folder& folder) const {
    const std::string at = plain_path(options_.at);
    if (reading_ != Reading::strict || folder.has_file(at.substr(0, at.find('/')))) return std::nullopt;
    return read_run(folder, options_, [&](const std::string& name) {
      return folder.has_file(name) ? any_file(folder.directory->file(name), {}, {})
                                   : model_of_step(folder.folder(name));
    });
  }

  [[nodiscard]] Checkpoint model_of_step(const Folder& step) const {
    const DirectoryPtr inner = model_folder_in(step);
    Checkpoint out = plain_folder(inner);
    if (inner == step.directory) return out;
    out.provenance->is_found_inside = true;
    if (step.has_folder("critic"))
      out.note(fmt::format("opened the actor; the critic is in {}/critic", step.name()));
    return out;
  }

  [[nodiscard]] Checkpoint found_in(const Folder& folder) const {
    const Search found = find_checkpoints(folder);
    const std::string named = chosen_by_name(found, options_);
    for (const Folder& inner : named.empty() ? folders_around_all(folder, found) : std::vector<Folder>()) {
      if (std::optional<Checkpoint> chosen = from_run(inner)) return std::move(*chosen);
    }
    if (named.empty() && (found.paths.size() != 1 || !found.is_complete)) fail_to_choose(folder, found);
    const std::string& path = named.empty() ? found.paths.front() : named;
    Checkpoint out = member_of(folder, path);
    // What is left in a model's folder that lost its weights, such as training_args.bin, is not the
    // checkpoint.
    const auto is_model = [](const Part& part) { return part.role != Role::optimizer; };
    if (named.empty() && archives_ == 0 && std::ranges::none_of(find_parts(out.root), is_model))
      fail_to_choose(folder, found);
    named.empty() ? out.note(fmt::format("opened {}, the only checkpoint in {}", path, folder.name()))
                  : put_under(path, out);
    if (named.empty()) warn_of_absent_files(folder, out);
    out.provenance->is_found_inside = true;
    return out;
  }

  [[nodiscard]] Checkpoint member_of(Folder folder, std::string path) const {
    Surroundings around;
    for (std::size_t slash = 0; (slash = path.find('/')) != std::string::npos; path.erase(0, slash + 1)) {
      around.parent = folder.directory;
      around.folder_name = path.substr(0, slash);
      folder = folder.folder(around.folder_name);
    }
    if (folder.has_folder(path)) return any_folder(folder.directory->folder(path), {});
    around.folder = folder;
    return any_file(folder.directory->file(path), around, {});
  }

  [[nodiscard]] Checkpoint plain_folder(const DirectoryPtr& directory) const {
    return reading_ == Reading::strict ? read_folder(directory, options_)
                                       : salvage_folder(directory, options_, reading_);
  }

  [[nodiscard]] Checkpoint plain_file(const SourcePtr& source, const Surroundings& around) const {
    if (const std::string name = base_name(source->name()); name.ends_with(".distcp") || name == ".metadata")
      fail(ErrorKind::bad_request, source->name(), "the file is a part of a DCP checkpoint; open its folder");
    Checkpoint out = read_file(source, reading_);
    const auto look_around = [&] { doubt_if_one_shard(out, around, options_); };
    if (reading_ == Reading::strict) {
      look_around();
    } else {
      std::ignore = damage_in(look_around);
    }
    return out;
  }

  [[nodiscard]] Checkpoint packed_file(const SourcePtr& source, const Surroundings& around,
                                       const std::string& member) const {
    const PackedInput input = open_packed(source, location_, options_.bases, options_.run, reading_);
    const FileSet set = input.archive->files();
    Checkpoint out = set.is_folder ? any_folder(directory_of(set), member)
                                   : uncompressed_file(set.files.at(""), around, member);
    if (input.is_index_rebuilt)
      out.warn(
          fmt::format("the index at the end of {} is missing or damaged, so only the whole blocks before the "
                      "damage were read",
                      source->name()));
    out.origin.layout += ", packed";
    out.origin.compression = "ckz";
    out.origin.files = input.files;
    out.provenance->is_packed = true;
    out.provenance->inputs = input.inputs;
    return out;
  }

  Location location_;
  const OpenOptions& options_;
  Reading reading_;
  int archives_ = 0;  // around what is being read
};

/// The file that a path leads through, as bundle.tar/model.pt does through bundle.tar.
std::optional<Location> file_on_the_way_to(const Location& location) {
  const std::string& name = location.name();
  for (std::size_t slash = name.find('/', 1); slash != std::string::npos; slash = name.find('/', slash + 1)) {
    // Each question costs a request, and a web server has a page for most folders.
    const auto is_archive = [&](std::string_view end) { return name.substr(0, slash).ends_with(end); };
    if (location.store()->is_remote() &&
        std::ranges::none_of(std::array{".tar", ".zip", ".gz", ".tgz", ".zst", ".ckz", ".nemo"}, is_archive))
      continue;
    if (Location start = in_store_of(location, name.substr(0, slash)); is_file(start)) return start;
  }
  return std::nullopt;
}

}  // namespace

Checkpoint read_input(const Location& location, const OpenOptions& options, Reading reading) {
  const InputReader reader(location, options, reading);
  const std::optional<StoreEntry> entry = location.name().empty() ? std::nullopt : entry_at(location);
  if (entry && entry->kind == StoreEntry::Kind::folder) return reader.folder(folder_at(location));
  if (const std::optional<Location> archive = entry ? std::nullopt : file_on_the_way_to(location))
    return InputReader(*archive, options, reading)
        .file(file_at(*archive), {}, plain_path(location.name().substr(archive->name().size())));
  const SourcePtr file = file_at(location);
  announce_ends(*file, kEndOfOnlyFile);
  if (is_hub_index(*file)) return reader.index();
  const Surroundings around(location);
  if (base_name(location.name()) == "data.pkl" && around.folder && is_unzipped_torch(*around.folder))
    return InputReader(parent_of(location), options, reading).folder(around.folder->directory);
  Checkpoint out = reader.file(file, around);
  out.provenance->replaceable_file = location;
  out.provenance->file_version = entry.value_or(StoreEntry()).version;
  return out;
}

// A source may well be a local file under its name, which then has to be protected like any other input.

Checkpoint read_input(const SourcePtr& file, const OpenOptions& options) {
  announce_ends(*file);
  return InputReader(file->name(), options, Reading::strict).file(file, {});
}

Checkpoint read_input(const DirectoryPtr& folder, const OpenOptions& options) {
  return InputReader(folder->name(), options, Reading::strict).folder(folder);
}

}  // namespace ckpt
