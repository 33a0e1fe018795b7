/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Key-value stores, through which the ranks of a new communicator find each other.
 */
#ifndef CCL_RS_ONEAPI_CCL_KVS_HPP
#define CCL_RS_ONEAPI_CCL_KVS_HPP

#include "attributes.hpp"

#include <algorithm>
#include <atomic>

namespace ccl {
namespace detail {
class rendezvous;
}

/** A store that all ranks reach. A program may subclass it. */
class CCL_API kvs_interface {
public:
    kvs_interface() : tally_(std::make_shared<tally>()) {}
    virtual ~kvs_interface() = default;

    /** Waits until `key` has been set. A program's own may give nothing instead, and is then asked again. */
    virtual vector_class<char> get(const string_class& key) = 0;

    virtual void set(const string_class& key, const vector_class<char>& data) = 0;

    /** Tells stores apart. The library doesn't use it. */
    virtual int get_id() { return 0; }

private:
    friend class detail::rendezvous;

    struct tally {
        std::mutex mutex;
        std::map<string, uint64_t> values;
    };

    /** Whether count() covers every process. */
    virtual bool counts_everywhere() const { return false; }

    /** How often it has been called with `key` before. */
    virtual uint64_t count(const string& key) {
        const std::lock_guard<std::mutex> lock(tally_->mutex);
        return tally_->values[key]++;
    }

    std::shared_ptr<tally> tally_;
};

namespace detail {

/** A template, so that the header can define the constant. */
template <class = void> struct kvs_constants {
    static constexpr size_t address_max_size = 256;
};
template <class T> constexpr size_t kvs_constants<T>::address_max_size;

}  // namespace detail

/** The library's own store. The main one must live until the communicators have been created. */
class CCL_API kvs final : public kvs_interface, public detail::kvs_constants<> {
public:
    using address_type = array_class<char, address_max_size>;

    /** Takes over a store of the C API. */
    explicit kvs(onecclStore_t store) : store_(store), id_(allocate_id()) {}
    kvs(const kvs&) = delete;
    kvs& operator=(const kvs&) = delete;
    ~kvs() override { onecclStoreDestroy(store_); }

    /** What other processes pass to create_kvs(). It holds a secret: whoever has it may join. */
    address_type get_address() const {
        onecclUniqueId id;
        detail::check(onecclStoreGetId(store_, &id), "kvs::get_address");
        address_type address;
        std::copy_n(id.data, address.size(), address.begin());
        return address;
    }

    vector_class<char> get(const string_class& key) override {
        vector_class<char> value(256);
        for (size_t bytes = 0;; value.resize(bytes)) {
            detail::check(onecclStoreGet(store_, c_string(key), value.data(), value.size(), &bytes), "kvs::get");
            if (bytes <= value.size()) return value.resize(bytes), value;
        }
    }

    void set(const string_class& key, const vector_class<char>& data) override {
        detail::check(onecclStoreSet(store_, c_string(key), data.data(), data.size()), "kvs::set");
    }

    int get_id() override { return id_; }

    static int allocate_id() {
        static std::atomic<int> next(0);
        return next++;
    }

private:
    static const char* c_string(const string& key) {
        if (key.find('\0') != string::npos) throw invalid_argument("ccl", "kvs", "key holds a NUL");
        return key.c_str();
    }

    bool counts_everywhere() const override { return true; }

    uint64_t count(const string& key) override {
        uint64_t number = 0;
        detail::check(onecclStoreCount(store_, key.c_str(), &number), "create_communicator");
        return number;
    }

    onecclStore_t store_;
    int id_;
};

/** Makes a store, whose address this process then passes to the others. With `kvs_attr_id::ip_port`, such as
 * "10.0.0.1_29600", every process may call it instead. */
inline shared_ptr_class<kvs> create_main_kvs(const kvs_attr& attr = default_kvs_attr) {
    const string& address = attr.get<kvs_attr_id::ip_port>();
    onecclStore_t store = nullptr;
    detail::check(onecclStoreCreate(&store, address.empty() ? nullptr : address.c_str()), "create_main_kvs");
    return std::make_shared<kvs>(store);
}

inline shared_ptr_class<kvs> create_kvs(const kvs::address_type& address, const kvs_attr& = default_kvs_attr) {
    onecclUniqueId id = onecclUniqueId();
    std::copy(address.begin(), address.end(), id.data);
    onecclStore_t store = nullptr;
    detail::check(onecclStoreOpen(&store, &id), "create_kvs");
    return std::make_shared<kvs>(store);
}

}  // namespace ccl

#endif
