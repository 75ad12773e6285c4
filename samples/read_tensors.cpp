// Lists the tensors of any checkpoint, and sums the float32 ones a block at a time: read-tensors IN
#include <algorithm>
#include <iostream>
#include <numeric>
#include <vector>

#include <ckpt/ckpt.hpp>

namespace {

double sum_of(const ckpt::Tensor& tensor) {
  constexpr std::int64_t kBlock = 65536;
  double sum = 0;
  std::vector<float> block;
  for (std::int64_t first = 0; first < tensor.numel(); first += kBlock) {
    block.resize(static_cast<std::size_t>(std::min(kBlock, tensor.numel() - first)));
    tensor.read(first, std::as_writable_bytes(std::span(block)));
    sum = std::accumulate(block.begin(), block.end(), sum);
  }
  tensor.verify();  // throws if what was read does not have the stored CRC
  return sum;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: read-tensors IN\n";
    return 2;
  }
  try {
    const ckpt::Checkpoint checkpoint = ckpt::open(argv[1]);
    for (const auto& [path, tensor] : ckpt::list_tensors(checkpoint.root)) {
      std::cout << ckpt::printable(path) << ' ' << ckpt::dtype_name(tensor.dtype()) << ' '
                << ckpt::shape_text(tensor.shape());
      if (tensor.dtype() == ckpt::DType::float32 && tensor.has_data()) std::cout << " sum " << sum_of(tensor);
      std::cout << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
