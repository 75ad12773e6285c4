#include "ops/renaming.hpp"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "ops/fixed_averages.hpp"
#include "ops/metadata_names.hpp"
#include "pytorch/copy_names.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// Builds new containers wherever the old ones may be shared with a part that is renamed differently.
class Renamer {
 public:
  Renamer(Tree& tree, Rule rule) : tree_(tree), rule_(std::move(rule)) {}

  void rename_state_dict(Dict& weights) {
    std::vector<Dict::Entry> entries(weights.begin(), weights.end());
    for (Dict::Entry& entry : entries) {
      if (is_weight_entry(entry)) entry.key = renamed(entry.key);
    }
    weights.assign(entries);
    const Value metadata = weights.attributes.get("_metadata");
    if (!metadata.is(Kind::dict)) return;
    weights.attributes = shallow_copy(weights.attributes);
    tree_.set(weights.attributes, "_metadata", renamed_versions(metadata));
  }

  void rename_optimizer(Value optimizer) {
    const Value state = shallow_copy(optimizer.at("state"));
    rename_keys(optimizer.at("state").dict(), state.dict());
    if (is_keyed_by_name(optimizer)) tree_.set(optimizer, "state", state);
    const Value groups = optimizer.at("param_groups");
    const Value new_groups = tree_.collection(groups.kind(), groups.items());
    for (Value& group : new_groups.items()) {
      group = shallow_copy(group);
      for (const std::string_view key : {"params", "param_names"}) {
        const Value names = group.get(key);
        if (!names.is_sequence()) continue;
        const Value new_names = tree_.collection(names.kind(), names.items());
        for (Value& name : new_names.items()) name = renamed(name);
        tree_.set(group, key, new_names);
      }
    }
    tree_.set(optimizer, "param_groups", new_groups);
  }

 private:
  Value renamed(Value name) {
    if (!name.is(Kind::string)) return name;
    std::string text = rule_(name.text());
    if (text == name.text()) return name;
    return name.is_python2_string() ? tree_.python2_string(std::move(text)) : tree_.string(text);
  }

  void rename_keys(const Dict& from, Dict& to) {
    std::vector<Dict::Entry> entries;
    for (const auto& [key, value] : from) entries.push_back({renamed(key), value});
    to.assign(entries);
  }

  Value shallow_copy(Value original) {
    if (!original.is(Kind::dict)) return original;  // an instance of a subclass is changed in place
    const Value copy = original.dict().ordered ? tree_.ordered_dict() : tree_.dict();
    copy.dict().assign({original.dict().begin(), original.dict().end()});
    copy.dict().attributes = original.dict().attributes;
    return copy;
  }

  std::string renamed_module(const std::string& path) const {
    std::string name = rule_(path.empty() ? path : path + '.');
    if (name.ends_with('.')) name.pop_back();
    // A prefix without a dot renames the root's children, and not the root.
    return path.empty() && !rule_(path).ends_with('.') ? path : name;
  }

  Value renamed_versions(Value metadata) {
    const Value result = shallow_copy(metadata);
    result.dict().assign({});
    // A new prefix puts the old root inside new parent modules, which each need a version entry.
    const std::string new_root = renamed_module("");
    for (std::size_t end = 0; !new_root.empty() && end != std::string::npos;
         end = new_root.find('.', end + 1)) {
      const Value plain = tree_.dict();
      tree_.set(plain, "version", Value::integer(1));
      tree_.set(result, new_root.substr(0, end), plain);
    }
    // A wrapper and the module inside it end up with one path: the module's value takes the wrapper's
    // position.
    std::unordered_map<std::string, std::size_t> innermost;
    for (const auto& [key, value] : metadata.dict()) {
      if (!key.is(Kind::string)) {
        result.dict().set(key, value);
        continue;
      }
      const std::string path = renamed_module(key.text());
      std::size_t& depth = innermost[path];
      if (key.text().size() < depth) continue;
      depth = key.text().size();
      tree_.set(result, path, value);
    }
    return result;
  }

  Tree& tree_;
  Rule rule_;
};

Rule for_flat_keys(const Rule& rule) {
  return [rule](std::string_view key) {
    return fmt::format("{}{}{}", key.substr(0, key.find('.') + 1), rule(name_in_flat_key(key)),
                       key.substr(key.rfind('.')));
  };
}

/// The rule for a copy such as an EMA: it translates a key into the model's key, renames that, and translates
/// the result back.
Rule following_rule(const CopyNames& names, const Renaming& model, std::string new_wrappers) {
  return [names, rule = model.rule, wrappers = leading_wrappers(model.names),
          new_wrappers = std::move(new_wrappers)](std::string_view key) {
    const std::optional<CopyNames::Split> parts = names.split(key);
    const bool is_bookkeeping =
        !key.empty() && key.find('.') == std::string_view::npos && names.key_in_model(key) == nullptr;
    if (!parts || is_bookkeeping) return std::string(key);
    std::string name = rule(wrappers + names.model_prefix() + std::string(parts->name));
    for (const std::string& front : {new_wrappers, names.model_prefix()}) {
      if (name.starts_with(front)) name.erase(0, front.size());
    }
    return fmt::format("{}{}{}", parts->lead, name, parts->tail);
  };
}

