#include "ckpt/roles.hpp"

#include "base/text.hpp"
#include "commands.hpp"
#include "commands/json.hpp"
#include "launch.hpp"
#include "pytorch/roles.hpp"
#include "training.hpp"
#include "tree/provenance.hpp"

namespace trainer {
namespace {

using namespace ckpt::cli;
using namespace ckpt::commands;

struct UpdateBnRequest {
  ckpt::Location input;
  Opening opening;
  BatchNormUpdate update;
  Output output;
};

struct UpdateBnResult final : Result {
  [[nodiscard]] Json json() const override {
    return {{"input", input_json(input)},
            {"layers", report.layers},
            {"samples", report.samples},
            {"batches", report.batches},
            {"output", output.json()}};
  }

  InputSummary input;
  BatchNormReport report;
  Written output;
};

UpdateBnResult run(const UpdateBnRequest& request, const Context& context) {
  request.output.validate();
  const BatchNormUpdate& update = request.update;
  const Opener opener(request.opening.aimed_at({.averaged = update.averaged}), context);
  UpdateBnResult result;
  ckpt::Checkpoint& checkpoint = result.keep(opener.open(request.input, request.output.need()));
  result.input = InputSummary(checkpoint);
  for (const ckpt::Location file : {update.model->name(), update.data})
    checkpoint.provenance->inputs.push_back(
        {.location = file, .files = {file}, .role = ckpt::Input::Role::settings});

  // Such an output has room for one set of weights, which must be the updated one.
  const bool keeps_only_average = update.averaged && request.output.need() == Need::weights;
  if (keeps_only_average) ckpt::select_weights(checkpoint, /*averaged=*/true);
  if (!update.averaged && ckpt::choose_weights(checkpoint.root).role == ckpt::Role::weights &&
      ckpt::holds_averaged_part(checkpoint.root, ""))
    checkpoint.warn(
        "the averaged copy of the weights keeps its old statistics; pass --ema to update those instead");

  // An output that would be refused must not cost a pass over the data first.
  Output rehearsal = request.output;
  rehearsal.options.dry_run = true;
  UpdateBnResult ignored;
  std::ignore = rehearsal.write(checkpoint, {.run = context.run}, ignored);

  BatchNormUpdate settled = update;
  settled.averaged = update.averaged && !keeps_only_average;
  with_short_errors([&] { result.report = update_batch_norm(checkpoint, settled); });
  result.output = request.output.write(checkpoint, context, result);
  return result;
}

class UpdateBn final : public UpdateBnCommand {
 public:
  Exit run(Console& console) override {
    if (!model_path_ || !data_) usage_error("--model and --data are required; see 'ckpt update-bn --help'");
    const auto model = std::make_shared<ExportedModel>(*model_path_);
    if (model->traits().mode == ckpt::pt2::Mode::eval)
      usage_error(
          "{} was exported in eval mode, in which batch norm keeps its statistics; export model.train() "
          "instead",
          model->name());
    const BatchNormUpdate update{model, *data_, batch_size_.value_or(model->example_batch_size()), averaged_,
                                 console.threads()};
    const UpdateBnResult& result = console.call(UpdateBnRequest{input_, opening_, update, output_.parsed()});
    if (!console.wants_report()) return Exit::yes;

    const auto count = [](std::int64_t number) { return static_cast<std::uint64_t>(number); };
    console.print("updated {} from {} in {}", ckpt::counted(result.report.layers, "batch norm layer"),
                  ckpt::counted(count(result.report.samples), "sample"),
                  ckpt::counted(count(result.report.batches), "batch", "batches"));
    console.line(written_text(result.output));
    return Exit::yes;
  }
};

}  // namespace

CommandPtr update_bn_command() {
  return std::make_unique<UpdateBn>();
}

}  // namespace trainer
