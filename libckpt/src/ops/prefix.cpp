#include "ckpt/prefix.hpp"

#include <algorithm>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/renaming.hpp"
#include "ops/wrappers.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

Unwrapping unwrapping_of(const Names& names, bool anywhere) {
  Unwrapping unwrapping = Unwrapping::of(names);
  if (!anywhere) return unwrapping;
  unwrapping.inner_modules = true;
  // Every leading `module.` is removed too, unless it is the real name of an averaged model's child.
  Names bare;
  for (const std::string& name : names) bare.push_back(unwrapping(name));
  if (average_counter(bare).empty()) unwrapping.leading_modules = std::string::npos;
  return unwrapping;
}

/// An optimizer may hold only the parameters of a submodule called `module`, so its names alone do not show
/// which segments are wrappers. The keys of its model decide.
Rule optimizer_rule(const Names& names, const std::vector<Renaming>& renamings, bool anywhere) {
  if (const Renaming* model = model_with(names, renamings)) return model->rule;
  std::set<std::string> bare_keys;
  for (const Renaming& model : renamings) {
    if (!model.part.is_state_dict()) continue;
    for (const std::string& name : model.names) bare_keys.insert(model.rule(name));
  }
  const std::size_t most = Unwrapping::of(names).leading_modules;
  for (Unwrapping fewer{.inner_modules = anywhere}; fewer.leading_modules < most; ++fewer.leading_modules) {
    if (std::ranges::all_of(names, [&](const std::string& name) { return bare_keys.contains(fewer(name)); }))
      return fewer;
  }
  return unwrapping_of(names, anywhere);
}

/// A DataParallel around one part of a model gives that part a single child, `module`. Some models have
/// such a child of their own, so only the user can tell. Returns a key that has one; empty if none does.
std::string key_with_lone_inner_module(const Names& names) {
  const std::set<std::string_view> sorted(names.begin(), names.end());
  constexpr std::string_view kInner = ".module.";
  for (const std::string_view name : sorted) {
    const std::size_t at = name.find(kInner);
    if (at == std::string_view::npos) continue;
    const std::string parent(name.substr(0, at + 1));
    const std::string_view child = name.substr(0, at + kInner.size());
    const std::string after_parent = std::string(name.substr(0, at)) + '/';  // '/' follows '.'
    if (sorted.lower_bound(parent)->starts_with(child) &&
        std::prev(sorted.lower_bound(after_parent))->starts_with(child))
      return std::string(name);
  }
  return {};
}

/// An EMA class often keeps the model in an attribute called `module`. So `module.` counts as a wrapper only
/// as often as the model's own keys have it.
void keep_module_of_averages(Checkpoint& checkpoint, std::vector<Renaming>& renamings) {
  std::optional<std::size_t> of_model;
  for (const Renaming& model : renamings) {
    if (model.part.role == Role::weights)
      of_model = std::max(of_model.value_or(0), Unwrapping::of(model.names).leading_modules);
  }
  for (Renaming& average : renamings) {
    if (!of_model || !average.part.is_copy() || Unwrapping::of(average.names).leading_modules <= *of_model)
      continue;
    average.rule = Unwrapping{.leading_modules = *of_model};
    checkpoint.note(
        fmt::format("the prefix `module.` was kept in the keys of {}, because an EMA class usually needs it",
                    average.part.path),
        {{Action::rename_subtree, "to remove it", average.part.path}});
  }
}

/// The paths of keys that have the prefix, but are in no state dict.
Names keys_outside_state_dicts(const Checkpoint& checkpoint, const StripOptions& options) {
  const Value root = value_at(checkpoint.root, options.at);
  std::set<const void*> parts;
  for (const Part& part : find_parts(root)) parts.insert(part.value.identity());
  const std::string prefix = options.prefix.value_or(std::string(kModulePrefix));
  Names left;
  walk(root, [&](const Visit& at) {
    if (at.label.starts_with(prefix)) left.push_back(at.path);
    return !at.internal && !parts.contains(at.value.identity());
  });
  return left;
}

void require_prefix(const std::string& prefix) {
  if (prefix.empty()) bad_request("the prefix is empty");
}

[[noreturn]] void refuse_whole_module(const Part& module) {
  bad_request({{Action::weights_only, "to get its state dict"}},
              "{} is a whole pickled module, which has no keys to rename",
              module.path.empty() ? "the checkpoint" : module.path);
}

