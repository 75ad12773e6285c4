#include "ckpt/transfer.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ckpt/prefix.hpp"
#include "ckpt/summary.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/fixed_averages.hpp"
#include "ops/key_pairing.hpp"
#include "ops/metadata_names.hpp"
#include "ops/transfer_optimizer.hpp"
#include "pytorch/copy_names.hpp"
#include "pytorch/name_fitting.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/slot_matching.hpp"
#include "tensor/numbers.hpp"
#include "tensor/pieces.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

TransferReport report_on(Value trained, Value fresh, const KeyPairing& pairing) {
  TransferReport report;
  Tree scratch;
  const Value kept = scratch.list();
  for (const auto& [key, value] : fresh.dict()) {
    const bool is_kept = pairing.source_of(key.text()) != nullptr;
    (is_kept                                  ? report.kept
     : pairing.old_key(key.text()) != nullptr ? report.replaced
                                              : report.added)
        .push_back(key.text());
    if (is_kept) kept.items().push_back(value);
  }
  std::ranges::copy_if(keys_of(trained), std::back_inserter(report.dropped),
                       [&](const std::string& key) { return pairing.new_key(key) == nullptr; });
  report.kept_elements = summarize(kept).totals.elements;
  report.elements = summarize(fresh).totals.elements;
  return report;
}

void require_enough_kept(const TransferReport& report, Value trained, Value fresh,
                         const std::string& fresh_name) {
  if (2 * report.kept_elements >= report.elements) return;
  Remedies remedies;
  const auto partners = fit_names(trained.dict(), fresh.dict(), Fitting::thorough);
  if (std::cmp_greater(
          std::ranges::count_if(partners, [](const auto& partner) { return partner.has_value(); }),
          report.kept.size() + report.replaced.size()))
    remedies.push_back({Action::rename_like, "to change the prefixes", fresh_name});
  remedies.push_back({Action::allow_mostly_new, "if that is intended"});
  bad_request(std::move(remedies),
              "only {} of the {} elements of {} would come from this checkpoint, which is less than half",
              count_text(report.kept_elements), count_text(report.elements), fresh_name);
}

void require_usable_sources(Value trained, Value fresh, const KeyPairing& pairing,
                            const std::string& fresh_name) {
  std::vector<NamedTensor> tensors;
  std::vector<const std::string*> sources;
  for (const auto& [key, value] : fresh.dict()) {
    if (!value.is(Kind::tensor)) continue;
    tensors.push_back({key.text(), value.tensor()});
    if (sources.emplace_back(pairing.source_of(key.text())) == nullptr && !value.tensor().has_data())
      fail(ErrorKind::bad_request, fresh_name,
           "tensor \"{}\" is on the meta device, but its initial values are needed; build the model on the "
           "CPU",
           key.text());
  }
  const auto start_of = [&](const std::string* key) {
    const Tensor& tensor = trained.at(*key).tensor();
    return has_numbers(tensor) ? peek(tensor, 0, 256) : std::vector<double>();
  };
  const std::vector<std::size_t> firsts = first_of_ties(tensors);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const std::string* first = sources[firsts[index]];
    if (firsts[index] != index && first != nullptr && start_of(first) != start_of(sources[index]))
      ambiguous({{Action::exclude, "to drop the one that is not to stay"}},
                "the new model ties \"{}\" and \"{}\", but they differ in this checkpoint", *first,
                *sources[index]);
  }
}

/// Gives a copy of the weights, such as the EMA, the new model's keys inside its own wrappers.
class CopyTransfer {
 public:
  CopyTransfer(Tree& tree, const CopyNames& names, Value fresh, const KeyPairing& pairing)
      : tree_(tree), names_(names), fresh_(fresh), pairing_(pairing) {}

  void run(Dict& copy) {
    // ema-pytorch and torchtitan keep several sets in one dict, each with its own text around the names.
    std::map<std::pair<std::string_view, std::string_view>, Entries> sets;
    for (const Dict::Entry& entry : copy) {
      const std::string* original = names_.key_in_model(entry.key.text());
      if (const std::optional<CopyNames::Split> parts = names_.split(entry.key.text());
          parts && original != nullptr) {
        sets[{parts->lead, parts->tail}].emplace(*original, entry);
      } else {
        entries_.push_back(entry);
      }
    }
    for (const auto& [around, set] : sets) add_set(around.first, around.second, set);
    copy.assign(entries_);
  }

 private:
  /// By the trained model's keys.
  using Entries = std::map<std::string, Dict::Entry>;

