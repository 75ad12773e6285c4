// `consolidate` and `convert` are one operation: a folder of shards is just another input.
#include "ckpt/ckpt.hpp"

#include "json.hpp"
#include "model/roles.hpp"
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
  /// Only `consolidate` can be distributed.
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
    declare_allow_unmatched(arguments, filter_);
    arguments.flag("--strip-prefix", strip_, "Remove 'module.' and the other wrappers");
    declare_inner_modules(arguments, stripping_);
    declare_dtype(arguments, dtype_);
    arguments.flag("--allow-non-finite", casting_.allow_overflow,
                   "Let values that are too large for --dtype overflow");
    arguments.choice<bool>("--device", to_cpu_, {{"cpu", true}}, "Make every tensor load on the CPU");
    arguments.flag("--safe", safe_, "Simplify or drop what torch.load refuses with weights_only=True");
    arguments.choice<OptimizerKeys>("--optimizer-keys", arrangement_.keys,
                                    {{"name", OptimizerKeys::name}, {"index", OptimizerKeys::index}},
                                    "Key optimizer state by parameter name, or by position");
    declare_parameter_order(arguments, arrangement_.order);
    output_.declare(arguments);
    if (distribution_) distribution_->declare(arguments);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    output_.validate();
    if (!strip_ && (stripping_.anywhere || stripping_.keep_inner_modules))
      usage_error("--anywhere and --keep-inner-modules need --strip-prefix");
    if ((takes_weights() || output_.need() == Need::weights) &&
        (arrangement_.keys != OptimizerKeys::as_opened || arrangement_.order != ParameterOrder::automatic))
      usage_error(
          "--optimizer-keys and --param-order are for optimizer state, and this output holds only weights");
    if (distribution_) {
      if (distribution_->is_wanted() && output_.format() != OutputFormat::hub)
        usage_error("--distributed needs --format hub, which has files to share out");
      output_.share_among(distribution_->join(input_, console));
    }
    Checkpoint checkpoint = open_input(console);

    const Json origin = origin_json(checkpoint);
    const Totals found = summarize(checkpoint.root).totals;
    const std::string found_text = fmt::format("{}, {}, {}", origin_text(checkpoint),
                                               counted(found.tensors, "tensor"), size_text(found.bytes));

    select(checkpoint);
    const std::vector<Simplified> simplified = safe_ ? make_safe(checkpoint) : std::vector<Simplified>();
    const RenameReport renamed = strip_ ? strip_prefix(checkpoint, stripping_) : RenameReport();
    if (to_cpu_) move_to_cpu(checkpoint);
    const CastReport casts = dtype_ ? cast(checkpoint, *dtype_, casting_) : CastReport{};
    const Saved saved = output_.write(checkpoint, console);

    if (console.json()) {
      console.result({{"input", origin},
                      {"found", totals_json(found)},
                      {"renamed", renamed_json(renamed)},
                      {"simplified", simplified_json(simplified)},
                      {"cast", casts.tensors},
                      {"output", output_.json(saved)}});
    } else if (!console.quiet()) {
      console.line(found_text);
      print_simplified(simplified, console);
      if (strip_ && !print_renamed(renamed, console)) console.line("nothing to strip");
      if (dtype_) console.print("cast {} to {}", counted(casts.tensors, "tensor"), dtype_name(*dtype_));
      console.line(output_.text(saved));
    }
    return Exit::yes;
  }

 private:
  [[nodiscard]] bool takes_weights() const { return weights_only_ || averaged_; }

  [[nodiscard]] Checkpoint open_input(Console& console) const {
    if (takes_weights()) return input_.open(path_, Need::weights, console);
    // A glob may name the optimizer even where the output has no place for it.
    if (output_.need() == Need::weights)
      return input_.open(path_, at_.empty() && filter_.empty() ? Need::weights : Need::what_is_settled,
                         console);
    if (at_.empty()) return input_.open(path_, Need::everything, console);
    // Optimizer state that is not settled is no obstacle if the path leads to weights.
    Checkpoint checkpoint = input_.open(path_, Need::what_is_settled, console);
    const auto is_the_subtree = [&](const Part& part) { return part.path == plain_path(at_); };
    if (!checkpoint.origin.is_optimizer_left_out ||
        std::ranges::any_of(find_parts(checkpoint.root), is_the_subtree))
      return checkpoint;
    return input_.open(path_, Need::everything, console);
  }

  /// Optimizers are arranged first, while the model that names their parameters is still there.
  void select(Checkpoint& checkpoint) const {
    if (keeps_optimizer(checkpoint)) {
      ArrangeOptions arrangement = arrangement_;
      arrangement.parameters = input_.parameters();
      arrange_optimizers(checkpoint, arrangement);
    } else if (!takes_weights() && output_.need() == Need::everything &&
               find_parts(checkpoint.root, Role::optimizer).empty()) {
      require_no_optimizer_options();
    }
    // Names inside a pickled module exist only once it is a state dict.
    const bool flattens_module = output_.need() == Need::weights &&
                                 find_parts(value_at(checkpoint.root, at_), Role::module).size() == 1;
    if (takes_weights() || flattens_module) {
      select_weights(checkpoint, averaged_, at_);
    } else {
      select_subtree(checkpoint, at_);
    }
    if (!filter_.empty()) select_entries(checkpoint, filter_);
  }

  void require_no_optimizer_options() const {
    if (arrangement_.keys != OptimizerKeys::as_opened || arrangement_.order == ParameterOrder::model ||
        input_.parameters())
      usage_error(
          "{}: it holds no optimizer state of a form that --optimizer-keys, --param-order or --params could "
          "apply to",
          path_);
  }

  [[nodiscard]] bool keeps_optimizer(const Checkpoint& checkpoint) const {
    if (takes_weights() || output_.need() == Need::weights) return false;
    return std::ranges::any_of(find_parts(value_at(checkpoint.root, at_), Role::optimizer),
                               [&](const Part& part) { return !filter_.excludes(part.path); });
  }

  Help help_;
  std::optional<Distribution> distribution_;
  std::string path_;
  std::string at_;
  bool weights_only_ = false;
  bool averaged_ = false;
  Filter filter_;
  bool strip_ = false;
  StripOptions stripping_;
  CastOptions casting_;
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