/// Called when stripping would change no key. Throws unless the reason is that the keys have no wrappers.
void require_nothing_to_strip(const Checkpoint& checkpoint, const std::vector<Renaming>& renamings,
                              const StripOptions& options) {
  for (const Part& part : parts_at(checkpoint.root, options.at)) {
    if (Tree scratch;
        part.role == Role::module && (options.prefix || !wrappers_in(state_dict_of(scratch, part)).empty()))
      refuse_whole_module(part);
  }
  if (const Names left = keys_outside_state_dicts(checkpoint, options); !left.empty())
    unsupported({{Action::make_safe, "if the dict holds NumPy arrays, to turn them into tensors"}},
                "keys such as {} are in a dict without tensors, which is not a state dict",
                list_some(left, 2));
  if (options.prefix)
    bad_request({{Action::inspect, "to see the keys"}}, "no key starts with \"{}\"", *options.prefix);
  for (const Renaming& model : renamings) {
    if (options.keep_inner_modules || !model.part.is_state_dict()) continue;
    if (const std::string key = key_with_lone_inner_module(model.names); !key.empty())
      ambiguous({{Action::strip_anywhere, "to remove it"},
                 {Action::keep_inner_modules, "if it is the name of one of the model's own layers"}},
                "the `module` in \"{}\" may come from a DataParallel around that part of the model", key);
  }
}

bool changes_a_name(const Renaming& renaming) {
  return std::ranges::any_of(renaming.names,
                             [&](const std::string& name) { return renaming.rule(name) != name; });
}

}  // namespace

RenameReport strip_prefix(Checkpoint& checkpoint, const StripOptions& options) {
  if (options.prefix) require_prefix(*options.prefix);
  if (options.prefix && options.anywhere)
    bad_request("removing a given prefix cannot be combined with removing `module` from the middle of keys");
  if (options.keep_inner_modules && options.anywhere)
    bad_request("`module` in the middle of a key cannot be both kept and removed; choose one of the two");
  std::vector<Renaming> renamings = renamable_parts(checkpoint.root, options.at);
  for (Renaming& renaming : renamings) {
    if (options.prefix) {
      renaming.rule = [prefix = *options.prefix](std::string_view name) {
        return std::string(name.substr(name.starts_with(prefix) ? prefix.size() : 0));
      };
    } else if (renaming.part.is_state_dict()) {
      renaming.rule = unwrapping_of(renaming.names, options.anywhere);
    }
  }
  if (!options.prefix && !options.anywhere) keep_module_of_averages(checkpoint, renamings);
  for (Renaming& renaming : renamings) {
    if (!options.prefix && !renaming.part.is_state_dict())
      renaming.rule = optimizer_rule(renaming.names, renamings, options.anywhere);
  }
  if (options.prefix) let_copies_follow(renamings);
  if (std::ranges::none_of(renamings, changes_a_name))
    in_file(checkpoint.origin.name, [&] { require_nothing_to_strip(checkpoint, renamings, options); });
  RenameReport report = carry_out(checkpoint, renamings);
  if (const Names left = keys_outside_state_dicts(checkpoint, options); !left.empty())
    checkpoint.warn(fmt::format("these keys were not renamed, since they are outside any state dict: {}",
                                list_some(left)));
  return report;
}

RenameReport add_prefix(Checkpoint& checkpoint, const AddPrefixOptions& options) {
  require_prefix(options.prefix);
  std::vector<Renaming> renamings = renamable_parts(checkpoint.root, options.at);
  const bool has_model =
      std::ranges::count(renamings, Role::weights, [](const Renaming& one) { return one.part.role; }) > 0;
  for (Renaming& renaming : renamings) {
    if (has_model && renaming.part.is_copy()) continue;
    renaming.rule = [prefix = options.prefix](std::string_view name) { return prefix + std::string(name); };
    if (std::ranges::all_of(renaming.names,
                            [&](const std::string& name) { return name.starts_with(options.prefix); })) {
      checkpoint.warn(fmt::format("every name in {} starts with \"{}\" already, and is now wrapped twice",
                                  path_text(renaming.part.path), options.prefix));
    }
  }
  in_file(checkpoint.origin.name, [&] {
    if (!renamings.empty()) return;
    for (const Part& part : parts_at(checkpoint.root, options.at)) {
      if (part.role == Role::module) refuse_whole_module(part);
    }
    bad_request({{Action::rename_subtree, "to name the dict that holds the weights"}},
                "found no state dict whose keys could get a prefix");
  });
  let_copies_follow(renamings);
  return carry_out(checkpoint, renamings);
}

std::vector<std::string> wrappers_in(Value state_dict) {
  const Names names = keys_of(state_dict);
  Names wrappers(Unwrapping::of(names).leading_modules, "module");
  for (const std::string& name : names) {
    for_each_module_segment(name, [&](std::string_view segment) {
      if (is_wrapper_segment(segment) && std::ranges::count(wrappers, segment) == 0)
        wrappers.emplace_back(segment);
    });
  }
  return wrappers;
}

}  // namespace ckpt
