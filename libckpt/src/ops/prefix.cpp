#include "ckpt/prefix.hpp"

#include <algorithm>
#include <set>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "io/fail.hpp"
#include "ops/renaming.hpp"

namespace ckpt {
namespace {

Unwrapping unwrapping_of(const Names& names, bool anywhere) {
  Unwrapping unwrapping = Unwrapping::of(names);
  if (!anywhere) return unwrapping;
  unwrapping.inner_modules = true;
  // Every leading `module.` goes too, unless it is the real name of an averaged model's child.
  Names bare;
  for (const std::string& name : names) bare.push_back(unwrapping(name));
  if (average_counter(bare).empty()) unwrapping.leading_modules = std::string::npos;
  return unwrapping;
}

/// An optimizer may hold only parameters of a child called `module`, so its own names cannot say how much of
/// them is wrapper. The model that they belong to decides.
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

void suggest_anywhere(Checkpoint& checkpoint, const std::vector<Renaming>& renamings) {
  for (const Renaming& model : renamings) {
    if (!model.part.is_state_dict()) continue;
    const Unwrapping thorough = unwrapping_of(model.names, true);
    const auto found =
        std::ranges::find_if(model.names, [&](const std::string& name) { return thorough(name) != name; });
    if (found == model.names.end()) continue;
    checkpoint.note(
        fmt::format("\"{}\" has a `module` that not every key starts with; if it is a wrapper, use `ckpt "
                    "strip-prefix --anywhere`",
                    *found));
    return;
  }
}

/// An EMA holds the model as its `module`. Only what the model's own keys have too is a wrapper.
void keep_module_of_averages(Checkpoint& checkpoint, std::vector<Renaming>& renamings) {
  std::optional<std::size_t> of_model;
  for (const Renaming& model : renamings) {
    if (model.part.role == Role::weights)
      of_model = std::max(of_model.value_or(0), Unwrapping::of(model.names).leading_modules);
  }
  for (Renaming& average : renamings) {
    if (!of_model || average.part.role != Role::averaged_weights ||
        Unwrapping::of(average.names).leading_modules <= *of_model)
      continue;
    average.rule = Unwrapping{.leading_modules = *of_model};
    checkpoint.note(
        fmt::format("{0} keeps the `module.` that the model lacks, as an EMA's own; --at {0} strips it",
                    average.part.path));
  }
}

void warn_of_unrecognised_dicts(Checkpoint& checkpoint, const StripOptions& options) {
  const Value root = value_at(checkpoint.root, options.at);
  std::set<const void*> parts;
  for (const Part& part : find_parts(root)) parts.insert(part.value.identity());
  const std::string prefix = options.prefix.value_or(std::string(kModulePrefix));
  Names left;
  walk(root, [&](const Visit& at) {
    if (at.label.starts_with(prefix)) left.push_back(at.path);
    return !at.internal && !parts.contains(at.value.identity());
  });
  if (!left.empty())
    checkpoint.warn(fmt::format("these keys stay, since they are in no state dict: {}", list_some(left)));
}

void require_prefix(const std::string& prefix) {
  if (prefix.empty()) bad_request("the prefix is empty");
}

void note_whole_modules(Checkpoint& checkpoint, const std::string& at) {
  for (const Part& part : find_parts(value_at(checkpoint.root, at), Role::module)) {
    checkpoint.note(fmt::format(
        "{} is a whole pickled module, which has no keys to rename; `ckpt convert --weights-only` "
        "gives its state dict",
        path_text(part.path)));
  }
}

}  // namespace

RenameReport strip_prefix(Checkpoint& checkpoint, const StripOptions& options) {
  if (options.prefix) require_prefix(*options.prefix);
  if (options.prefix && options.anywhere) bad_request("--prefix and --anywhere exclude each other");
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
  RenameReport report = carry_out(checkpoint.tree, renamings);
  warn_of_unrecognised_dicts(checkpoint, options);
  if (std::ranges::all_of(report, [](const Renamed& renamed) { return renamed.changed == 0; })) {
    if (!options.prefix) suggest_anywhere(checkpoint, renamings);
    note_whole_modules(checkpoint, options.at);
  }
  return report;
}

RenameReport add_prefix(Checkpoint& checkpoint, const AddPrefixOptions& options) {
  require_prefix(options.prefix);
  std::vector<Renaming> renamings = renamable_parts(checkpoint.root, options.at);
  const bool has_model =
      std::ranges::count(renamings, Role::weights, [](const Renaming& one) { return one.part.role; }) > 0;
  for (Renaming& renaming : renamings) {
    if (has_model && renaming.part.role == Role::averaged_weights) continue;
    renaming.rule = [prefix = options.prefix](std::string_view name) { return prefix + std::string(name); };
    if (std::ranges::all_of(renaming.names,
                            [&](const std::string& name) { return name.starts_with(options.prefix); })) {
      checkpoint.warn(fmt::format("every name in {} starts with \"{}\" already, and is now wrapped twice",
                                  path_text(renaming.part.path), options.prefix));
    }
  }
  if (renamings.empty()) note_whole_modules(checkpoint, options.at);
  return carry_out(checkpoint.tree, renamings);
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
