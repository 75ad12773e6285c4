#include "ckpt/version.hpp"

#include "definition.hpp"

namespace ckpt::cli {
namespace {

/// Keeps roff from turning what users would paste into typographic signs.
std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char letter : text) {
    switch (letter) {
      case '\\': escaped += "\\e"; break;
      case '-': escaped += "\\-"; break;
      case '\'': escaped += "\\(aq"; break;
      case '^': escaped += "\\(ha"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

std::string entries(const Definition& command, bool common) {
  std::string text;
  for (const Argument& argument : command.arguments) {
    if ((argument.section == Argument::Section::common) == common)
      text += fmt::format(".TP\n\\fB{}\\fR\n{}.\n", roff(argument.synopsis()), roff(argument.help));
  }
  return text;
}

std::string section(const Definition& command) {
  std::string text = fmt::format(".SS {}\n{}.\n{}.PP\nExamples:\n.RS 2\n.nf\n", roff(command.usage()),
                                 roff(command.help.purpose), entries(command, false));
  for (const std::string& example : command.help.examples) text += roff(example) + '\n';
  return text + ".fi\n.RE\n";
}

constexpr const char* kPage = R"(.TH CKPT 1 "" "ckpt {version}" "User Commands"
.ad l
.nh
.SH NAME
ckpt \- {purpose}
.SH SYNOPSIS
.B ckpt
.I command
.RI [ arguments ]
.RI [ options ]
.SH DESCRIPTION
An input is a file, a folder of shards or a Hub index; its content decides the format.
None of its code is run, and it may be larger than memory.
An output appears whole or not at all.
.PP
Paths in a checkpoint have / between levels, as in optimizer/state/fc.weight/exp_avg.
Results go to standard output; notes, errors and progress go to standard error.
.SH OPTIONS
Every command takes these.
{common}.SH COMMANDS
{commands}.SH EXIT STATUS
.TP
.B 0
The command succeeded, or its answer is yes.
.TP
.B 1
The answer is no: the checkpoints differ, a check failed, or some tensors could not be rescued.
.TP
.B 2
The command failed: its arguments were wrong, an input was damaged or ambiguous, or a read or a write failed.
.SH ENVIRONMENT
.TP
.B NO_COLOR
Turns colour off.
.TP
.B TMPDIR
The folder for temporary copies of decompressed data and of large transposed tensors.
.TP
.B CONDA_PREFIX
Where the trainer looks for LibTorch, if the loader does not find it.
.SH SEE ALSO
The manual, in share/doc/ckpt beside the program's bin folder.
)";

}  // namespace

std::string man_page(Definitions commands) {
  std::string sections;
  for (const Definition& command : commands) sections += section(command);
  return fmt::format(kPage, fmt::arg("version", version()), fmt::arg("purpose", kPurpose),
                     fmt::arg("common", entries(commands.front(), true)), fmt::arg("commands", sections));
}

}  // namespace ckpt::cli
