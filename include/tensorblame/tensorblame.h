// The C++ API. C programs include tensorblame/c_api.h.
#pragma once

#include "tensorblame/compare.h"
#include "tensorblame/debugger.h"
#include "tensorblame/dump.h"
#include "tensorblame/health.h"
#include "tensorblame/record.h"
#include "tensorblame/rule.h"
#include "tensorblame/summary.h"
#include "tensorblame/tensor.h"
