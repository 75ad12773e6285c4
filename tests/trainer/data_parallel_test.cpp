#include <ATen/ATen.h>

#include "engine/parallel.hpp"
#include "engine/scatter.hpp"
// After LibTorch.
#include "catch.hpp"

namespace trainer {
namespace {

using c10::IValue;
using c10::ivalue::Tuple;
using Sizes = std::vector<std::int64_t>;

Sizes rows_of_pieces(std::int64_t rows, std::int64_t replicas) {
  Sizes sizes;
  for (const IValue& piece : scatter(at::zeros({rows, 2}), replicas))
    sizes.push_back(piece.toTensor().size(0));
  return sizes;
}

IValue item(const IValue& tuple, std::size_t index) {
  return tuple.toTupleRef().elements()[index];
}

/// (rows, [rows], {"mask": rows}, "text", None)
IValue nested(const at::Tensor& rows) {
  c10::Dict<std::string, at::Tensor> dict;
  dict.insert("mask", rows);
  return Tuple::create({rows, c10::List<at::Tensor>({rows}), dict, "text", IValue()});
}

TEST_CASE("scatter cuts pieces of ceil(rows / replicas), and leaves late replicas idle") {
  CHECK(rows_of_pieces(64, 4) == Sizes{16, 16, 16, 16});
  CHECK(rows_of_pieces(10, 4) == Sizes{3, 3, 3, 1});
  CHECK(rows_of_pieces(5, 4) == Sizes{2, 2, 1});
}

TEST_CASE("scatter descends into containers, repeats other values and copies nothing") {
  const at::Tensor rows = at::arange(5);
  const std::vector<IValue> pieces = scatter(nested(rows), 4);
  REQUIRE(pieces.size() == 3);
  CHECK(item(pieces[1], 0).toTensor().data_ptr() == rows[2].data_ptr());
  CHECK(item(pieces[1], 1).toListRef()[0].toTensor().equal(rows.slice(0, 2, 4)));
  CHECK(item(pieces[2], 2).toGenericDict().at("mask").toTensor().equal(rows.slice(0, 4)));
  CHECK(item(pieces[2], 3).toStringRef() == "text");
  CHECK(item(pieces[2], 4).isNone());
}

TEST_CASE("one replica and many see the same structure, and numbers come back as a vector") {
  const at::Tensor rows = at::randn({6, 3});
  for (const std::int64_t replicas : {1, 3}) {
    const IValue result =
        apply_in_parallel(nested(rows), replicas, [](std::size_t replica, const IValue& piece) -> IValue {
          const at::Tensor own = item(piece, 2).toGenericDict().at("mask").toTensor();
          const std::int64_t arguments = std::ssize(piece.toTupleRef().elements());
          return Tuple::create(
              {item(piece, 1), own.sum(), static_cast<double>(replica), own.dim(), arguments, IValue()});
        });
    CHECK(item(result, 0).toListRef()[0].toTensor().equal(rows));
    CHECK(item(result, 1).toTensor().allclose(rows.view({replicas, -1}).sum(1)));
    CHECK(item(result, 2).toTensor().equal(at::arange(replicas, at::kFloat)));
    CHECK(item(result, 3).toTensor().equal(at::full({replicas}, 2, at::kLong)));
    CHECK(item(result, 4).toTensor().equal(at::full({replicas}, 5, at::kLong)));
    CHECK(item(result, 5).isNone());
  }
}

TEST_CASE("replicas follow the weights, gradients add up, and only the first replica's buffers survive") {
  const auto make = [] {
    at::manual_seed(1);
    return make_model({.architecture = MlpConfig{
                           .input_dim = 3, .output_dim = 2, .hidden_dims = {4}, .use_batchnorm = true}});
  };
  const auto model = make();
  const auto parallel = data_parallel(model, 2, make);
  const auto twin = make();
  for (const auto& changed : {model, twin}) changed->parameters().front().detach().mul_(2);
  const at::Tensor input = at::randn({7, 3});
  parallel->backward(parallel->forward({input}, true).front().toTensor().square().sum());

  twin->forward({input.slice(0, 0, 4)}).front().toTensor().square().sum().backward();
  CHECK(model->buffers().front().equal(twin->buffers().front()));
  twin->forward({input.slice(0, 4)}).front().toTensor().square().sum().backward();
  CHECK(model->parameters().front().grad().allclose(twin->parameters().front().grad()));
}

}  // namespace
}  // namespace trainer
