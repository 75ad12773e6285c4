#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ckpt {

/// Something that the caller can do about an error or a note. Each comment names the option or the function
/// that does it, and what Remedy::value holds.
enum class Action : std::uint8_t {
  // Open the input differently.
  choose_tag,       ///< OpenOptions::tag. The value is a tag.
  choose_step,      ///< OpenOptions::step. The value is a number.
  list_parameters,  ///< OpenOptions::parameters.
  give_world_size,  ///< OpenOptions::world_size.
  give_sharded_by,  ///< OpenOptions::sharded_by.
  give_split,       ///< OpenOptions::splits. The value is an example, as in "fc.weight=0".
  give_base,        ///< OpenOptions::bases.
  allow_partial,    ///< OpenOptions::allow_partial.
  allow_mixed,      ///< OpenOptions::allow_mixed.
  drop_metadata,    ///< OpenOptions::drop_metadata.
  skip_signing,     ///< RemoteOptions::no_sign_request.
  raise_limit,      ///< OpenOptions::limits. The value names the limit, as in "depth=N".

  // Use only a part of the checkpoint.
  choose_subtree,    ///< select_subtree(), or the `at` of select_weights(). The value is a path.
  weights_only,      ///< OpenOptions::skip_optimizer and select_weights().
  choose_submodule,  ///< Selection::submodule. The value is its name.
  exclude,           ///< Filter::exclude. The value is a glob.
  allow_unmatched,   ///< Filter::allow_unmatched.

  // Change the checkpoint.
  make_safe,            ///< make_safe().
  strip_prefix,         ///< strip_prefix().
  strip_anywhere,       ///< StripOptions::anywhere.
  keep_inner_modules,   ///< StripOptions::keep_inner_modules.
  rename_subtree,       ///< The `at` of the functions that rename keys. The value is a path.
  map_keys,             ///< RenameOptions::maps.
  rename_like,          ///< rename_like(). The value is the other checkpoint's name.
  transfer,             ///< transfer(). The value is the new model's name.
  order_parameters,     ///< ArrangeOptions::order. The value is "saved" or "model".
  list_new_parameters,  ///< TransferOptions::parameters.
  give_block_size,      ///< DequantizeOptions::block_size.

  dequantize,  ///< dequantize().

  // Supply what an export needs.
  give_base_model,      ///< The pretrained model's folder or name.
  give_adapter_config,  ///< The adapter_config.json of the run's adapter.
  choose_prefix,        ///< The start of the model's keys. The value is that text.

  // Accept what is refused by default.
  allow_non_finite,  ///< CastOptions::allow_overflow, or `allow_non_finite` for check() and publish().
  accept_zeros,      ///< `accept_zeros` for check(), publish() and recover().
  keep_extra_state,  ///< PublishOptions::keep_extra_state.
  allow_mostly_new,  ///< TransferOptions::allow_mostly_new.

  // Write the output differently.
  overwrite,        ///< SaveOptions::overwrite.
  save_in_place,    ///< save_in_place().
  choose_format,    ///< SaveOptions::format. The value is a name from output_format_name().
  choose_layout,    ///< ReshardOptions::layout. The value is a name from shard_layout_name().
  give_rank_count,  ///< ReshardOptions::world_size.

  // Do something else with the input.
  inspect,  ///< summarize().
  compare,  ///< diff().
  recover,  ///< recover().

};

/// One way to go on. The command line words it as a flag: "pass --tag step900 to open the newest tag".
struct Remedy {
  Action action;
  /// Why or when to do it, as the end of a sentence: "to open the newest tag", "if you trust the file".
  std::string purpose;
  /// The value to use, if the library can suggest one.
  std::string value;
};

/// Alternatives, the most likely one first.
using Remedies = std::vector<Remedy>;

}  // namespace ckpt
