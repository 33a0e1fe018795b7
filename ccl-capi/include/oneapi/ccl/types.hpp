/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Types and operations. Their numbers differ from the C API's.
 */
#ifndef CCL_RS_ONEAPI_CCL_TYPES_HPP
#define CCL_RS_ONEAPI_CCL_TYPES_HPP

#include "exception.hpp"
#include "lp_types.hpp"

#include <climits>
#include <type_traits>

#define CCL_WIN_DEFAULT ONECCL_WINDOW_DEFAULT
#define CCL_WIN_COLL_SYMMETRIC ONECCL_WINDOW_COLL_SYMMETRIC

namespace ccl {

enum class reduction : int {
    sum,
    prod,
    min,
    max,
    avg,
    /** The function in the call's attribute `reduction_fn`. */
    custom,
    /** Not operations: the bounds of those that a program creates, and the lack of one. */
    predefined_ops,
    max_ops = INT_MAX - 6,
    none = INT_MAX
};

/** Whether a scalar is read at each call, or when its operation is created. */
enum class scalar_residence_type : int { scalar_device, scalar_host_immediate };

enum class datatype : int {
    int8,
    uint8,
    int16,
    uint16,
    int32,
    uint32,
    int64,
    uint64,
    float16,
    float32,
    float64,
    bfloat16,
    last_predefined = bfloat16
};

struct library_version {
    unsigned int major;
    unsigned int minor;
    unsigned int update;
    const char* product_status;
    const char* build_date;
    const char* full;
    string_class cl_backend_name;
};

namespace detail {

/** A base with a destructor, as oneCCL's classes have, so that compilers don't warn of a variable that is only made. */
struct maybe_unused {
    maybe_unused() = default;
    maybe_unused(const maybe_unused&) = default;
    maybe_unused& operator=(const maybe_unused&) = default;
    ~maybe_unused() {}
};

struct unsupported_type {
    static constexpr bool is_class = false;
    static constexpr bool is_supported = false;
};

template <class T, datatype Type> struct supported_type {
    using native_type = T;
    using ccl_type = std::integral_constant<datatype, Type>;
    static constexpr size_t size = sizeof(T);
    static constexpr datatype dtype = Type;
    static constexpr bool is_class = false;
    static constexpr bool is_supported = true;
};
template <class T, datatype Type> constexpr size_t supported_type<T, Type>::size;
template <class T, datatype Type> constexpr datatype supported_type<T, Type>::dtype;

/** The integer types come in pairs, each twice as wide as the last. */
constexpr datatype integer_type(size_t bytes, bool is_signed) {
    return static_cast<datatype>((bytes == 1 ? 0 : bytes == 2 ? 2 : bytes == 4 ? 4 : 6) + !is_signed);
}

}  // namespace detail

/** Its `native_type` stands for `Type`, if `is_supported`. */
template <datatype Type> struct type_info : detail::unsupported_type {};

#define CCL_RS_TYPE(dtype, T)                                                                    \
    template <> struct type_info<datatype::dtype> : detail::supported_type<T, datatype::dtype> { \
        static constexpr const char* name() { return #dtype; }                                   \
    }
CCL_RS_TYPE(int8, std::int8_t);
CCL_RS_TYPE(uint8, std::uint8_t);
CCL_RS_TYPE(int16, std::int16_t);
CCL_RS_TYPE(uint16, std::uint16_t);
CCL_RS_TYPE(int32, std::int32_t);
CCL_RS_TYPE(uint32, std::uint32_t);
CCL_RS_TYPE(int64, std::int64_t);
CCL_RS_TYPE(uint64, std::uint64_t);
CCL_RS_TYPE(float16, float16);
CCL_RS_TYPE(float32, float);
CCL_RS_TYPE(float64, double);
CCL_RS_TYPE(bfloat16, bfloat16);
#undef CCL_RS_TYPE

namespace detail {

template <class T, bool = std::is_integral<T>::value && !std::is_same<T, bool>::value>
struct info_of : unsupported_type {};
template <class T> struct info_of<T, true> : type_info<integer_type(sizeof(T), std::is_signed<T>::value)> {
    static_assert(sizeof(T) <= 8, "integers have at most 64 bits");
};
template <> struct info_of<float16> : type_info<datatype::float16> {};
template <> struct info_of<bfloat16> : type_info<datatype::bfloat16> {};
template <> struct info_of<float> : type_info<datatype::float32> {};
template <> struct info_of<double> : type_info<datatype::float64> {};

}  // namespace detail

/** Its `dtype` stands for T, if `is_supported`. */
template <class T> struct native_type_info : detail::info_of<typename std::remove_cv<T>::type> {};

/** T may be a pointer to such a type too. */
template <class T> constexpr bool is_native_type_supported() {
    return native_type_info<typename std::remove_pointer<T>::type>::is_supported;
}

/** The version of the library that is loaded. */
inline library_version get_library_version() {
    int code = 0, parts[3] = {};
    onecclGetVersion(&code);
    onecclExtractVersionComponents(code, &parts[0], &parts[1], &parts[2]);
    return library_version{static_cast<unsigned>(parts[0]), static_cast<unsigned>(parts[1]),
                           static_cast<unsigned>(parts[2]), CCL_PRODUCT_STATUS,
                           CCL_PRODUCT_BUILD_DATE,          CCL_PRODUCT_FULL,
                           "host"};
}

}  // namespace ccl

#endif
