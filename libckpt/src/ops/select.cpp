#include "ckpt/select.hpp"

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/hidden_averages.hpp"
#include "ops/plain_copy.hpp"
#include "ops/select.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace ckpt {

void select_subtree(Checkpoint& checkpoint, std::string_view path) {
  checkpoint.root = in_file(checkpoint.origin.name, [&] { return value_at(checkpoint.root, path); });
}

void note_beside_weights(Checkpoint& checkpoint) {
  if (!find_parts(checkpoint.root, Role::module).empty()) {
    checkpoint.note(
        "the weights of a pickled module are its parameters and buffers; anything that its own code would "
        "add to state_dict() is not included");
  }
  Names paths;
  bool only_scalars = true;
  for (const auto& [path, tensor] : loose_tensors(checkpoint.root)) {
    paths.push_back(path_text(path));
    only_scalars = only_scalars && tensor.shape().empty();
  }
  if (paths.empty()) return;
  checkpoint.notes.push_back(
      {only_scalars ? Note::Level::info : Note::Level::warning,
       fmt::format("tensors outside a state dict do not count as weights: {}", list_some(paths, 8))});
}

void select_weights(Checkpoint& checkpoint, bool averaged, std::string_view at) {
  in_file(checkpoint.origin.name, [&] {
    if (averaged && !holds_averaged_part(checkpoint.root, at)) {
      if (const std::optional<Value> average = with_hidden_average(checkpoint, at)) {
        checkpoint.root = *average;
        return;
      }
    }
    const Part weights = choose_weights(checkpoint.root, averaged, at);
    const std::vector<Part> parts = find_parts(checkpoint.root);
    if (weights.path != plain_path(at)) checkpoint.note(fmt::format("took the weights at {}", weights.path));
    select_subtree(checkpoint, at);
    note_beside_weights(checkpoint);
    checkpoint.root = state_dict_of(checkpoint.tree, weights);
    Names others = weights.is_state_dict() ? keys_of(weights.value) : Names();
    std::erase_if(others, [&](const std::string& key) { return checkpoint.root.dict().contains(key); });
    if (!others.empty())
      checkpoint.note(fmt::format("left out the entries of the state dict that are not weights: {}",
                                  list_some(others, 8)));
    if (weights.is_copy() ||
        (weights.role == Role::module && (averaged || has_average_counter(checkpoint.root))))
      checkpoint.root = plain_copy(checkpoint, weights, parts, /*must_fit=*/averaged);
  });
}

}  // namespace ckpt
