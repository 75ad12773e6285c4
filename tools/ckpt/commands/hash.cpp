#include "commands/hash.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "ops/sums.hpp"
#include "options.hpp"

namespace ckpt::cli {
namespace {

struct EventPrinter {
  void operator()(const Error& error) const { console.error(error); }

  void operator()(const commands::HashedFile& file) const {
    if (console.json()) return;
    if (!file.expected) {
      console.exact_line(sum_line({file.sha256.value_or(""), file.name}));
    } else if (!file.is_as_expected()) {
      console.line(fmt::format("{}: {}", file.name, file.sha256 ? "FAILED" : "FAILED open or read"),
                   Style::red);
    } else if (!console.quiet()) {
      console.print("{}: OK", file.name);
    }
  }

  void operator()(const commands::HashedWeights& weights) const {
    if (console.json()) return;
    const WeightsDigest& whole = weights.digest;
    console.print("{}  {}{}", whole.digest, weights.name, whole.path.empty() ? "" : "  " + whole.path);
    if (!lists_tensors) return;
    for (const auto& [name, digest] : whole.tensors) console.print("  {}  {}", digest, name);
  }

  Console& console;
  bool lists_tensors;
};

class Hash final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "hash",
        "Print or check the SHA-256 of files, or print a digest of the weights alone",
        {"ckpt hash model.pt run/step-900", "ckpt hash --check SHA256SUMS",
         "ckpt hash --check resnet50-0676ba61.pth", "ckpt hash --weights run/step-900 model.safetensors"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("FILE", request_.inputs, "Files or folders. '-' is standard input");
    arguments.flag(
        "-c,--check", request_.check,
        "Check the files that a list of sums names, or check a file against the hash in its own name");
    arguments.flag(
        "--weights", request_.weights,
        "Print a digest of each model's weights, which is the same in every format, sharding and wrapper");
    arguments.answers(Action::weights_only);
    arguments.flag("--tensors", request_.tensors,
                   "Print the weights digest as --weights does, and also each tensor's digest");
    declare_selection(arguments, request_.selection);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    request_.observer = [&](const commands::HashEvent& event) {
      std::visit(EventPrinter{console, request_.tensors}, event);
    };
    const commands::HashResult& result = console.call(request_);
    return result.has_trouble ? Exit::trouble : exit_of(result);
  }

 private:
  commands::HashRequest request_;
};

}  // namespace

CommandPtr hash_command() {
  return std::make_unique<Hash>();
}

}  // namespace ckpt::cli
