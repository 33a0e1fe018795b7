// Makes calls through the C++ API. Rank 1 is late for each.
#include <chrono>
#include <oneapi/ccl.hpp>
#include <thread>

int main() {
    const ccl::communicator world = ccl::preview::create_communicator();
    for (int step = 0; step < 12; step++) {
        std::this_thread::sleep_for(std::chrono::milliseconds(world.rank() == 1 ? 30 : 0));
        float values[5] = {};
        ccl::allreduce(values, values, 5, ccl::reduction::sum, world).wait();
    }
}
