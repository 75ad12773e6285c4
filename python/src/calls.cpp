// A call's keywords arrive as a command line, so Python and the shell parse, default and advise alike.
#include "calls.hpp"

#include <array>

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "commands.hpp"
#include "definition.hpp"
#include "errors.hpp"
#include "from_python.hpp"
#include "input.hpp"
#include "interruptible.hpp"
#include "options.hpp"
#include "output.hpp"
#include "parse.hpp"
#include "tensors.hpp"

namespace ckpt::python {
namespace {

using cli::Argument;
using cli::CommandPtr;
using Words = std::vector<nb::bytes>;

class Open final : public cli::Command {
 public:
  /// A loader that pairs optimizer state by name does not need its order to be settled.
  Open(Checkpoint& opened, bool pairs_by_name) : opened_(opened) {
    if (pairs_by_name) request_.arrangement.order = ParameterOrder::any;
  }

  [[nodiscard]] cli::Help help() const override { return {"open"}; }

  void declare(cli::Arguments& arguments) override {
    arguments.required("IN", request_.input, cli::kInputHelp);
    arguments.flag("--weights", request_.selection.weights_only, "Take only the model's weights");
    arguments.answers(Action::weights_only);
    declare_selection(arguments, request_.selection);
    declare_changes(arguments, request_);
    declare_opening(arguments, request_.opening);
  }

  cli::Exit run(cli::Console& console) override {
    opened_ = open_converted(request_, console.context());
    console.notes(opened_.notes);
    return cli::Exit::yes;
  }

 private:
  Checkpoint& opened_;
  commands::ConvertRequest request_;
};

class Save final : public cli::Command {
 public:
  explicit Save(Pickled pickled) : pickled_(std::move(pickled)) {}

  [[nodiscard]] cli::Help help() const override { return {"save"}; }

  void declare(cli::Arguments& arguments) override { output_.declare_without_in_place(arguments); }

  cli::Exit run(cli::Console& console) override {
    commands::Output output = output_.parsed();
    output.validate();
    // Like torch.save, it keeps whole storages. Lazy tensors are often a few of a large storage's many.
    output.options.trim_storages = !pickled_.lazy_tensors.empty();
    Checkpoint checkpoint = checkpoint_from(pickled_, *output.location);
    if (output.need() == commands::Need::weights) require_only_tensors(checkpoint);
    commands::ConvertResult result;
    std::ignore = output.write(checkpoint, console.context(), result);
    console.notes(result.notes);
    return cli::Exit::yes;
  }

 private:
  Pickled pickled_;
  cli::OutputArguments output_;
};

std::vector<CommandPtr> all_commands() {
  return cli::checkpoint_commands([]() -> Team { bad_request("only the program can be distributed"); });
}

/// Returns (whether the answer is yes, the JSON, the notes, the errors after which the command went on).
nb::tuple invoke(std::span<const CommandPtr> commands, const Words& words, nb::handle progress) {
  std::vector<std::string> line;
  for (const nb::bytes& word : words) line.emplace_back(word.c_str(), word.size());
  cli::Settings settings;
  const cli::Invocation invocation = cli::parse(line, commands, settings);
  if (invocation.command == nullptr) bad_request("the arguments name no command");
  settings.json = true;
  cli::Host host;
  cli::Exit exit = cli::Exit::trouble;
  try {
    run_interruptibly(
        [&](const RunOptions& run) {
          host.cancel = run.cancel;
          host.progress = run.progress;
          cli::Console console(settings, invocation.arguments, &host);
          exit = invocation.command->run(console);
          host.results.clear();
        },
        progress);
  } catch (const Error& error) {
    set_exception(error, invocation.arguments);
    throw nb::python_error();
  }
  nb::list notes;
  for (const Note& note : host.notes)
    notes.append(nb::make_tuple(note.level == Note::Level::warning, decoded(note.text, "backslashreplace")));
  nb::list errors;
  for (const Error& error : host.errors) errors.append(exception_for(error, invocation.arguments));
  return nb::make_tuple(exit == cli::Exit::yes, decoded(host.output), notes, errors);
}

nb::tuple open_checkpoint(const Words& words, bool pairs_by_name, nb::handle progress) {
  const auto opened = std::make_shared<Checkpoint>();
  const nb::tuple outcome =
      invoke(std::array<CommandPtr, 1>{std::make_unique<Open>(*opened, pairs_by_name)}, words, progress);
  return nb::make_tuple(Node{opened, opened->root}, outcome);
}

nb::tuple save_pickled(const Words& words, const nb::bytes& pickle, std::vector<NamedTensor> storages,
                       std::vector<Node> lazy_tensors, nb::handle progress) {
  Pickled pickled{borrowed_memory(bytes_of(std::string_view(pickle.c_str(), pickle.size()))),
                  std::move(storages), std::move(lazy_tensors)};
  return invoke(std::array<CommandPtr, 1>{std::make_unique<Save>(std::move(pickled))}, words, progress);
}

nb::dict description_of(const Argument& argument) {
  using Arity = Argument::Arity;
  nb::dict facts;
  facts["name"] = argument.name;
  facts["value_name"] = argument.value_name;
  facts["help"] = argument.help;
  facts["choices"] = argument.choices;
  facts["is_flag"] = argument.arity == Arity::none;
  facts["is_repeated"] = argument.arity == Arity::repeated || argument.arity == Arity::numbers;
  facts["may_be_left_out"] = argument.arity == Arity::one_or_none;
  return facts;
}

/// By name, each command's purpose and arguments.
nb::dict describe_commands() {
  Checkpoint unused;
  std::vector<CommandPtr> commands = all_commands();
  commands.push_back(std::make_unique<Open>(unused, false));
  commands.push_back(std::make_unique<Save>(Pickled()));
  nb::dict described;
  for (const CommandPtr& command : commands) {
    cli::Settings settings;
    const cli::Definition definition(*command, settings);
    nb::list arguments;
    for (const Argument& argument : definition.arguments) arguments.append(description_of(argument));
    described[definition.help.name.c_str()] = nb::make_tuple(definition.help.purpose, arguments);
  }
  return described;
}

}  // namespace

void bind_calls(nb::module_& module) {
  module.def("describe_commands", describe_commands);
  module.def(
      "run", [](const Words& words, nb::handle progress) { return invoke(all_commands(), words, progress); },
      nb::arg(), nb::arg().none());
  module.def("open", open_checkpoint, nb::arg(), nb::arg(), nb::arg().none());
  module.def("save", save_pickled, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace ckpt::python
