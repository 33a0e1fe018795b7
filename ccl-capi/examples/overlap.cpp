// Averages each layer's gradient over all ranks while the next one is being computed.
//
//     c++ overlap.cpp $(pkg-config --cflags --libs ccl) -o overlap
//     ccl run -n 4 -- ./overlap
#include <algorithm>
#include <iostream>
#include <oneapi/ccl.hpp>
#include <vector>

int main() try {
    const ccl::communicator world = ccl::preview::create_communicator();

    std::vector<std::vector<float>> gradients(3, std::vector<float>(1 << 20));
    std::vector<ccl::event> events;
    for (std::vector<float>& layer : gradients) {
        std::fill(layer.begin(), layer.end(), static_cast<float>(world.rank()));
        // Passing one buffer twice reduces it in place.
        events.push_back(ccl::allreduce(layer.data(), layer.data(), layer.size(), ccl::reduction::avg, world));
    }
    for (ccl::event& event : events) event.wait();

    if (world.rank() == 0) {
        std::cout << "the mean over " << world.size() << " ranks is " << gradients.back().back() << "\n";
    }
} catch (const ccl::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
