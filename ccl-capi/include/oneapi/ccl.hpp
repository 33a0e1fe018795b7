/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * oneCCL's C++ API, as ccl-rs implements it: C++11 over the C library. Link with -lccl.
 *
 * Functions throw ccl::exception. A process may use the C API too.
 */
#ifndef CCL_RS_ONEAPI_CCL_HPP
#define CCL_RS_ONEAPI_CCL_HPP

#include "ccl/blockwise.hpp"
#include "ccl/collectives.hpp"
#include "ccl/environment.hpp"
#include "ccl/memory.hpp"

// Programs written for oneCCL use these without including them.
#include <bitset>
#include <cstring>
#include <iostream>
#include <limits>
#include <set>
#include <sstream>
#include <stdexcept>
#include <stdlib.h>

#endif
