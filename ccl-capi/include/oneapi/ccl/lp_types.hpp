/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * The 16-bit floating-point types. They only hold bits, and do no arithmetic.
 */
#ifndef CCL_RS_ONEAPI_CCL_LP_TYPES_HPP
#define CCL_RS_ONEAPI_CCL_LP_TYPES_HPP

#include "aliases.hpp"

#include <cstdint>
#include <cstring>
#include <sstream>

namespace ccl {
namespace detail {

template <class Self> class bits16 {
public:
    constexpr explicit bits16(std::uint16_t bits) : bits_(bits) {}

    constexpr std::uint16_t get_data() const { return bits_; }

    friend bool operator==(const Self& a, const Self& b) { return a.get_data() == b.get_data(); }
    friend bool operator!=(const Self& a, const Self& b) { return !(a == b); }

private:
    std::uint16_t bits_;
};

}  // namespace detail

/** IEEE 754 binary16. */
struct float16 : detail::bits16<float16> {
    constexpr float16() : detail::bits16<float16>(0) {}
    constexpr float16(std::uint16_t bits) : detail::bits16<float16>(bits) {}
};

/** The upper half of a float. */
struct bfloat16 : detail::bits16<bfloat16> {
    constexpr bfloat16() : detail::bits16<bfloat16>(0) {}
    constexpr bfloat16(std::uint16_t bits) : detail::bits16<bfloat16>(bits) {}
};

}  // namespace ccl

#endif
