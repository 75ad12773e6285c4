#include "ops/completeness.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include "architectures/expected_shapes.hpp"
#include "architectures/ties.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/cast.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

struct Misfits {
  Names missing;
  Names unexpected;
  Names resized;

  void add_resized(const std::string& name, const Shape& own, const Shape& wanted) {
    resized.push_back(fmt::format("{} is {} instead of {}", name, shape_text(own), shape_text(wanted)));
  }

  void require_none(std::string_view reference) const {
    Names faults;
    for (const auto& [names, what] : {std::pair(&unexpected, "cannot be placed"),
                                      {&missing, "missing"},
                                      {&resized, "of another shape"}}) {
      if (!names->empty())
        faults.push_back(
            fmt::format("{} {} ({})", counted(names->size(), "tensor"), what, list_some(*names, 8)));
    }
    if (faults.empty()) return;
    Remedies remedies;
    const bool has_new_head = std::ranges::any_of(unexpected, [](const std::string& name) {
      return name.starts_with("score.") || name.starts_with("classifier.") || name.starts_with("qa_outputs.");
    });
    if (has_new_head)
      remedies.push_back({Action::give_base_model,
                          "with a folder whose config.json names the trained model's class in "
                          "\"architectures\", since the run has another head"});
    if (resized.empty() && missing.empty() && !has_new_head)
      remedies.push_back({Action::exclude, "to leave out a tensor that the model does not need",
                          '*' + escaped_for_glob(unexpected.front())});
    if (resized.empty() && unexpected.empty())
      remedies.push_back({Action::give_base_model, "to take frozen weights from the pretrained model"});
    bad_request(std::move(remedies), "the weights do not fit {}: {}", reference, fmt::join(faults, ", and "));
  }
};

Names names_in_either(const TensorMap& weights, const Names& others) {
  Names names = names_of(weights);
  names.insert(names.end(), others.begin(), others.end());
  return names;
}

/// The ties that the config asks for, among the model's names and those of its reference.
std::vector<Tie> ties_of(const HubModel& model, const Names& others) {
  std::vector<Tie> ties = possible_ties(names_in_either(model.weights, others));
  if (ties_embeddings(model.config) == false) std::erase_if(ties, [](const Tie& tie) { return tie.is_head; });
  return ties;
}

/// Gives each end of a tie the other's tensor, if it has none.
void fill_ties(TensorMap& weights, const std::vector<Tie>& ties) {
  for (const Tie& tie : ties) {
    if (weights.contains(tie.copy)) weights.emplace(tie.original, weights.at(tie.copy));
  }
  for (const Tie& tie : ties) {
    if (weights.contains(tie.original)) weights.emplace(tie.copy, weights.at(tie.original));
  }
}

/// The base under the names that it has in the model, which may have gained or lost a head.
TensorMap aligned_with(const TensorMap& base, const TensorMap& weights) {
  const std::string backbone = backbone_of(base);
  TensorMap bare;
  for (const auto& [name, tensor] : base) {
    if (name.starts_with(backbone)) bare.emplace(name.substr(backbone.size()), tensor);
  }
  return std::ranges::max(
      {base, with_prefix(base, backbone_of(weights)), bare}, {}, [&](const TensorMap& choice) {
        return std::ranges::count_if(choice | std::views::keys,
                                     [&](const std::string& name) { return weights.contains(name); });
      });
}

class BaseComparison {
 public:
  BaseComparison(HubModel& model, const HubModel& base, bool has_own_config)
      : model_(model),
        base_config_(base.config),
        base_(has_own_config ? aligned_with(base.weights, model.weights) : base.weights),
        has_own_config_(has_own_config),
        backbone_(is_bare_model(model.config) ? "" : backbone_of(model.weights)) {}

  Names run() {
    require_same_depth();
    fill_ties(model_.weights, ties_of(model_, names_of(base_)));
    if (ties_embeddings(base_config_) != false)
      fill_ties(base_, possible_ties(names_in_either(base_, names_of(model_.weights))));

    Misfits misfits;
    for (const auto& [name, tensor] : model_.weights) {
      if (const auto found = base_.find(name); found == base_.end()) {
        if (!is_new_head(name)) misfits.unexpected.push_back(name);
      } else if (tensor.shape() != found->second.shape() &&
                 !may_be_resized(name, tensor.shape(), found->second.shape())) {
        misfits.add_resized(name, tensor.shape(), found->second.shape());
      }
    }
    Names absent;
    std::ranges::copy_if(base_ | std::views::keys, std::back_inserter(absent), [&](const std::string& name) {
      return !model_.weights.contains(name) && !is_new_head(name);
    });
    if (!misfits.unexpected.empty()) misfits.missing = absent;
    misfits.require_none("the base model");
    take_from_base(absent);
    return absent;
  }

