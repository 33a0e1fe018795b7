/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Sets of options, each read with get<id>() and written with set<id>(value).
 */
#ifndef CCL_RS_ONEAPI_CCL_ATTRIBUTES_HPP
#define CCL_RS_ONEAPI_CCL_ATTRIBUTES_HPP

#include "types.hpp"

namespace ccl {

enum class operation_attr_id : int { version, priority, to_cache, synchronous, match_id };
enum class allreduce_attr_id : int { reduction_fn = 5 };
enum class reduce_attr_id : int { reduction_fn = 5 };
enum class reduce_scatter_attr_id : int { reduction_fn = 5 };
enum class pt2pt_attr_id : int { group_id = 5 };
enum class init_attr_id : int { version };
enum class datatype_attr_id : int { version, size };
enum class kvs_attr_id : int { version, ip_port };
enum class comm_attr_id : int { version, blocking };
enum class comm_split_attr_id : int { version, color, group };
enum class split_group : int { cluster };

/** Tells a custom reduction its call's `match_id`, and how many bytes into the input its piece starts. */
struct fn_context {
    const char* match_id;
    const size_t offset;
};

/** Folds `count` elements of `in` into `inout`, which holds the result for lower ranks. `out_count` is ignored.
 * It may run on any thread, and on several at once. It must not throw, or use a communicator. */
using reduction_fn = void (*)(const void* in, size_t count, void* inout, size_t* out_count, datatype dtype,
                              const fn_context* context);

namespace detail {

/** Converts to its function, and also has the get() that oneCCL's programs call. */
template <class Function> class function_holder {
public:
    function_holder(Function function = nullptr) : function_(function) {}
    Function get() const { return function_; }
    operator Function() const { return function_; }

private:
    Function function_;
};

/** What set() takes, and what it and get() return. */
template <class Id, Id id> struct ccl_api_type_attr_traits;

#define CCL_RS_OPTION(Id, id, Taken, Returned)                \
    template <> struct ccl_api_type_attr_traits<Id, Id::id> { \
        using type = Taken;                                   \
        using return_type = Returned;                         \
    }
CCL_RS_OPTION(operation_attr_id, version, library_version, type);
CCL_RS_OPTION(operation_attr_id, priority, size_t, type);
CCL_RS_OPTION(operation_attr_id, to_cache, bool, type);
CCL_RS_OPTION(operation_attr_id, synchronous, bool, type);
CCL_RS_OPTION(operation_attr_id, match_id, string_class, type);
CCL_RS_OPTION(allreduce_attr_id, reduction_fn, ccl::reduction_fn, function_holder<type>);
CCL_RS_OPTION(reduce_attr_id, reduction_fn, ccl::reduction_fn, function_holder<type>);
CCL_RS_OPTION(reduce_scatter_attr_id, reduction_fn, ccl::reduction_fn, function_holder<type>);
CCL_RS_OPTION(pt2pt_attr_id, group_id, int, type);
CCL_RS_OPTION(init_attr_id, version, library_version, type);
CCL_RS_OPTION(datatype_attr_id, version, library_version, type);
CCL_RS_OPTION(datatype_attr_id, size, size_t, type);
CCL_RS_OPTION(kvs_attr_id, version, library_version, type);
CCL_RS_OPTION(kvs_attr_id, ip_port, string_class, type);
CCL_RS_OPTION(comm_attr_id, version, library_version, type);
CCL_RS_OPTION(comm_attr_id, blocking, int, type);
CCL_RS_OPTION(comm_split_attr_id, version, library_version, type);
CCL_RS_OPTION(comm_split_attr_id, color, int, type);
CCL_RS_OPTION(comm_split_attr_id, group, split_group, type);
#undef CCL_RS_OPTION

template <class Id, Id id, class Value = typename ccl_api_type_attr_traits<Id, id>::return_type> struct option {
    using value_type = Value;

    Value value = Value();
    bool is_set = false;
};

/** Every set has the one version, which cannot be written. */
template <class Id, Id id> struct option<Id, id, library_version> {
    using value_type = library_version;

    static constexpr bool is_set = true;
};

template <class Id, Id id, class Value> const Value& value_of(const option<Id, id, Value>& it) { return it.value; }

template <class Id, Id id> const library_version& value_of(const option<Id, id, library_version>&) {
    static const library_version version = get_library_version();
    return version;
}

/** The options that one enumeration names. */
template <class Id, Id... ids> class options : private option<Id, ids>... {
public:
    /** Returns the value that it had. */
    template <Id id, class Value> typename option<Id, id>::value_type set(const Value& value) {
        option<Id, id>& it = *this;
        typename option<Id, id>::value_type other = static_cast<typename ccl_api_type_attr_traits<Id, id>::type>(value);
        std::swap(it.value, other);
        it.is_set = true;
        return other;
    }

    template <Id id> const typename option<Id, id>::value_type& get() const {
        return value_of(static_cast<const option<Id, id>&>(*this));
    }

    /** Whether it has been set. */
    template <Id id> bool is_valid() const { return static_cast<const option<Id, id>&>(*this).is_set; }
};

using operation_options = options<operation_attr_id, operation_attr_id::version, operation_attr_id::priority,
                                  operation_attr_id::to_cache, operation_attr_id::synchronous,
                                  operation_attr_id::match_id>;

/** Those of every call, and one more. */
template <class Id, Id id> struct operation_options_and : operation_options, options<Id, id> {
    using operation_options::get;
    using operation_options::is_valid;
    using operation_options::set;
    using options<Id, id>::get;
    using options<Id, id>::is_valid;
    using options<Id, id>::set;
};

/** What attr_val() gives. */
template <class Id, Id id> struct setting {
    typename ccl_api_type_attr_traits<Id, id>::type value;
};

template <class Attr> void apply(Attr&) {}

template <class Attr, class Id, Id id, class... Rest>
void apply(Attr& attr, const setting<Id, id>& first, const Rest&... rest) {
    attr.template set<id>(first.value);
    detail::apply(attr, rest...);
}

}  // namespace detail

/** attr_val<id>(value) is an argument for the functions that create sets of options. */
#define CCL_RS_ATTR_VAL(Id)                                                                              \
    template <Id id, class Value> detail::setting<Id, id> attr_val(const Value& value) {                 \
        return {static_cast<typename detail::ccl_api_type_attr_traits<Id, id>::type>(value)};            \
    }
CCL_RS_ATTR_VAL(operation_attr_id)
CCL_RS_ATTR_VAL(allreduce_attr_id)
CCL_RS_ATTR_VAL(reduce_attr_id)
CCL_RS_ATTR_VAL(reduce_scatter_attr_id)
CCL_RS_ATTR_VAL(pt2pt_attr_id)
CCL_RS_ATTR_VAL(datatype_attr_id)
CCL_RS_ATTR_VAL(kvs_attr_id)
CCL_RS_ATTR_VAL(comm_attr_id)
CCL_RS_ATTR_VAL(comm_split_attr_id)
#undef CCL_RS_ATTR_VAL

/** Defines NAME_attr, and default_NAME_attr. */
#define CCL_RS_ATTR(name, ...)                                         \
    struct name##_attr : detail::__VA_ARGS__, detail::maybe_unused {}; \
    static const name##_attr default_##name##_attr = name##_attr()
CCL_RS_ATTR(allgather, operation_options);
CCL_RS_ATTR(allgatherv, operation_options);
CCL_RS_ATTR(alltoall, operation_options);
CCL_RS_ATTR(alltoallv, operation_options);
CCL_RS_ATTR(barrier, operation_options);
CCL_RS_ATTR(broadcast, operation_options);
CCL_RS_ATTR(gather, operation_options);
CCL_RS_ATTR(scatter, operation_options);
CCL_RS_ATTR(allreduce, operation_options_and<allreduce_attr_id, allreduce_attr_id::reduction_fn>);
CCL_RS_ATTR(reduce, operation_options_and<reduce_attr_id, reduce_attr_id::reduction_fn>);
CCL_RS_ATTR(reduce_scatter, operation_options_and<reduce_scatter_attr_id, reduce_scatter_attr_id::reduction_fn>);
CCL_RS_ATTR(pt2pt, operation_options_and<pt2pt_attr_id, pt2pt_attr_id::group_id>);
CCL_RS_ATTR(init, options<init_attr_id, init_attr_id::version>);
CCL_RS_ATTR(datatype, options<datatype_attr_id, datatype_attr_id::version, datatype_attr_id::size>);
CCL_RS_ATTR(kvs, options<kvs_attr_id, kvs_attr_id::version, kvs_attr_id::ip_port>);
CCL_RS_ATTR(comm, options<comm_attr_id, comm_attr_id::version, comm_attr_id::blocking>);
CCL_RS_ATTR(comm_split, options<comm_split_attr_id, comm_split_attr_id::version, comm_split_attr_id::color,
                                comm_split_attr_id::group>);
#undef CCL_RS_ATTR

template <class Attr, class... Settings> Attr create_operation_attr(const Settings&... settings) {
    Attr attr = Attr();
    detail::apply(attr, settings...);
    return attr;
}

#define CCL_RS_CREATE(Attr)                                                        \
    template <class... Settings> Attr create_##Attr(const Settings&... settings) { \
        return create_operation_attr<Attr>(settings...);                           \
    }
CCL_RS_CREATE(init_attr)
CCL_RS_CREATE(datatype_attr)
CCL_RS_CREATE(kvs_attr)
CCL_RS_CREATE(comm_attr)
namespace preview {
CCL_RS_CREATE(comm_split_attr)
}
#undef CCL_RS_CREATE

}  // namespace ccl

#endif
