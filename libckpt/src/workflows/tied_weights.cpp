#include "workflows/tied_weights.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"

#include "architectures/ties.hpp"
#include "base/fail.hpp"
#include "tree/provenance.hpp"
#include "workflows/companions.hpp"

namespace ckpt {

void restore_tied_weights(Checkpoint& folder, const Checkpoint& other) {
  if (!folder.provenance->folder || folder.root.mapping() == nullptr) return;
  const Names own = keys_of(folder.root);
  const std::string embedding = embedding_among(own);
  if (embedding.empty()) return;
  std::optional<bool> is_tied;
  // A damaged config must not keep the weights from being compared.
  std::ignore = damage_in([&] {
    is_tied = ties_embeddings(ModelConfig(small_text_in(Folder(folder.provenance->folder), kConfigFile)));
  });
  if (is_tied != true) return;

  Names names = own;
  for (const Part& part : find_parts(other.root, Role::weights)) {
    const Names theirs = keys_of(part.value);
    // The other model may have a prefix, which its embedding shows.
    const std::string their_embedding = embedding_among(theirs);
    if (!their_embedding.ends_with(embedding)) continue;
    const std::string prefix = their_embedding.substr(0, their_embedding.size() - embedding.size());
    for (const std::string& name : theirs) {
      if (name.starts_with(prefix)) names.push_back(name.substr(prefix.size()));
    }
  }
  for (const Tie& tie : possible_ties(names)) {
    if (folder.root.dict().contains(tie.original) && !folder.root.dict().contains(tie.copy))
      folder.tree.set(folder.root, tie.copy, folder.root.at(tie.original));
  }
}

}  // namespace ckpt
