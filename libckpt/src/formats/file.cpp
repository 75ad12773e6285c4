#include "formats/file.hpp"

#include <algorithm>
#include <array>

#include "ckpt/text.hpp"

#include "codecs/tar.hpp"
#include "codecs/zip_reader.hpp"
#include "formats/safetensors.hpp"
#include "formats/torch/readers.hpp"
#include "io/fail.hpp"
#include "model/bounds.hpp"

namespace ckpt {
namespace {

void read_safetensors_file(const SourcePtr& file, Checkpoint& out) {
  Safetensors content = read_safetensors(file);
  out.root = out.tree.dict();
  for (auto& [name, tensor] : content.tensors)
    out.tree.set(out.root, name, out.tree.tensor(std::move(tensor)));
  out.metadata = std::move(content.metadata);
  out.origin.format = Format::safetensors;
  out.origin.layout = "safetensors";
}

void salvage_safetensors_file(const SourcePtr& file, Checkpoint& out) {
  read_safetensors_file(with_announced_size(file), out);
}

using Read = void (*)(const SourcePtr& file, Checkpoint& out);

struct Reader {
  bool (*recognises)(std::string_view head);
  Read read;
  Read salvage;
};

constexpr auto kReaders = std::to_array<Reader>({
    {starts_like_safetensors, read_safetensors_file, salvage_safetensors_file},
    {starts_like_zip, read_torch_zip, salvage_torch_zip},
    {starts_like_torch_legacy, read_torch_legacy, salvage_torch_legacy},
    {starts_like_tar, read_torch_tar, read_torch_tar},
});

struct Foreign {
  std::string_view start;
  std::string_view explanation;
};

constexpr auto kForeignFiles = std::to_array<Foreign>({
    {"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {"<?xml", "an XML document, probably a server's error reply; download it again"},
    {"<", "an HTML page, probably a server's error or login page; download it again"},
    {"{", "a JSON file, not a checkpoint"},
    {"\x1f\x8b", "a gzip file; unpack it first"},
    {"\x28\xb5\x2f\xfd", "a zstd file; unpack it first"},
    {"\x89"
     "CKZ",
     "a packed file; open it by itself, or `ckpt unpack` it"},
    {"BZh", "a bzip2 file; unpack it first"},
    {"\xfd\x37zXZ", "an xz file; unpack it first"},
    {"GGUF", "a GGUF model, not a PyTorch checkpoint"},
    {"\x89HDF", "an HDF5 file, not a PyTorch checkpoint"},
    {"\x93NUMPY", "a NumPy array, not a PyTorch checkpoint"},
    {"\x80", "a plain pickle, which torch.save did not write"},
});

std::string_view explain_foreign(std::string_view head) {
  if (head.empty()) return "the file is empty";
  if (head.find_first_not_of('\0') == std::string_view::npos)
    return "it starts with zeros; the copy did not finish";
  for (const Foreign& foreign : kForeignFiles) {
    if (trimmed(head).starts_with(foreign.start)) return foreign.explanation;
  }
  if (is_utf8(head) && head.find('\0') == std::string_view::npos) return "a text file, not a checkpoint";
  return "not a checkpoint: it is neither torch.save nor safetensors, or its start is damaged";
}

Checkpoint read_with(Read Reader::* method, const SourcePtr& file) {
  return in_file(file->name(), [&] {
    const std::string head = head_of(*file);
    const auto* reader =
        std::ranges::find_if(kReaders, [&](const Reader& one) { return one.recognises(head); });
    if (reader == kReaders.end()) corrupt("{}", explain_foreign(head));
    Checkpoint out;
    (reader->*method)(file, out);
    // Of a file that is cut off, little may be left beside the tensors that it announces.
    require_bounded(out.root, file->size(), /*counts_elements=*/method == &Reader::read);
    out.origin.name = file->name();
    out.origin.file = file;
    out.origin.files = {{file->name(), file->size()}};
    out.origin.classes = out.tree.global_names();
    return out;
  });
}

}  // namespace

std::string head_of(const ByteSource& file) {
  return file.read(0, std::min<std::uint64_t>(file.size(), 512));
}

bool starts_like_checkpoint(std::string_view head) {
  return std::ranges::any_of(kReaders, [head](const Reader& reader) { return reader.recognises(head); });
}

Checkpoint read_file(const SourcePtr& file) {
  return read_with(&Reader::read, file);
}

Checkpoint salvage_file(const SourcePtr& file) {
  return read_with(&Reader::salvage, file);
}

}  // namespace ckpt
