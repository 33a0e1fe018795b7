/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * Passing the id of a new communicator through a store, and joining with it.
 */
#ifndef CCL_RS_ONEAPI_CCL_RENDEZVOUS_HPP
#define CCL_RS_ONEAPI_CCL_RENDEZVOUS_HPP

#include "communicator.hpp"
#include "kvs.hpp"

#include <chrono>
#include <cstdlib>
#include <set>
#include <thread>

namespace ccl {
namespace detail {

/** Whether `rank` has not read this posting before, in this process. */
CCL_API inline bool is_news(int rank, const string& posting) {
    struct memory {
        std::mutex mutex;
        std::set<std::pair<int, size_t>> read;
    };
    // Never destroyed, so that static objects may use it to the end.
    static memory* const it = new memory;
    const std::lock_guard<std::mutex> lock(it->mutex);
    return it->read.insert(std::make_pair(rank, std::hash<string>()(posting))).second;
}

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
            const string posting = read_next(rank);
            if (std::strtol(&posting[2 * id_bytes], nullptr, 10) <= rank) continue;
            onecclUniqueId id = onecclUniqueId();
            for (size_t i = 0; i < id_bytes; i++) {
                id.data[i] = static_cast<char>((posting[2 * i] - 'a') * 16 + (posting[2 * i + 1] - 'a'));
            }
            return id;
        }
    }

    /** A program's own store may give nothing until the key is set. And a new object for an old store starts at the
     * first key again, which has the old posting until rank 0 replaces it. */
    string read_next(int rank) {
        const string name = next_posting(rank);
        const auto start = std::chrono::steady_clock::now();
        for (int pause_ms = 1;; pause_ms = std::min(2 * pause_ms, 50)) {
            const vector_class<char> value = store_->get(name);
            const string posting(value.begin(), value.end());
            if (posting.size() > 2 * id_bytes && (store_->counts_everywhere() || is_news(rank, posting))) return posting;
            const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
            if (waited.count() > seconds_to_join()) {
                throw exception("ccl", function(), text("timed out waiting for rank 0 to set \"", name, "\" in kvs"));
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
        }
    }

    static double seconds_to_join() {
        const char* const setting = std::getenv("CCL_TIMEOUT");
        std::istringstream in(setting ? setting : "");
        in.imbue(std::locale::classic());
        double seconds = 0;
        return in >> seconds && seconds > 0 ? seconds : 600;
    }

    kvs_interface* store_;
    int size_;
};

}  // namespace detail
}  // namespace ccl

#endif
