/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * What the C++ API throws.
 */
#ifndef CCL_RS_ONEAPI_CCL_EXCEPTION_HPP
#define CCL_RS_ONEAPI_CCL_EXCEPTION_HPP

#include "../ccl_ext.h"
#include "aliases.hpp"
#include "config.h"

#include <exception>
#include <sstream>

namespace ccl {

/** Any failure. Its message names the argument or rank at fault. */
class CCL_API exception : public std::exception {
public:
    exception(const string& info = "") : message_(info) {}
    exception(const char* info) : message_(info) {}
    exception(const string& domain, const string& function, const string& info = "") : message_(domain) {
        append("::", function);
        append(": ", info);
    }

    const char* what() const noexcept override { return message_.c_str(); }

private:
    void append(const char* separator, const string& part) {
        message_.append(message_.empty() || part.empty() ? "" : separator).append(part);
    }

    string message_;
};

/** An argument or setting is wrong. Nothing was sent, and the communicator still works. */
class CCL_API invalid_argument : public exception {
public:
    using exception::exception;
};

/** The library lacks this function or option. */
class CCL_API unimplemented : public exception {
public:
    using exception::exception;
};

/** The function cannot work with these objects. */
class CCL_API unsupported : public exception {
public:
    using exception::exception;
};

/** Never thrown: it is here for programs that catch it. */
class CCL_API host_bad_alloc : public exception {
public:
    using exception::exception;
};

namespace detail {

/** Its arguments one after another, whatever the program's locale. */
template <class... Parts> string text(const Parts&... parts) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    const bool written[] = {(out << parts).good()...};
    return static_cast<void>(written), out.str();
}

/** Throws the calling thread's latest failure, with `function` in place of the C function's name. */
[[noreturn]] inline void raise(onecclResult_t result, const char* function) {
    const string message = onecclGetLastError(nullptr);
    const string cause = message.substr(message.find(' ') + 1);
    if (result == onecclInvalidArgument) throw invalid_argument("ccl", function, cause);
    if (result == onecclNotImplemented) throw unimplemented("ccl", function, cause);
    throw exception("ccl", function, cause);
}

inline void check(onecclResult_t result, const char* function) {
    if (result != onecclSuccess) raise(result, function);
}

}  // namespace detail
}  // namespace ccl

#endif
