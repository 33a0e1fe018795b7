/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Creating communicators.
 */
#ifndef CCL_RS_ONEAPI_CCL_ENVIRONMENT_HPP
#define CCL_RS_ONEAPI_CCL_ENVIRONMENT_HPP

#include "communicator.hpp"
#include "kvs.hpp"

#include <cstdlib>

namespace ccl {

/** Optional: there is nothing to prepare. */
inline void init(const init_attr& = default_init_attr) {}

namespace detail {

/** Rank 0 posts the size and id of each communicator under the next number. Every other rank reads the postings in
 * turn, and passes over those of communicators that are too small to have it. */
class rendezvous {
public:
    rendezvous(const shared_ptr_class<kvs_interface>& store, int size) : store_(store.get()), size_(size) {
        if (!store) refuse("kvs is null");
        if (size < 1) refuse(text("size is ", size, ", but must be above 0"));
    }

    /** Gives a communicator for each of `ranks`, in their order. */
    vector_class<communicator> join(const vector_class<int>& ranks) {
        std::map<int, onecclUniqueId> ids;
        for (const int rank : ranks) {
            if (rank < 0 || rank >= size_) refuse(text("rank is ", rank, ", but the ranks are 0 to ", size_ - 1));
            if (ids.count(rank)) refuse(text("rank is ", rank, " for two devices"));
            ids[rank];
        }
        for (auto& it : ids) it.second = it.first == 0 ? post() : await(it.first);

        vector_class<onecclComm_t> handles(ranks.size());
        onecclResult_t result = onecclGroupStart();
        for (size_t i = 0; i < ranks.size() && result == onecclSuccess; i++) {
            result = onecclCommInitRank(&handles[i], static_cast<size_t>(size_), ids[ranks[i]], ranks[i]);
        }
        try {
            check(result, function());
            check(onecclGroupFlush(), function());
        } catch (...) {
            for (const onecclComm_t handle : handles) onecclCommDestroy(handle);
            onecclGroupEnd();
            throw;
        }
        onecclGroupEnd();
        vector_class<communicator> communicators;
        for (const onecclComm_t handle : handles) communicators.push_back(communicator(handle));
        return communicators;
    }

    /** Ranks for this process, in the order in which processes ask. */
    vector_class<int> draw(size_t count) {
        if (!store_->counts_everywhere()) throw unsupported("ccl", function(), "only ccl::kvs can give out ranks");
        vector_class<int> ranks(count);
        for (int& rank : ranks) {
            rank = static_cast<int>(store_->count(key("drawn", size_)) % static_cast<uint64_t>(size_));
        }
        return ranks;
    }

private:
    /** The bytes of an id that are not zero. */
    enum { id_bytes = 128 };

    static const char* function() { return "create_communicator"; }

    [[noreturn]] static void refuse(const string& cause) { throw invalid_argument("ccl", function(), cause); }

    /** A program's own store may pass on to a ccl::kvs that is also used directly, so the two have different keys. */
    template <class Number> string key(const char* kind, Number number) const {
        return text(store_->counts_everywhere() ? "ccl_rs_" : "ccl_rs_own_", kind, "_", number);
    }

    string next_posting(int rank) { return key("id_from_rank_0", store_->count(key("read", rank))); }

    onecclUniqueId post() {
        onecclUniqueId id;
        check(onecclGetUniqueId(&id), function());
        // Text, because some stores carry nothing else.
        string posting;
        for (int i = 0; i < id_bytes; i++) {
            const int byte = static_cast<unsigned char>(id.data[i]);
            for (const int digit : {byte / 16, byte % 16}) posting.push_back(static_cast<char>('a' + digit));
        }
        posting += text(size_);
        store_->set(next_posting(0), vector_class<char>(posting.begin(), posting.end()));
        return id;
    }

    onecclUniqueId await(int rank) {
        for (;;) {
            const string name = next_posting(rank);
            vector_class<char> posting = store_->get(name);
            if (posting.size() <= 2 * id_bytes) {
                throw exception("ccl", function(), text("kvs->get(\"", name, "\") did not wait for what rank 0 sets"));
            }
            posting.push_back('\0');
            if (std::strtol(&posting[2 * id_bytes], nullptr, 10) <= rank) continue;
            onecclUniqueId id = onecclUniqueId();
            for (size_t i = 0; i < id_bytes; i++) {
                id.data[i] = static_cast<char>((posting[2 * i] - 'a') * 16 + (posting[2 * i + 1] - 'a'));
            }
            return id;
        }
    }

    kvs_interface* store_;
    int size_;
};

template <class Pairs> vector_class<int> ranks_of(const Pairs& devices) {
    vector_class<int> ranks;
    for (const auto& it : devices) ranks.push_back(it.first);
    return ranks;
}

}  // namespace detail

/** Joins as `rank` of `size`, and waits for the others. One store serves any number of communicators, which all
 * ranks create in the same order. */
inline communicator create_communicator(int size, int rank, shared_ptr_class<kvs_interface> store,
                                        const comm_attr& = default_comm_attr) {
    return std::move(detail::rendezvous(store, size).join(vector_class<int>(1, rank))[0]);
}

inline communicator create_communicator(int size, int rank, const device&, const context&,
                                        shared_ptr_class<kvs_interface> store, const comm_attr& = default_comm_attr) {
    return create_communicator(size, rank, store);
}

/** Joins as several ranks. One thread may drive them all, if it starts each one's call before it waits for any. */
template <class Device>
vector_class<communicator> create_communicators(int size, const vector_class<pair_class<int, Device>>& devices,
                                                const context&, shared_ptr_class<kvs_interface> store,
                                                const comm_attr& = default_comm_attr) {
    return detail::rendezvous(store, size).join(detail::ranks_of(devices));
}

template <class Device>
vector_class<communicator> create_communicators(int size, const map_class<int, Device>& devices, const context&,
                                                shared_ptr_class<kvs_interface> store,
                                                const comm_attr& = default_comm_attr) {
    return detail::rendezvous(store, size).join(detail::ranks_of(devices));
}

/** oneCCL's forms for ranks that are threads, which here need none of their own. */
template <class... Arguments> communicator create_communicatorExt(Arguments&&... arguments) {
    return create_communicator(std::forward<Arguments>(arguments)...);
}

template <class... Arguments> vector_class<communicator> create_communicatorsExt(Arguments&&... arguments) {
    return create_communicators(std::forward<Arguments>(arguments)...);
}

namespace preview {

/** Joins the other processes that `ccl run`, mpirun, torchrun or srun started. */
inline communicator create_communicator(const comm_attr& = default_comm_attr) {
    onecclComm_t handle = nullptr;
    detail::check(onecclCommInitFromEnv(&handle), "create_communicator");
    return communicator(handle);
}

/** Joins as one rank for each device, with whichever numbers are free. */
inline vector_class<communicator> create_communicators(int size, const vector_class<device>& devices, const context&,
                                                       shared_ptr_class<kvs_interface> store,
                                                       const comm_attr& = default_comm_attr) {
    detail::rendezvous meeting(store, size);
    return meeting.join(meeting.draw(devices.size()));
}

template <class... Arguments> vector_class<communicator> create_communicatorsExt(Arguments&&... arguments) {
    return preview::create_communicators(std::forward<Arguments>(arguments)...);
}

inline communicator create_communicator(int size, shared_ptr_class<kvs_interface> store,
                                        const comm_attr& = default_comm_attr) {
    return std::move(preview::create_communicators(size, vector_class<device>(1), context(), store)[0]);
}

}  // namespace preview
}  // namespace ccl

#endif
