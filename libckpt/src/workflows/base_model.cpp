#include "workflows/base_model.hpp"

#include <cstdlib>

#include "ckpt/open.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/hub.hpp"
#include "io/file_set.hpp"
#include "io/locations.hpp"
#include "workflows/companions.hpp"
#include "workflows/flat_weights.hpp"

namespace ckpt {
namespace {

Location hub_cache() {
  for (const auto& [variable, below] : {std::pair("HF_HUB_CACHE", ""),
                                        {"HF_HOME", "/hub"},
                                        {"XDG_CACHE_HOME", "/huggingface/hub"},
                                        {"HOME", "/.cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): the library sets no variable
    if (value != nullptr && *value != '\0') return std::string(value) + below;
  }
  return {};
}

std::optional<Location> cached_snapshot(const std::string& name) {
  if (!is_plain_relative_path(name)) return std::nullopt;
  const std::size_t at = name.find('@');
  std::string repository = "models--";
  for (const char letter : name.substr(0, at))
    repository += letter == '/' ? std::string("--") : std::string(1, letter);
  const Location folder = hub_cache() / repository;
  const std::string revision = at == std::string::npos ? "main" : name.substr(at + 1);
  const std::string commit(trimmed(text_or_nothing(folder / "refs" / revision)));
  const Location snapshot = folder / "snapshots" / (commit.empty() ? revision : commit);
  return !revision.empty() && is_folder(snapshot) ? std::optional(snapshot) : std::nullopt;
}

Location folder_of_model(const Location& given) {
  if (is_folder(given)) return given;
  if (is_file(given)) {
    if (base_name(given.name()) == kConfigFile) return parent_of(given);
    fail(ErrorKind::bad_request, given.name(), "it is a file; name the model's folder, which has its {}",
         kConfigFile);
  }
  if (const std::optional<Location> snapshot = cached_snapshot(given.name())) return *snapshot;
  fail(ErrorKind::not_found, given.name(),
       "there is no such folder, and no model of that name in the Hub's cache at {}; download it first, as "
       "with `hf download`",
       hub_cache().name());
}

}  // namespace

TensorMap tensor_map_of(const Checkpoint& checkpoint) {
  std::vector<Note> left_out;
  const Safetensors content = flat_weights(checkpoint, left_out);
  Names keys;
  for (const NamedTensor& named : content.tensors) keys.push_back(named.name);
  const Unwrapping bare = Unwrapping::of(keys);
  TensorMap weights;
  for (const auto& [key, tensor] : content.tensors) {
    if (!weights.emplace(bare(key), tensor).second)
      ambiguous("two keys become \"{}\" without their wrappers", bare(key));
  }
  return weights;
}

BaseModel open_base_model(const Location& given, const OpenOptions& options,
                          const std::optional<DequantizeOptions>& dequantizing) {
  const Location location = folder_of_model(given);
  return in_file(location.name(), [&] {
    const Folder folder(folder_at(location));
    if (folder.has_file("model_index.json"))
      bad_request("it is a whole pipeline of diffusers; name the folder of the model inside it, such as {}",
                  (location / "unet").name());
    if (!folder.has_file(kConfigFile))
      bad_request("the folder has no {}, so it is not a pretrained model", kConfigFile);
    BaseModel base{location, folder, {}, {.config = ModelConfig(small_text_in(folder, kConfigFile))}};
    if (!is_hub_folder(folder)) return base;

    base.checkpoint = open(location, {.skip_optimizer = true, .run = options.run, .limits = options.limits});
    if (dequantizing) dequantize(base.checkpoint, *dequantizing);
    base.model.weights = tensor_map_of(base.checkpoint);
    use_saved_names(base.model);
    return base;
  });
}

}  // namespace ckpt
