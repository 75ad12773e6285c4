#include "commands/average.hpp"

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"

namespace ckpt::cli {
namespace {

class Average final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"average",
            "Average the weights of several checkpoints, and write them as one state dict",
            {"ckpt average epoch-8.pt epoch-9.pt epoch-10.pt -o mean.pt",
             "ckpt average run --last 5 --ema -o mean.pt",
             "ckpt average base.pt tuned.pt -o mix.safetensors --coefficients 0.3 0.7"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.inputs,
                       "Two or more checkpoints, or one run's folder. Tensors that are not floating-point "
                       "are copied from the last one");
    arguments.numbers({"--coefficients", "C",
                       "Weight the inputs by these numbers, one for each. They are divided by their sum"},
                      request_.options.coefficients);
    constexpr std::int64_t kMostInputs = 1'000'000;
    arguments.count({"--last", "K", "Average the last K checkpoints of the run in the folder IN"},
                    request_.last, kMostInputs);
    arguments.count({"--best", "K", "Average its best K checkpoints, by the trainer's own record"},
                    request_.best, kMostInputs);
    declare_selection(arguments, request_.selection);
    output_.declare_as_option(arguments);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    request_.output = output_.parsed();
    // In `--coefficients 1 1 2`, the parser gives the option only the first number.
    std::vector<double>& coefficients = request_.options.coefficients;
    std::erase_if(request_.inputs, [&](const Location& word) {
      const std::optional<double> number =
          coefficients.empty() ? std::nullopt : parse_number<double>(word.name());
      if (number) coefficients.push_back(*number);
      return number.has_value();
    });
    const commands::AverageResult& result = console.call(request_);
    if (console.wants_report()) {
      console.print("averaged the weights of {}", counted(result.inputs.size(), "checkpoint"));
      console.line(written_text(result.output));
    }
    return Exit::yes;
  }

 private:
  commands::AverageRequest request_;
  OutputArguments output_;
};

}  // namespace

CommandPtr average_command() {
  return std::make_unique<Average>();
}

}  // namespace ckpt::cli
