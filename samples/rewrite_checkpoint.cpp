// Joins shards, strips wrappers, and prints the result's SHA-256: rewrite-checkpoint IN OUT
#include <iostream>

#include <ckpt/ckpt.hpp>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: rewrite-checkpoint IN OUT\n";
    return 2;
  }
  try {
    ckpt::Checkpoint checkpoint = ckpt::open(argv[1]);  // shards open as whole tensors
    ckpt::strip_prefix(checkpoint);
    ckpt::save(checkpoint, argv[2]);
    for (const ckpt::Note& note : checkpoint.notes) std::cerr << ckpt::printable(note.text) << '\n';
    std::cout << ckpt::sha256_of_file(argv[2]) << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
