// What the test programs share. A failed check prints its place and ends the process.
#ifndef CHECK_HPP
#define CHECK_HPP

#include <oneapi/ccl.hpp>

#include <algorithm>
#include <cstdio>

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : fail(__FILE__, __LINE__, #__VA_ARGS__))

/** The statement must throw a `Type` whose message contains `text`. */
#define THROWS(Type, text, ...)                                           \
    try {                                                                 \
        __VA_ARGS__;                                                      \
        fail(__FILE__, __LINE__, "nothing was thrown");                   \
    } catch (const ccl::Type& error) {                                    \
        if (!std::strstr(error.what(), text)) fail(__FILE__, __LINE__, error.what()); \
    }
#define INVALID(text, ...) THROWS(invalid_argument, text, __VA_ARGS__)

[[noreturn]] inline void fail(const char* file, int line, const char* what) {
    std::fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    std::_Exit(EXIT_FAILURE);
}

using ints = std::vector<int>;
using sizes = std::vector<size_t>;

/** `count` elements, of which number i is `element(i)`. */
template <class Element> ints tabulate(size_t count, Element element) {
    ints values(count);
    for (size_t i = 0; i < count; i++) values[i] = element(static_cast<int>(i));
    return values;
}

/** 1 + 2 + ... + size. */
inline int triangle(const ccl::communicator& comm) { return comm.size() * (comm.size() + 1) / 2; }

inline void check_works(const ccl::communicator& comm) {
    int sum = comm.rank() + 1;
    ccl::allreduce(&sum, &sum, 1, ccl::reduction::sum, comm).wait();
    CHECK(sum == triangle(comm));
}

#endif
