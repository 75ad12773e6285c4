// `consolidate` and `convert` are one operation: a folder of shards is just another input.
#include "ckpt/ckpt.hpp"

#include "json.hpp"
#include "renaming.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

Json simplified_json(const std::vector<Simplified>& simplified) {
  Json list = Json::array();
  for (const auto& [path, was, became] : simplified) {
    list.push_back({{"path", path}, {"was", was}, {"became", became.empty() ? Json() : Json(became)}});
  }
  return list;
}

void print_simplified(const std::vector<Simplified>& simplified, Console& console) {
  std::map<std::string, std::vector<std::string>> paths;
  for (const auto& [path, was, became] : simplified) {
    paths[became.empty() ? "dropped " + was : fmt::format("simplified {} to {}", was, became)].push_back(
        path_text(path));
  }
  for (const auto& [what, where] : paths) console.print("{}: {}", what, list_some(where, 8));
}

class Convert final : public Command {
 public:
  /// Only `consolidate` can be distributed, and only it refuses a lone shard.
  Convert(Help help, std::optional<Distribution> distribution)
      : help_(std::move(help)), distribution_(std::move(distribution)) {}

  [[nodiscard]] Help help() const override { return help_; }

  void declare(Arguments& arguments) override {
    arguments.required("IN", path_, "A checkpoint file, a folder of shards or a Hub index");
    arguments.option({"--at", "PATH", "Write only what lies at this path, such as 'state/model'"}, at_);
    arguments.flag("--weights-only", weights_only_, "Write the model's bare state dict");
    arguments.flag("--ema", averaged_, "The same, but of the averaged copy");
    arguments.repeated({"--include", "GLOB", "Keep only the entries that match"}, filter_.include);
    arguments.repeated({"--exclude", "GLOB", "Drop the entries that match"}, filter_.exclude);
    arguments.flag("--strip-prefix", strip_, "Remove 'module.' and the other wrappers");
    declare_dtype(arguments, dtype_);
    arguments.choice<bool>("--device", to_cpu_, {{"cpu", true}}, "Make every tensor load on the CPU");
    arguments.flag("--safe", safe_, "Simplify or drop what torch.load refuses with weights_only=True");
    arguments.choice<OptimizerKeys>("--optimizer-keys", arrangement_.keys,
                                    {{"name", OptimizerKeys::name}, {"index", OptimizerKeys::index}},
                                    "Key optimizer state by parameter name, or by position");
    arguments.choice<ParameterOrder>("--param-order", arrangement_.order,
                                     {{"saved", ParameterOrder::saved}, {"model", ParameterOrder::model}},
                                     "The order of each optimizer group's parameters (default: saved)");
    output_.declare(arguments);
    if (distribution_) distribution_->declare(arguments);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    output_.validate();
    if (distribution_) {
      if (distribution_->is_wanted() && output_.format() != OutputFormat::hub)
        usage_error("--distributed needs --format hub, which has files to share out");
      output_.share_among(distribution_->join(input_, console));
    }
    Checkpoint checkpoint = open_input(console);
    if (distribution_ && checkpoint.origin.is_one_shard)
      usage_error("{}: it is one rank's shard; name its folder", path_);
    const Json origin = origin_json(checkpoint);
    const Totals found = summarize(checkpoint.root).totals;
    const std::string found_text = fmt::format("{}, {}, {}", origin_text(checkpoint),
                                               counted(found.tensors, "tensor"), size_text(found.bytes));

    select(checkpoint);
    const std::vector<Simplified> simplified = safe_ ? make_safe(checkpoint) : std::vector<Simplified>();
    const RenameReport renamed = strip_ ? strip_prefix(checkpoint) : RenameReport();
    if (to_cpu_) move_to_cpu(checkpoint);
    const std::optional<CastReport> casts = dtype_ ? std::optional(cast(checkpoint, *dtype_)) : std::nullopt;
    const Saved saved = output_.write(checkpoint, console);
    if (casts) warn_of_overflows(*casts, console);

    if (console.json()) {
      console.result({{"input", origin},
                      {"found", totals_json(found)},
                      {"renamed", renamed_json(renamed)},
                      {"simplified", simplified_json(simplified)},
                      {"cast", casts ? casts->tensors : 0},
                      {"output", output_.json(saved)}});
    } else if (!console.quiet()) {
      console.line(found_text);
      print_simplified(simplified, console);
      if (strip_ && !print_renamed(renamed, console)) console.line("nothing to strip");
      if (casts) console.print("cast {} to {}", counted(casts->tensors, "tensor"), dtype_name(*dtype_));
      console.line(output_.text(saved));
    }
    return Exit::yes;
  }

