/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * The sizes of types, and types that a program registers.
 */
#ifndef CCL_RS_ONEAPI_CCL_DATATYPE_HPP
#define CCL_RS_ONEAPI_CCL_DATATYPE_HPP

#include "attributes.hpp"

namespace ccl {
namespace detail {

struct builtin_type {
    onecclDataType_t code;
    size_t size;
};

/** Null for any other type. */
inline const builtin_type* find_builtin(datatype dtype) {
    static const builtin_type types[] = {
        {onecclInt8, 1},    {onecclUint8, 1},   {onecclInt16, 2},   {onecclUint16, 2},
        {onecclInt32, 4},   {onecclUint32, 4},  {onecclInt64, 8},   {onecclUint64, 8},
        {onecclFloat16, 2}, {onecclFloat32, 4}, {onecclFloat64, 8}, {onecclBfloat16, 2},
    };
    const unsigned index = static_cast<unsigned>(dtype);
    return index <= static_cast<unsigned>(datatype::last_predefined) ? &types[index] : nullptr;
}

class CCL_API registered_types {
public:
    /** Never destroyed, so that static objects may use it to the end. */
    static registered_types& instance() {
        static registered_types* const types = new registered_types;
        return *types;
    }

    datatype add(size_t size) {
        const std::lock_guard<std::mutex> lock(mutex_);
        do {
            latest_ = latest_ == INT_MAX ? static_cast<int>(datatype::last_predefined) + 1 : latest_ + 1;
        } while (!sizes_.insert(std::make_pair(static_cast<datatype>(latest_), size)).second);
        return static_cast<datatype>(latest_);
    }

    size_t size_of(datatype dtype, const char* function) {
        const std::lock_guard<std::mutex> lock(mutex_);
        return find(dtype, function)->second;
    }

    void remove(datatype dtype) {
        const std::lock_guard<std::mutex> lock(mutex_);
        sizes_.erase(find(dtype, "deregister_datatype"));
    }

private:
    std::map<datatype, size_t>::iterator find(datatype dtype, const char* function) {
        const auto found = sizes_.find(dtype);
        if (found != sizes_.end()) return found;
        const int number = static_cast<int>(dtype);
        throw invalid_argument("ccl", function, text("dtype is ", number, ", which is not a registered datatype"));
    }

    std::mutex mutex_;
    std::map<datatype, size_t> sizes_;
    int latest_ = static_cast<int>(datatype::last_predefined);
};

inline size_t size_of(datatype dtype, const char* function) {
    const builtin_type* builtin = find_builtin(dtype);
    return builtin ? builtin->size : registered_types::instance().size_of(dtype, function);
}

}  // namespace detail

/** A type of `datatype_attr_id::size` bytes, which is 1 unless it is set. Only reduction::custom can reduce it. */
inline datatype register_datatype(const datatype_attr& attr) {
    const size_t size = attr.is_valid<datatype_attr_id::size>() ? attr.get<datatype_attr_id::size>() : 1;
    if (size == 0) throw invalid_argument("ccl", "register_datatype", "size is 0");
    return detail::registered_types::instance().add(size);
}

/** Calls that have been started with it still run. */
inline void deregister_datatype(datatype dtype) { detail::registered_types::instance().remove(dtype); }

inline size_t get_datatype_size(datatype dtype) { return detail::size_of(dtype, "get_datatype_size"); }

}  // namespace ccl

#endif
