#include "workflows/base_model.hpp"

#include "ckpt/open.hpp"

#include "base/fail.hpp"
#include "formats/hub.hpp"
#include "io/file_set.hpp"
#include "io/locations.hpp"
#include "stores/hub_cache.hpp"
#include "workflows/companions.hpp"
#include "workflows/flat_weights.hpp"

namespace ckpt {
namespace {

std::optional<Location> cached_snapshot(const std::string& name) {
  if (!is_plain_relative_path(name)) return std::nullopt;
  const std::size_t at = name.find('@');
  const Location snapshot =
      hub_snapshot("models/" + name.substr(0, at), at == std::string::npos ? "main" : name.substr(at + 1));
  return !name.ends_with('@') && is_folder(snapshot) ? std::optional(snapshot) : std::nullopt;
}

Location folder_of_model(const Location& given) {
  if (!given.store()->can_list())
    fail(ErrorKind::unsupported, given.name(),
         "a base model is a folder, and a web server's folders cannot be listed; give it on disk, as hf:// "
         "or as s3://");
  if (is_folder(given)) return given;
  if (is_file(given)) {
    if (base_name(given.name()) == kConfigFile) return parent_of(given);
    fail(ErrorKind::bad_request, given.name(), "it is a file; name the model's folder, which has its {}",
         kConfigFile);
  }
  if (const std::optional<Location> snapshot = cached_snapshot(given.name())) return *snapshot;
  if (given.store()->is_remote()) fail(ErrorKind::not_found, given.name(), "there is no such folder");
  fail(ErrorKind::not_found, given.name(),
       "there is no such folder, and no model of that name in the Hub's cache at {}; download it with `hf "
       "download`, or name it as hf://{}",
       hub_cache().name(), given.name());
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