 private:
  [[nodiscard]] bool takes_weights() const { return weights_only_ || averaged_; }

  [[nodiscard]] Checkpoint open_input(Console& console) const {
    if (takes_weights()) return input_.open(path_, Need::weights, console);
    // The path may well lead to the weights, and if it leads to what was left out it fails.
    return input_.open(path_, at_.empty() ? output_.need() : Need::what_is_settled, console);
  }

  /// Optimizers are arranged first, while the model that names their parameters is still there.
  void select(Checkpoint& checkpoint) const {
    if (keeps_optimizer(checkpoint)) {
      ArrangeOptions arrangement = arrangement_;
      arrangement.parameters = input_.parameters();
      arrange_optimizers(checkpoint, arrangement);
    }
    if (!at_.empty()) select_subtree(checkpoint, at_);
    // Names inside a pickled module exist only once it is a state dict.
    const bool flattens_module =
        output_.need() == Need::weights && find_parts(checkpoint.root, Role::module).size() == 1;
    if (takes_weights() || flattens_module) select_weights(checkpoint, averaged_);
    if (!filter_.empty()) select_entries(checkpoint, filter_);
  }

  [[nodiscard]] bool keeps_optimizer(const Checkpoint& checkpoint) const {
    if (takes_weights() || output_.need() == Need::weights) return false;
    return std::ranges::any_of(find_parts(value_at(checkpoint.root, at_), Role::optimizer),
                               [&](const Part& part) { return !filter_.excludes(part.path); });
  }

  void warn_of_overflows(const CastReport& casts, Console& console) const {
    std::uint64_t elements = 0;
    std::vector<std::string> paths;
    for (const Overflow& overflow : casts.overflows()) {
      elements += overflow.elements;
      paths.push_back(path_text(overflow.path));
    }
    if (elements == 0) return;
    console.own_note({Note::Level::warning, fmt::format("overflow: {} too large for {} in {}",
                                                        counted(elements, "value is", "values are"),
                                                        dtype_name(*dtype_), list_some(paths))});
  }

  Help help_;
  std::optional<Distribution> distribution_;
  std::string path_;
  std::string at_;
  bool weights_only_ = false;
  bool averaged_ = false;
  Filter filter_;
  bool strip_ = false;
  std::optional<DType> dtype_;
  bool to_cpu_ = false;
  bool safe_ = false;
  ArrangeOptions arrangement_;
  Input input_;
  Output output_;
};

}  // namespace

CommandPtr consolidate_command(JoinTeam join) {
  return std::make_unique<Convert>(
      Help{"consolidate",
           "Join FSDP, DeepSpeed or ZeRO shards into one file, optimizer state included",
           {"ckpt consolidate run/step-900 full.pt",
            "ckpt consolidate run/step-900 full.pt --param-order model",
            "ckpt consolidate run model.safetensors --strip-prefix --dtype bfloat16"}},
      Distribution(std::move(join)));
}

CommandPtr convert_command() {
  return std::make_unique<Convert>(
      Help{"convert",
           "Write any checkpoint, or a part of it, as torch.save, safetensors or a Hub folder",
           {"ckpt convert model.pt model.safetensors",
            "ckpt convert last.ckpt small.pt --weights-only --dtype float16",
            "ckpt convert model.pt hub-folder --format hub --max-shard-size 2GB"}},
      std::nullopt);
}

}  // namespace ckpt::cli
