// Any checkpoint to bfloat16 safetensors, through libckpt: export-weights IN OUT.safetensors
#include <iostream>

#include <ckpt/ckpt.hpp>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: export-weights IN OUT.safetensors\n";
    return 2;
  }
  try {
    ckpt::Checkpoint checkpoint = ckpt::open(argv[1], {.skip_optimizer = true});
    ckpt::select_weights(checkpoint);
    ckpt::strip_prefix(checkpoint);
    ckpt::cast(checkpoint, ckpt::DType::bfloat16);
    // Up to here only metadata was read. The tensors stream through now.
    const ckpt::Saved saved = ckpt::save(checkpoint, argv[2]);
    std::cout << "wrote " << saved.tensors << " tensors\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