  void add_set(std::string_view lead, std::string_view tail, const Entries& set) {
    const Unwrapping bare = Unwrapping::of(keys_of(fresh_));
    const bool has_buffers =
        std::ranges::any_of(set, [](const auto& entry) { return is_batch_norm_statistic(entry.first); }) ||
        set.size() == names_.model()->value.dict().size();
    for (const auto& [key, value] : fresh_.dict()) {
      const std::string name = bare(key.text());
      if (!name.starts_with(names_.model_prefix())) continue;
      const std::string* source = pairing_.source_of(key.text());
      const std::string* old_key = source != nullptr ? source : pairing_.old_key(key.text());
      const auto old = old_key != nullptr ? set.find(*old_key) : set.end();
      if (old == set.end() && (old_key != nullptr || (!has_buffers && is_batch_norm_statistic(name))))
        continue;
      const Value own_key =
          old != set.end() && *old_key == key.text()
              ? old->second.key
              : tree_.string(fmt::format("{}{}{}", lead, name.substr(names_.model_prefix().size()), tail));
      entries_.push_back({own_key, source != nullptr ? old->second.value : untied(value)});
    }
  }

  /// The average starts equal to the new weight, but must not share its storage.
  Value untied(Value value) {
    if (!value.is(Kind::tensor)) return value;
    return tree_.tensor(
        {.tensor = reshaped(value.tensor(), value.tensor().shape()), .device = value.tensor_object().device});
  }

  Tree& tree_;
  const CopyNames& names_;
  Value fresh_;
  const KeyPairing& pairing_;
  std::vector<Dict::Entry> entries_;
};

void transfer_copies(Checkpoint& checkpoint, const Part& model, Value fresh, const KeyPairing& pairing) {
  const std::vector<Part> parts = find_parts(checkpoint.root);
  for (const Part& other : parts) {
    if (other.role == Role::optimizer || other.path == model.path) continue;
    const std::vector<CopyNames> fits =
        other.is_copy() ? CopyNames::best_fits(other, parts) : std::vector<CopyNames>();
    const auto own = std::ranges::find_if(fits, [&](const CopyNames& fit) {
      return fit.model() != nullptr && fit.model()->path == model.path;
    });
    if (own == fits.end()) {
      checkpoint.warn(
          fmt::format("left the weights at {} as they are, since they are not the model's EMA", other.path));
    } else {
      CopyTransfer(checkpoint.tree, *own, fresh, pairing).run(other.value.dict());
    }
  }
}

void transfer_model(Dict& model, Value trained, Value fresh, const KeyPairing& pairing) {
  std::vector<Dict::Entry> entries;
  for (const auto& [key, value] : fresh.dict()) {
    const std::string* source = pairing.source_of(key.text());
    entries.push_back({key, source != nullptr ? trained.at(*source) : value});
  }
  std::ranges::copy_if(model, std::back_inserter(entries), std::not_fn(is_weight_entry));
  model.assign(entries);
  // The versions in `_metadata` are listed by the new model's module names.
  if (model.ordered) model.attributes = fresh.dict().attributes;
}

}  // namespace

TransferReport transfer(Checkpoint& checkpoint, const Checkpoint& fresh, const TransferOptions& options) {
  Tree& tree = checkpoint.tree;
  Tree scratch;
  const Value wanted = tree.copy(
      in_file(fresh.origin.name, [&] { return state_dict_of(scratch, choose_weights(fresh.root)); }));
  add_inputs(checkpoint, fresh);
  return in_file(checkpoint.origin.name, [&] {
    const auto choose_model = [&] { return choose_weights(checkpoint.root, /*averaged=*/false, options.at); };
    if (choose_model().role == Role::module)
      unsupported({{Action::weights_only, "to get its state dict"}},
                  "the model is a whole pickled module, whose layers cannot be changed");
    // The wrappers leave the EMA and the optimizer along with the model.
    const std::string wrappers = leading_wrappers(keys_of(state_dict_of(tree, choose_model())));
    if (!wrappers.empty() && wrappers != leading_wrappers(keys_of(wanted)))
      strip_prefix(checkpoint, {.keep_inner_modules = true});

    const Part model = choose_model();
    const Value trained = state_dict_of(tree, model);
    const KeyPairing pairing(trained, wanted);
    TransferReport report = report_on(trained, wanted, pairing);
    require_usable_sources(trained, wanted, pairing, fresh.origin.name);
    if (!options.allow_mostly_new) require_enough_kept(report, trained, wanted, fresh.origin.name);
    if (report.kept.size() < wanted.dict().size() || !report.dropped.empty())
      require_no_fixed_average(
          checkpoint.root, model, [](std::string_view /*path*/) { return true; }, /*is_renaming=*/false);

    const Provenance& known = *fresh.provenance;
    transfer_optimizers(checkpoint,
                        {trained, wanted, pairing, known.lists_all_buffers ? &known.buffer_names : nullptr},
                        options.parameters);
    transfer_copies(checkpoint, model, wanted, pairing);
    transfer_model(model.value.dict(), trained, wanted, pairing);
    checkpoint.metadata = metadata_for_remaining(checkpoint.metadata, keys_of(wanted));
    return report;
  });
}

}  // namespace ckpt
