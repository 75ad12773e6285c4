#include "formats/deepspeed/experts.hpp"

#include <algorithm>
#include <ranges>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace ckpt::deepspeed {
namespace {

constexpr std::string_view kExperts = "experts.deepspeed_experts.";

struct ExpertName {
  std::string_view layer;  // up to and including "deepspeed_moe."
  std::int64_t number = 0;
  std::string_view rest;
};

std::optional<ExpertName> parse(std::string_view name) {
  const std::size_t start = name.find(kExperts);
  if (start == std::string_view::npos) return std::nullopt;
  const std::string_view tail = name.substr(start + kExperts.size());
  const std::size_t dot = std::min(tail.find('.'), tail.size());
  const std::optional<std::int32_t> number = parse_number<std::int32_t>(tail.substr(0, dot));
  return number ? std::optional(ExpertName{name.substr(0, start), *number, tail.substr(dot)}) : std::nullopt;
}

Names expert_files(const Stage& stage) {
  Names names;
  const std::vector<Value>& counts = stage.saved("num_experts").items();
  for (std::int64_t layer = 0; layer < std::ssize(counts); ++layer) {
    for (std::int64_t expert = 0; expert < counts[static_cast<std::size_t>(layer)].as_integer(); ++expert) {
      const auto found = stage.files.experts.find({layer, expert});
      if (found == stage.files.experts.end())
        corrupt("expert file layer_{}_expert_{}_{} is missing", layer, expert, model_file_name(0));
      names.push_back(found->second);
    }
  }
  if (names.size() != stage.files.experts.size()) {
    corrupt("the folder has {} expert files, but the model has {} experts; some files are from another run",
            stage.files.experts.size(), names.size());
  }
  return names;
}

}  // namespace

void add_experts(const Stage& stage) {
  std::map<std::string, std::vector<Dict::Entry>> by_layer;
  for (const std::string& file : expert_files(stage)) {
    for (const Dict::Entry& entry : stage.out.tree.copy(stage.tag.read(file).root).dict()) {
      by_layer[std::string(parse(entry.key.text()).value_or(ExpertName{}).layer)].push_back(entry);
    }
  }
  std::vector<Dict::Entry> entries(stage.weights.dict().begin(), stage.weights.dict().end());
  for (const auto& [layer, experts] : by_layer) {
    const auto gate = std::ranges::find_if(std::views::reverse(entries), [&](const Dict::Entry& entry) {
      return entry.key.text().starts_with(layer);
    });
    entries.insert(gate == entries.rend() ? entries.end() : gate.base(), experts.begin(), experts.end());
  }
  stage.weights.dict().assign(entries);
}

ExpertNames::ExpertNames(Value weights) {
  for (const std::string& name : keys_of(weights)) {
    if (const std::optional<ExpertName> expert = parse(name)) {
      std::int64_t& count = experts_by_layer_[std::string(expert->layer)];
      count = std::max(count, expert->number + 1);
    }
  }
}

std::string ExpertNames::global(const std::string& local, std::int64_t expert_rank,
                                std::int64_t expert_ranks) const {
  if (expert_ranks == 1) return local;
  const std::optional<ExpertName> expert = parse(local);
  const auto count = expert ? experts_by_layer_.find(expert->layer) : experts_by_layer_.end();
  if (!expert || count == experts_by_layer_.end() || count->second % expert_ranks != 0) {
    unsupported(
        "parameter \"{}\" is partitioned among only some of the ranks, but does not belong to an expert of a "
        "DeepSpeed MoE layer",
        local);
  }
  return fmt::format("{}{}{}{}", expert->layer, kExperts,
                     (expert_rank * (count->second / expert_ranks)) + expert->number, expert->rest);
}

}  // namespace ckpt::deepspeed
