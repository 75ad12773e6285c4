#include <cstdio>
#include <cstdlib>
#include <vector>

#include "commands.hpp"
#include "trainer.hpp"
#include "training.hpp"

namespace {

using namespace ckpt::cli;

/// Parses, and so has help and completions without LibTorch. `ckpt-train` does the rest.
template <typename Declared>
class HandedOver final : public Declared {
 public:
  explicit HandedOver(std::span<char*> words) : words_(words) {}

  Exit run(Console& /*console*/) override { become_trainer(words_); }

 private:
  std::span<char*> words_;
};

}  // namespace

int main(int argc, char** argv) {
  const std::span words(argv, static_cast<std::size_t>(argc));
  const ckpt::commands::JoinTeam join = [words]() -> ckpt::Team { become_trainer(words); };
  std::vector<CommandPtr> commands = checkpoint_commands(join);
  commands.push_back(std::make_unique<HandedOver<TrainCommand>>(words));
  commands.push_back(std::make_unique<HandedOver<VerifyCommand>>(words));
  commands.push_back(std::make_unique<HandedOver<UpdateBnCommand>>(words));
  const int code = run_program(words, commands);
  std::fflush(stdout);
  std::_Exit(code);  // without taking the commands' trees apart node by node
}