Renamed describe(const Renaming& renaming, const Names& new_names) {
  Renamed report{.path = renaming.part.path,
                 .optimizer = !renaming.part.is_state_dict(),
                 .names = renaming.names.size()};
  for (auto next = new_names.begin(); const std::string& name : renaming.names) {
    const std::string& result = *next++;
    if (result == name) {
      report.unchanged.push_back(name);
    } else if (report.changed++ == 0) {
      report.example_before = name;
      report.example_after = result;
    }
  }
  return report;
}

/// Throws if the rule gives two names the same result.
void require_no_collision(const Renaming& renaming, const Names& new_names) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<std::string_view, const std::string*> sources(new_names.size(), &arena);
  for (const Dict::Entry& entry : renaming.part.value.dict()) {
    if (renaming.part.is_state_dict() && !is_weight_entry(entry))
      sources.emplace(entry.key.text(), &entry.key.text());
  }
  for (std::size_t index = 0; index < new_names.size(); ++index) {
    const std::string& name = renaming.names[index];
    const auto [entry, is_new] = sources.emplace(new_names[index], &name);
    if (!is_new) {
      bad_request("in {}, \"{}\" and \"{}\" would both become \"{}\"", path_text(renaming.part.path),
                  *entry->second, name, entry->first);
    }
    if (entry->first.empty() && !name.empty()) {
      bad_request("in {}, the key \"{}\" would become empty", path_text(renaming.part.path), name);
    }
  }
}

}  // namespace

std::vector<Renaming> renamable_parts(Value root, const std::string& at) {
  std::vector<Renaming> renamings;
  for (Part& part : parts_at(root, at)) {
    if (part.role == Role::module) continue;
    Tree scratch;
    Names names =
        part.is_state_dict() ? keys_of(state_dict_of(scratch, part)) : names_in_optimizer(part.value);
    if (!names.empty()) renamings.push_back({std::move(part), std::move(names)});
  }
  return renamings;
}

const Renaming* model_with(const Names& names, const std::vector<Renaming>& renamings) {
  for (const Role role : {Role::weights, Role::averaged_weights}) {
    for (const Renaming& model : renamings) {
      const auto has = [&](const std::string& name) { return model.part.value.dict().contains(name); };
      if (model.part.role == role && std::ranges::all_of(names, has)) return &model;
    }
  }
  return nullptr;
}

void let_copies_follow(std::vector<Renaming>& renamings) {
  std::vector<Part> parts;
  for (const Renaming& renaming : renamings) parts.push_back(renaming.part);
  for (Renaming& copy : renamings) {
    if (!copy.part.is_copy()) continue;
    const CopyNames names = CopyNames::best_fits(copy.part, parts).front();
    if (names.model() == nullptr) continue;
    const Renaming& model = renamings[static_cast<std::size_t>(names.model() - parts.data())];
    Names renamed;
    std::ranges::transform(model.names, std::back_inserter(renamed), model.rule);
    if (renamed == model.names) continue;
    // Lightning loads either of its two sets into the same module.
    const bool is_twin = copy.part.role == Role::unaveraged_weights && copy.names == model.names;
    copy.rule = is_twin ? model.rule : following_rule(names, model, leading_wrappers(renamed));
  }
}

RenameReport carry_out(Checkpoint& checkpoint, const std::vector<Renaming>& renamings) {
  Tree& tree = checkpoint.tree;
  RenameReport report;
  for (const Renaming& renaming : renamings) {
    Names new_names(renaming.names.size());
    std::ranges::transform(renaming.names, new_names.begin(), renaming.rule);
    require_no_collision(renaming, new_names);
    if (renaming.part.role == Role::weights)
      require_averages_in_step(
          checkpoint.root, renaming.part, [](std::string_view /*path*/) { return true; }, renaming.rule);
    report.push_back(describe(renaming, new_names));
  }
  const auto model =
      std::ranges::find_if(renamings, [](const Renaming& one) { return one.part.is_state_dict(); });
  if (model != renamings.end())
    checkpoint.metadata = renamed_metadata(checkpoint.metadata, model->names, model->rule);
  for (Names* names : {&checkpoint.provenance->parameter_names, &checkpoint.provenance->buffer_names}) {
    if (const Renaming* owner = model_with(*names, renamings))
      std::ranges::transform(*names, names->begin(), owner->rule);
  }
  for (const auto& [part, names, rule] : renamings) {
    if (part.is_state_dict()) {
      Renamer(tree, rule).rename_state_dict(part.value.dict());
    } else if (is_optimizer_state(part.value)) {
      Renamer(tree, rule).rename_optimizer(part.value);
    } else {
      Renamer(tree, for_flat_keys(rule)).rename_state_dict(part.value.dict());
    }
  }
  return report;
}

}  // namespace ckpt
