/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * The namespace's other names, and oneCCL's names for standard types.
 */
#ifndef CCL_RS_ONEAPI_CCL_ALIASES_HPP
#define CCL_RS_ONEAPI_CCL_ALIASES_HPP

#include <array>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace ccl {

// An alias, so that no symbol here has the name of one in Intel's library.
namespace v1 = ::ccl;

using std::string;
using string_class = std::string;
using mutex_class = std::mutex;

template <class T, class Allocator = std::allocator<T>> using vector_class = std::vector<T, Allocator>;
template <class T, class Allocator = std::allocator<T>> using list_class = std::list<T, Allocator>;
template <class T, std::size_t N> using array_class = std::array<T, N>;
template <class Key, class T, class Compare = std::less<Key>, class Allocator = std::allocator<std::pair<const Key, T>>>
using map_class = std::map<Key, T, Compare, Allocator>;
template <class First, class Second> using pair_class = std::pair<First, Second>;
template <class... Ts> using tuple_class = std::tuple<Ts...>;
template <class R, class... Arguments> using function_class = std::function<R(Arguments...)>;
template <class T> using reference_wrapper_class = std::reference_wrapper<T>;
template <class T> using shared_ptr_class = std::shared_ptr<T>;
template <class T> using unique_ptr_class = std::unique_ptr<T>;

}  // namespace ccl

namespace oneapi {
namespace ccl = ::ccl;
}

#endif
