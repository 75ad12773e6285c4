// Includes all of libckpt. Start with open() in open.hpp and save() in save.hpp.
//
// Errors: the library throws only ckpt::Error, and each function's comment names the kinds that are specific
// to it. Any call that reads or writes files may also throw ErrorKind::io, and any call that takes RunOptions
// may throw ErrorKind::cancelled.
//
// Threads: functions that take a const Checkpoint may run on the same one at once. While a function changes a
// Checkpoint, no other thread may use it. A Tensor may be read from any thread.
#pragma once

// IWYU pragma: begin_exports
#include "ckpt/average.hpp"
#include "ckpt/cast.hpp"
#include "ckpt/check.hpp"
#include "ckpt/checkpoint.hpp"
#include "ckpt/dequantize.hpp"
#include "ckpt/diff.hpp"
#include "ckpt/digest.hpp"
#include "ckpt/dtype.hpp"
#include "ckpt/error.hpp"
#include "ckpt/format.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"
#include "ckpt/open.hpp"
#include "ckpt/optimizer.hpp"
#include "ckpt/pack.hpp"
#include "ckpt/prefix.hpp"
#include "ckpt/publish.hpp"
#include "ckpt/recover.hpp"
#include "ckpt/remedy.hpp"
#include "ckpt/rename.hpp"
#include "ckpt/reshard.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/safe.hpp"
#include "ckpt/save.hpp"
#include "ckpt/select.hpp"
#include "ckpt/sharding.hpp"
#include "ckpt/statistics.hpp"
#include "ckpt/summary.hpp"
#include "ckpt/sums.hpp"
#include "ckpt/team.hpp"
#include "ckpt/tensor.hpp"
#include "ckpt/text.hpp"
#include "ckpt/transfer.hpp"
#include "ckpt/value.hpp"
#include "ckpt/version.hpp"
#include "ckpt/walk.hpp"
// IWYU pragma: end_exports
