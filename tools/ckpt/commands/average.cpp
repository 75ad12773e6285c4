#include "ckpt/average.hpp"

#include "ckpt/select.hpp"
#include "ckpt/text.hpp"

#include "commands.hpp"
#include "json.hpp"
#include "output.hpp"

namespace ckpt::cli {
namespace {

class Average final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"average",
            "Write the mean of several checkpoints' weights as one state dict",
            {"ckpt average epoch-8.pt epoch-9.pt epoch-10.pt -o mean.pt",
             "ckpt average base.pt tuned.pt -o mix.safetensors --coefficients 0.3 0.7"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", paths_, "Two or more checkpoints; integer buffers come from the last");
    arguments.numbers({"--coefficients", "C", "One for each input; they are divided by their sum"},
                      options_.coefficients);
    arguments.option({"--at", "PATH", "Where each input keeps the weights"}, at_);
    output_.declare_as_option(arguments);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    output_.validate();
    std::vector<Checkpoint> inputs;
    std::vector<Origin> opened;
    for (const std::string& path : paths_) {
      Checkpoint& input = inputs.emplace_back(input_.open_one_of_several(path, Need::weights, console));
      select_weights(input, /*averaged=*/false, at_);
      opened.push_back(input.origin);
    }
    input_.require_options_used(opened, console);
    const Saved saved = output_.write(average(inputs, options_), console);
    for (const Checkpoint& input : inputs) console.notes(input.notes);
    if (console.json()) {
      Json origins = Json::array();
      for (const Checkpoint& input : inputs) origins.push_back(origin_json(input));
      console.result({{"inputs", origins}, {"output", output_.json(saved)}});
    } else if (!console.quiet()) {
      console.print("averaged the weights of {}", counted(inputs.size(), "checkpoint"));
      console.line(output_.text(saved));
    }
    return Exit::yes;
  }

 private:
  std::vector<std::string> paths_;
  std::string at_;
  AverageOptions options_;
  Input input_;
  Output output_;
};

}  // namespace

CommandPtr average_command() {
  return std::make_unique<Average>();
}

}  // namespace ckpt::cli