 private:
  void require_same_depth() const {
    const std::optional<std::int64_t> own = model_.config.size_of("num_hidden_layers");
    if (const auto theirs = base_config_.size_of("num_hidden_layers"); own && theirs && own != theirs)
      bad_request(
          "the run's config has {} layers and the base model's has {}, so the run does not come from that "
          "model",
          *own, *theirs);
  }

  [[nodiscard]] bool is_head(const std::string& name) const {
    return !name.starts_with(backbone_) || ('.' + name).find(".pooler.") != std::string::npos;
  }
  [[nodiscard]] bool is_new_head(const std::string& name) const {
    return has_own_config_ && model_.config.architecture() != base_config_.architecture() && is_head(name);
  }

  [[nodiscard]] bool may_be_resized(const std::string& name, const Shape& own, const Shape& theirs) {
    if (name == "final_logits_bias" && own.size() == 2) {
      settle_vocabulary(model_);
      return model_.config.size_of("vocab_size") == own.back();
    }
    if (own.empty() || theirs.empty() ||
        !std::ranges::equal(own | std::views::drop(1), theirs | std::views::drop(1)))
      return false;
    if (const Value classifier = model_.config.get("pretrained_cfg").get("classifier");
        classifier.is(Kind::string) && name.starts_with(classifier.text() + '.')) {
      model_.config.set("num_classes", Value::integer(own.front()));
      for (const char* key : {"label_names", "label_descriptions"}) model_.config.erase(key);
      return true;
    }
    if (base_config_.size_of("vocab_size") != theirs.front()) {
      if (has_own_config_ || !is_head(name)) return is_head(name);
      if (!model_.config.architecture().ends_with("Classification")) return false;
      set_label_count(model_, own.front());
      return true;
    }
    settle_vocabulary(model_);
    return model_.config.size_of("vocab_size") == own.front();
  }

  void take_from_base(const Names& absent) {
    const std::optional<DType> dtype = main_dtype(model_.weights);
    const std::optional<DType> base_dtype = main_dtype(base_);
    const std::optional<std::int64_t> old_vocabulary = base_config_.size_of("vocab_size");
    for (const std::string& name : absent) {
      const Tensor& tensor = base_.at(name);
      if (model_.config.size_of("vocab_size") != old_vocabulary && !tensor.shape().empty() &&
          tensor.shape().front() == old_vocabulary)
        bad_request(
            "the run changed the size of the vocabulary, but did not save {}, which the base model has only "
            "for the old size",
            name);
      model_.weights.emplace(name,
                             dtype && tensor.dtype() == base_dtype ? cast_tensor(tensor, *dtype) : tensor);
    }
  }

  HubModel& model_;
  const ModelConfig& base_config_;
  TensorMap base_;
  bool has_own_config_;
  std::string backbone_;
};

void compare_with_table(HubModel& model, const ShapeMap& expected, bool allows_others) {
  const auto names = expected | std::views::keys;
  fill_ties(model.weights, ties_of(model, {names.begin(), names.end()}));
  Misfits misfits;
  for (const auto& [name, shape] : expected) {
    const auto found = model.weights.find(name);
    if (found == model.weights.end()) {
      misfits.missing.push_back(name);
    } else if (!std::ranges::equal(found->second.shape(), shape, [](std::int64_t own, std::int64_t wanted) {
                 return wanted < 0 || own == wanted;
               })) {
      misfits.add_resized(name, found->second.shape(), shape);
    }
  }
  const bool has_other_head = !is_language_model(model.config) && !is_bare_model(model.config);
  const auto is_in_head = [&](const std::string& name) {
    return has_other_head && !name.starts_with(model.config.family()->backbone);
  };
  for (const std::string& name : model.weights | std::views::keys) {
    if (!allows_others && !expected.contains(name) && !is_in_head(name)) misfits.unexpected.push_back(name);
  }
  if (has_other_head && std::ranges::none_of(model.weights | std::views::keys, is_in_head))
    misfits.missing.push_back("the head of " + model.config.architecture());
  misfits.require_none(
      fmt::format("the {} model that the config describes", model.config.text_of("model_type")));
}

}  // namespace

Completeness complete_model(HubModel& model, const HubModel* base, bool has_own_config) {
  Completeness result;

  if (base != nullptr && !base->weights.empty())
    result = {Reference::base_model, BaseComparison(model, *base, has_own_config).run()};

  const bool has_table = !expected_shapes(model.config).empty();
  if (has_table || (result.checked_against == Reference::none && !has_own_config)) settle_vocabulary(model);
  if (has_table) {
    compare_with_table(model, expected_shapes(model.config),
                       /*allows_others=*/result.checked_against == Reference::base_model);
    if (result.checked_against == Reference::none) result.checked_against = Reference::family_table;
  }
  return result;
}

}  // namespace ckpt
