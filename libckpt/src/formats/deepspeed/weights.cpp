#include "formats/deepspeed/weights.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/sha256.hpp"
#include "formats/deepspeed/agreement.hpp"
#include "formats/flat_state.hpp"
#include "formats/torch/archive.hpp"
#include "tensor/lost.hpp"
#include "tensor/numbers.hpp"
#include "tensor/pieces.hpp"
#include "tensor/source.hpp"
#include "tree/provenance.hpp"

namespace ckpt::deepspeed {
namespace {

constexpr std::string_view kTiedModules = "tied_modules.";
constexpr std::string_view kLayerFileLost = "its layer's file is missing or damaged";
constexpr std::string_view kFrozenWeightsLost =
    "its file is missing or damaged, so any frozen weights in this layer are lost";

bool is_placeholder(Value stored) {
  return stored.is(Kind::tensor) && stored.tensor().shape() == Shape{0};
}

/// The names that stand for one parameter. A placeholder has no elements to share, but it has a storage.
std::vector<Names> sets_of_twins(Value weights) {
  std::vector<NamedTensor> tensors;
  std::map<const Storage*, Names> placeholders;
  for (const auto& [name, stored] : weights.dict()) {
    if (!stored.is(Kind::tensor)) continue;
    tensors.push_back({name.text(), stored.tensor()});
    if (is_placeholder(stored) && view_of(stored.tensor()) != nullptr)
      placeholders[view_of(stored.tensor())->storage.get()].push_back(name.text());
  }
  std::vector<Names> sets(tensors.size());
  const std::vector<std::size_t> firsts = first_of_ties(tensors);
  for (std::size_t index = 0; index < tensors.size(); ++index)
    sets[firsts[index]].push_back(tensors[index].name);
  for (auto& [storage, names] : placeholders) sets.push_back(std::move(names));
  std::erase_if(sets, [](const Names& names) { return names.size() < 2; });
  return sets;
}

/// A pipeline's state dict has a tied layer once, under `tied_modules`, but its files have it at each use.
void name_tied_layers(const Stage& stage, const std::vector<NamedTensor>& masters) {
  std::map<std::string, std::string> new_prefixes;
  for (const auto& [name, master] : masters) {
    if (!name.starts_with(kTiedModules)) continue;
    const std::size_t end = name.find('.', kTiedModules.size());
    for (const auto& [layer, file] : stage.files.layers) {
      const std::string stored = std::to_string(layer) + name.substr(std::min(end, name.size()));
      const bool is_trained = std::ranges::count(masters, stored, &NamedTensor::name) > 0;
      if (!is_trained && is_copy_of(stage.weights.get(stored), master))
        new_prefixes.emplace(std::to_string(layer), name.substr(0, end));
    }
  }
  std::vector<Dict::Entry> entries(stage.weights.dict().begin(), stage.weights.dict().end());
  for (Dict::Entry& entry : entries) {
    const std::string& name = entry.key.text();
    const auto found = new_prefixes.find(name.substr(0, name.find('.')));
    if (found != new_prefixes.end())
      entry.key = stage.out.tree.string(found->second + name.substr(found->first.size()));
  }
  std::ranges::stable_partition(
      entries, [](const Dict::Entry& entry) { return entry.key.text().starts_with(kTiedModules); });
  stage.weights.dict().assign(entries);
}

/// The trained parameters and the buffers of all pipeline stages.
Names names_in_model_files(const std::vector<Stage>& stages) {
  Names names;
  for (const Stage& stage : stages) {
    if (stage.saved("param_shapes").is_none()) continue;
    for (const Parameters& buffer : flat_buffers_from(stage.saved("param_shapes")))
      std::ranges::transform(buffer, std::back_inserter(names), &Parameter::name);
  }
  std::ranges::copy(stages.front().out.provenance->buffer_names, std::back_inserter(names));
  return names;
}

void require_layer_files(const Stage& stage, const std::vector<NamedTensor>& masters) {
  Names needed = stage.out.provenance->buffer_names;
  if (stage.files.layers.empty()) {
    add_doubt(stage.out, Doubt::Kind::frozen_weights_missing,
              "the pipeline checkpoint has no layer files, so it lacks any frozen weights");
  } else {
    for (const NamedTensor& master : masters) needed.push_back(master.name);
  }
  for (const std::string& name : needed) {
    if (stage.weights.dict().contains(name)) continue;
    if (!stage.tag.is_salvaging()) corrupt("the layer file that holds tensor \"{}\" is missing", name);
    stage.out.tree.set(stage.weights, name, stage.out.tree.tensor(lost_value(std::string(kLayerFileLost))));
    report_loss(stage.out, name.substr(0, name.rfind('.')), std::string(kFrozenWeightsLost));
  }
}

void drop_placeholders(const Stage& stage, const std::map<std::string, Value>& resolved) {
  const Names& buffers = stage.out.provenance->buffer_names;
  std::vector<Dict::Entry> kept;
  Names dropped;
  for (const Dict::Entry& entry : stage.weights.dict()) {
    const std::string& name = entry.key.text();
    if (is_placeholder(entry.value) && !resolved.contains(name) && std::ranges::count(buffers, name) == 0) {
      dropped.push_back(name);
    } else {
      kept.push_back(entry);
    }
  }
  if (dropped.empty()) return;
  stage.weights.dict().assign(kept);
  add_doubt(stage.out, Doubt::Kind::frozen_weights_missing,
            "the checkpoint lacks weights that were frozen or in no optimizer group, among them " +
                list_some(dropped));
}

/// Leaves out each file whose pickle is that of an earlier one.
Names with_distinct_pickles(const Stage& stage, const Names& files) {
  std::vector<std::optional<Sha256::Digest>> digests(files.size());
  Executor(stage.options.run).run(files.size(), [&](std::size_t rank, Workspace& /*workspace*/) {
    try {
      const TorchArchive archive(stage.tag.directory->file(files[rank]));
      digests[rank] = Sha256().add(bytes_of(archive.read("data.pkl"))).finish();
    } catch (const Error&) {
      digests[rank].reset();  // reading the file in full handles the older format, and explains any damage
    }
  });
  std::set<Sha256::Digest> seen;
  Names distinct;
  for (std::size_t rank = 0; rank < files.size(); ++rank) {
    if (!digests[rank] || seen.insert(*digests[rank]).second) distinct.push_back(files[rank]);
  }
  return distinct;
}

}  // namespace

bool is_copy_of(Value stored, const Tensor& master) {
  if (!stored.is(Kind::tensor) || stored.tensor().shape() != master.shape()) return false;
  return std::ranges::equal(
      peek(stored.tensor(), 0, 64), peek(master, 0, 64),
      [&](double rounded, double exact) { return is_rounding_of(rounded, stored.tensor().dtype(), exact); });
}

void add_layers(const std::vector<Stage>& stages) {
  const Stage& first = stages.front();
  std::map<std::int64_t, std::vector<std::pair<std::string, Value>>> layers;
  std::set<std::int64_t> lost;
  for (const auto& [layer, file] : first.files.layers) {
    const auto read = [&] {
      for (const auto& [name, value] : first.out.tree.copy(first.tag.read(file).root).dict())
        layers[layer].emplace_back(fmt::format("{}.{}", layer, name.text()), value);
    };
    if (!first.tag.is_salvaging()) {
      read();
    } else if (!damage_in(read).empty()) {
      lost.insert(layer);
    }
  }
  if (first.tag.is_salvaging() && !first.files.layers.empty()) {
    for (const std::string& name : names_in_model_files(stages)) {
      const std::optional<std::int64_t> layer = parse_number(name.substr(0, name.find('.')));
      if (!layer || (first.files.layers.contains(*layer) && !lost.contains(*layer))) continue;
      lost.insert(*layer);
      layers[*layer].emplace_back(name, first.out.tree.tensor(lost_value(std::string(kLayerFileLost))));
    }
  }
  for (const auto& [name, value] : layers | std::views::values | std::views::join)
    first.out.tree.set(first.weights, name, value);
  for (const std::int64_t layer : lost)
    report_loss(first.out, fmt::format("layer_{:02}", layer), std::string(kFrozenWeightsLost));
}

std::vector<NamedTensor> read_frozen_pieces(const Stage& stage) {
  SavedRanks saved = stage.saved_ranks(stage.files.models, "model");
  const Value shapes = stage.saved("frozen_param_shapes");
  const Parameters frozen = shapes.is_none() ? Parameters() : parameters_from(shapes);
  const auto length_of = [&](const Parameter& parameter) {
    return divide_up(element_count(parameter.shape), stage.ranks());
  };
  // Without frozen parameters only the step is wanted of each file, and most ranks saved the same pickle.
  if (frozen.empty() && !has_losses(saved.losses)) {
    saved.files = with_distinct_pickles(stage, saved.files);
    saved.losses.resize(saved.files.size());
  }
  std::vector<std::vector<Tensor>> by_rank(saved.files.size());
  read_each_rank(stage.tag, saved, stage.options.run, [&](std::size_t rank, Checkpoint& file) {
    const Names both = {stage.model_file.origin.name, file.origin.name};
    require_same_entry({{stage.model_file.root, file.root}, both}, "global_steps");
    for (const Parameter& parameter : frozen) {
      const Tensor& piece =
          by_rank[rank].emplace_back(file.root.at("frozen_param_fragments").at(parameter.name).tensor());
      in_tensor(parameter.name, [&] { require_layout(piece, piece.dtype(), {length_of(parameter)}); });
    }
  });
  std::vector<NamedTensor> whole;
  for (const Parameter& parameter : frozen) {
    auto parts = std::make_shared<std::vector<Tensor>>();
    for (const std::vector<Tensor>& pieces : by_rank) parts->push_back(pieces[whole.size()]);
    whole.push_back({parameter.name, in_tensor(parameter.name, [&] {
                       return striped_or_lost(parts, {.length = length_of(parameter)}, parameter.shape);
                     })});
  }
  return whole;
}

Names replace_lost_masters(Value weights, std::vector<NamedTensor>& masters) {
  Names rounded;
  for (auto& [name, master] : masters) {
    const Value stored = weights.get(name);
    if (!is_lost(master) || !stored.is(Kind::tensor) || stored.tensor().shape() != master.shape() ||
        is_lost(stored.tensor()))
      continue;
    if (stored.tensor().dtype() != master.dtype()) rounded.push_back(name);
    master = stored.tensor();
  }
  return rounded;
}

void put_in_place(const std::vector<Stage>& stages, const std::vector<NamedTensor>& whole) {
  const Stage& first = stages.front();
  Tree& tree = first.out.tree;
  if (first.saved("module").is_none()) {
    name_tied_layers(first, whole);
    require_layer_files(first, whole);
  }
  std::map<std::string, Value> resolved;
  for (const auto& [name, tensor] : whole) {
    const Value stored = first.weights.get(name);
    if (stored.is(Kind::tensor) && !is_placeholder(stored) && !is_lost_value(stored.tensor()) &&
        stored.tensor().shape() != tensor.shape()) {
      corrupt("tensor \"{}\" has the shape {} in the model file, but {} in the optimizer files", name,
              shape_text(stored.tensor().shape()), shape_text(tensor.shape()));
    }
    resolved.emplace(name, tree.tensor(tensor));
  }

  std::vector<Names> twins = sets_of_twins(first.weights);
  for (const Stage& stage : stages) {
    if (stage.saved("shared_params").mapping() == nullptr) continue;
    for (const auto& [alias, name] : stage.saved("shared_params").dict())
      twins.push_back({name.text(), alias.text()});
  }
  for (const Names& names : twins) {
    const auto is_resolved = [&](const std::string& name) { return resolved.contains(name); };
    if (std::ranges::count_if(names, is_resolved) != 1) continue;
    const Value tensor = resolved.at(*std::ranges::find_if(names, is_resolved));
    for (const std::string& name : names) {
      if (first.weights.dict().contains(name)) resolved.emplace(name, tensor);
    }
  }

  if (first.files.has_model_per_rank) drop_placeholders(first, resolved);
  for (const NamedTensor& named : whole) tree.set(first.weights, named.name, resolved.at(named.name));
  for (const auto& [name, tensor] : resolved) tree.set(first.weights, name, tensor);
}

}  // namespace ckpt::deepspeed
