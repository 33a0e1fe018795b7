// Creating communicators through stores. Three processes run it, with no launcher: stores RANK ADDRESS_OF_RANK_0.
#include "check.hpp"

#include <fstream>
#include <thread>

static int me;

/** A store that is a folder of files. */
struct folder : ccl::kvs_interface {
    ccl::vector_class<char> get(const ccl::string_class& key) override {
        while (!std::ifstream(key)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        std::ifstream file(key);
        return {std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()};
    }

    void set(const ccl::string_class& key, const ccl::vector_class<char>& data) override {
        std::ofstream(key + ".new").write(data.data(), data.size());
        CHECK(std::rename((key + ".new").c_str(), key.c_str()) == 0);
    }
};

/** One that gives nothing for a key that is not set yet, as oneCCL's own does. */
struct impatient_folder : folder {
    ccl::vector_class<char> get(const ccl::string_class& key) override {
        return std::ifstream(key) ? folder::get(key) : ccl::vector_class<char>();
    }
};

/** The others first find no posting, and then the one that an earlier object left. */
static void rank_0_comes_late() {
    for (int round = 0; round < 2; round++) {
        const auto store = std::make_shared<impatient_folder>();
        if (me == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
        check_works(ccl::create_communicator(3, me, store));
    }
}

static void rank_0_never_comes() {
    struct empty : folder {
        ccl::vector_class<char> get(const ccl::string_class&) override { return {}; }
    };
    setenv("CCL_TIMEOUT", "0.02", 1);
    THROWS(exception, "timed out waiting for rank 0", ccl::create_communicator(2, 1, std::make_shared<empty>()));
    unsetenv("CCL_TIMEOUT");
}

static std::shared_ptr<ccl::kvs> by_address(folder& files) {
    ccl::kvs::address_type address;
    if (me != 0) {
        std::copy_n(files.get("address").begin(), address.size(), address.begin());
        return ccl::create_kvs(address);
    }
    const auto store = ccl::create_main_kvs();
    address = store->get_address();
    files.set("address", {address.begin(), address.end()});
    return store;
}

/** Also one that leaves a process out, and one with two ranks in each. */
static void several_communicators(const std::shared_ptr<ccl::kvs_interface>& store) {
    const auto device = ccl::create_device();
    const auto context = ccl::create_context();
    check_works(ccl::create_communicator(3, me, store));
    if (me < 2) check_works(ccl::create_communicator(2, me, device, context, store));

    const std::map<int, ccl::device> devices = {{me, device}, {me + 3, device}};
    const auto comms = ccl::create_communicators(6, devices, context, store);
    ints sums[2] = {ints(50000, me + 1), ints(50000, me + 4)};
    std::vector<ccl::event> events;
    for (int i = 0; i < 2; i++) {
        CHECK(comms[i].rank() == me + 3 * i);
        events.push_back(ccl::allreduce(sums[i].data(), sums[i].data(), 50000, ccl::reduction::sum, comms[i]));
    }
    for (ccl::event& event : events) event.wait();
    CHECK(sums[0] == ints(50000, 21) && sums[1] == sums[0]);
}

static void values(const std::shared_ptr<ccl::kvs>& store) {
    const auto value_of = [](int rank) { return std::vector<char>(rank * 1000, static_cast<char>(rank)); };
    store->set(std::to_string(me), value_of(me));
    for (int rank = 0; rank < 3; rank++) CHECK(store->get(std::to_string(rank)) == value_of(rank));
    check_works(ccl::preview::create_communicator(3, store));
    check_works(ccl::preview::create_communicatorsExt(3, std::vector<ccl::device>(1), ccl::create_context(), store)[0]);
}

static void bad_arguments(const std::shared_ptr<ccl::kvs>& store) {
    const std::vector<std::pair<int, ccl::device>> twice(2);
    INVALID("rank is 3", ccl::create_communicator(3, 3, store));
    INVALID("size is 0", ccl::create_communicator(0, 0, store));
    INVALID("kvs is null", ccl::create_communicator(1, 0, nullptr));
    INVALID("for two devices", ccl::create_communicators(2, twice, ccl::create_context(), store));
    INVALID("id is not", ccl::create_kvs(ccl::kvs::address_type()));
    INVALID("NUL", store->get(std::string(1, '\0')));
    INVALID("address is", ccl::create_main_kvs(ccl::create_kvs_attr(ccl::attr_val<ccl::kvs_attr_id::ip_port>("?"))));
}

int main(int, char** arguments) {
    me = std::atoi(arguments[1]);
    rank_0_never_comes();
    rank_0_comes_late();
    const auto files = std::make_shared<folder>();
    several_communicators(files);

    const auto store = by_address(*files);
    bad_arguments(store);
    several_communicators(store);
    values(store);

    auto attr = ccl::create_kvs_attr();
    attr.set<ccl::kvs_attr_id::ip_port>(arguments[2] + std::string("_29612"));
    for (int round = 0; round < 2; round++) check_works(ccl::create_communicator(3, me, ccl::create_main_kvs(attr)));
}
