#include "formats/input.hpp"

#include "base/fail.hpp"
#include "codecs/decompress.hpp"
#include "formats/any_folder.hpp"
#include "formats/hub.hpp"
#include "formats/lone_file.hpp"
#include "formats/packed/input.hpp"
#include "formats/salvage.hpp"
#include "io/locations.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

class InputReader {
 public:
  InputReader(Location location, const OpenOptions& options, Reading reading)
      : location_(std::move(location)), options_(options), reading_(reading) {}

  [[nodiscard]] Checkpoint folder(const DirectoryPtr& directory) const {
    return with_inputs(plain_folder(directory), location_);
  }

  [[nodiscard]] Checkpoint index() const {
    const Location parent = parent_of(location_);
    return with_inputs(
        read_folder_by_index(folder_at(parent), base_name(location_.name()), options_, reading_), parent);
  }

  [[nodiscard]] Checkpoint file(const SourcePtr& source, const Surroundings& around) const {
    const std::string head = head_of(*source);
    if (packed::starts_like_packed(head)) return packed_file(source, around);
    if (!starts_like_zstd(head) || starts_like_checkpoint(head))
      return with_inputs(plain_file(source, around), location_);
    Checkpoint out = plain_file(unzstd_to_spill(source), around);
    out.origin.layout += ", in zstd";
    out.origin.compression = "zstd";
    out.origin.files = {{source->name(), source->size()}};
    return with_inputs(std::move(out), location_);
  }

 private:
  static Checkpoint with_inputs(Checkpoint out, const Location& location) {
    Input& input = out.provenance->inputs.emplace_back(Input{location});
    for (const FileEntry& file : out.origin.files) input.files.push_back(in_store_of(location, file.name));
    return out;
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

  [[nodiscard]] Checkpoint packed_file(const SourcePtr& source, const Surroundings& around) const {
    const PackedInput input = open_packed(source, location_, options_.bases, options_.run);
    const FileSet set = input.archive->files();
    Checkpoint out = set.is_folder ? plain_folder(directory_of(set)) : plain_file(set.files.at(""), around);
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
};

}  // namespace

Checkpoint read_input(const Location& location, const OpenOptions& options, Reading reading) {
  const InputReader reader(location, options, reading);
  const std::optional<StoreEntry> entry = location.name().empty() ? std::nullopt : entry_at(location);
  if (entry && entry->kind == StoreEntry::Kind::folder) return reader.folder(folder_at(location));
  const SourcePtr file = file_at(location);
  announce_ends(*file);
  if (is_hub_index(*file)) return reader.index();
  Checkpoint out = reader.file(file, Surroundings(location));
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
