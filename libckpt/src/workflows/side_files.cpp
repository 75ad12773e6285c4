#include "workflows/side_files.hpp"

#include "base/text.hpp"
#include "formats/file.hpp"
#include "formats/ranks/families.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

std::optional<Checkpoint> read_side_file(const Directory& folder, const std::string& name) {
  const SourcePtr file = folder.file(name);
  const bool may_be_other = (name.ends_with(".bin") || name.ends_with(".pkl")) && !is_named_for_model(name) &&
                            !is_named_for_optimizer(name) && !name.starts_with("adapter_model");
  if (may_be_other && file->size() > 0 && !starts_like_checkpoint(head_of(*file))) return std::nullopt;
  return read_file(file);
}

void add_side_files(Checkpoint& first, Checkpoint& second) {
  if (!first.provenance->folder || !second.provenance->folder || first.origin.format != second.origin.format)
    return;
  for (Checkpoint* side : {&first, &second}) {
    if (!side->provenance->side_files.empty())
      side->note("compared the files beside it too: " + list_some(side->provenance->side_files));
    for (const std::string& name : side->provenance->side_files) {
      if (const std::optional<Checkpoint> file = read_side_file(*side->provenance->folder, name))
        side->tree.set(side->root, name, side->tree.copy(file->root));
    }
  }
}

}  // namespace ckpt
