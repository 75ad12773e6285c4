#include "fixtures.hpp"

namespace ckpt::test {
namespace {

TEST_CASE("a dry run of publish refuses the manifest that the real run would") {
  const ScratchFolder folder;
  publish(training_checkpoint(4), folder.path, {.name = "net"});
  const auto dry_run = [&](std::int64_t elements, std::vector<OutputFormat> formats, bool overwrite = false) {
    publish(training_checkpoint(elements), folder.path,
            {.name = "net", .formats = std::move(formats), .overwrite = overwrite, .dry_run = true});
  };
  const auto refusal = ContainsSubstring("net.json: the output exists already");

  CHECK_NOTHROW(dry_run(4, {OutputFormat::torch}));
  CHECK_THROWS_WITH(dry_run(5, {OutputFormat::torch}), refusal);
  CHECK_THROWS_WITH(dry_run(4, {OutputFormat::safetensors}), refusal);
  CHECK_THROWS_WITH(dry_run(4, {OutputFormat::torch, OutputFormat::safetensors}), refusal);
  CHECK_NOTHROW(dry_run(5, {OutputFormat::torch}, /*overwrite=*/true));
}

}  // namespace
}  // namespace ckpt::test
