#include "formats/file.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/table.hpp"
#include "tree/bounds.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

struct Foreign {
  std::string_view start;
  std::string_view explanation;
};

constexpr auto kForeignFiles = std::to_array<Foreign>({
    {"version https://git-lfs", "it is a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {"<?xml", "it is an XML document, probably a server's error reply; download it again"},
    {"<", "it is an HTML page, probably a server's error or login page; download it again"},
    {"{", "it is a JSON file, not a checkpoint"},
    {"\x1f\x8b", "it is a gzip file inside another input; unpack it first"},
    {"\x28\xb5\x2f\xfd", "it is a zstd file; unpack it first"},
    {"\x89"
     "CKZ",
     "it is a packed file inside another input; open it by itself, or unpack it first"},
    {"BZh", "it is a bzip2 file; unpack it first"},
    {"\xfd\x37zXZ", "it is an xz file; unpack it first"},
    {"GGUF", "it is a GGUF model, not a PyTorch checkpoint"},
    {"\x89HDF", "it is an HDF5 file, not a PyTorch checkpoint"},
    {"\x93NUMPY", "it is a NumPy array, not a PyTorch checkpoint"},
    {"\x80", "it is a plain pickle, which torch.save did not write"},
});

std::string_view explain_foreign(std::string_view head) {
  if (head.empty()) return "the file is empty";
  if (head.find_first_not_of('\0') == std::string_view::npos)
    return "the file starts with zeros, so its copy did not finish";
  for (const Foreign& foreign : kForeignFiles) {
    if (trimmed(head).starts_with(foreign.start)) return foreign.explanation;
  }
  if (is_utf8(head) && head.find('\0') == std::string_view::npos)
    return "it is a text file, not a checkpoint";
  return "it is not a checkpoint: it is neither a torch.save nor a safetensors file, or its start is damaged";
}

FileReader::Read function_for(const FileReader& reader, Reading reading) {
  if (reading == Reading::strict) return reader.read;
  return reading == Reading::probe && reader.probe != nullptr ? reader.probe : reader.salvage;
}

}  // namespace

std::string head_of(const ByteSource& file) {
  return file.read(0, std::min<std::uint64_t>(file.size(), kHeadSize));
}

bool starts_like_checkpoint(std::string_view head) {
  return reader_for(head) != nullptr;
}

void announce_ends(const ByteSource& file, std::uint64_t size) {
  file.will_read(0, size);
  file.will_read(file.size() - std::min(file.size(), size), size);
}

void announce_metadata(std::span<const SourcePtr> files) {
  if (files.empty() || !files.front()->has_latency()) return;
  for (const SourcePtr& file : files) announce_ends(*file);
  for (const auto step : {&FileReader::announce_index, &FileReader::announce_metadata}) {
    for (const SourcePtr& file : files) {
      const FileReader* reader = reader_for(head_of(*file));
      // Reading the file reports any damage, with the context that is missing here.
      if (reader != nullptr && reader->*step != nullptr)
        std::ignore = damage_in([&] { (reader->*step)(file); });
    }
  }
  // Readers compare the step counts of several files. Of a single one, they look at one.
  for (const SourcePtr& file : files) {
    const FileReader* reader = files.size() > 1 ? reader_for(head_of(*file)) : nullptr;
    if (reader != nullptr && reader->announce_scalars != nullptr)
      std::ignore = damage_in([&] { reader->announce_scalars(file); });
  }
}

Checkpoint read_file(const SourcePtr& file, Reading reading) {
  return in_file(file->name(), [&] {
    announce_metadata(std::span(&file, 1));
    const std::string head = head_of(*file);
    const FileReader* reader = reader_for(head);
    if (reader == nullptr) corrupt("{}", explain_foreign(head));
    Checkpoint out;
    function_for(*reader, reading)(file, out);
    apply_limits(out.root, file->size());
    out.origin.name = file->name();
    out.origin.files = {{file->name(), file->size()}};
    out.provenance->file = file;
    out.provenance->classes = out.tree.global_names();
    return out;
  });
}

}  // namespace ckpt
