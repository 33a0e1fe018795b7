// Each call in its typed and untyped forms, reductions of the program's own, and bad arguments.
#include "check.hpp"

static const ccl::communicator comm = ccl::preview::create_communicator();
static const int me = comm.rank(), ranks = comm.size(), last = ranks - 1;
static const ccl::datatype i32 = ccl::datatype::int32;
static const ccl::reduction sum = ccl::reduction::sum;

static void even(int count) {
    const size_t n = count, whole = n * ranks;
    const ccl::stream stream = ccl::create_stream();
    const ints input = tabulate(whole, [](int i) { return 10 * i + me; });
    const auto summed = [](int i) { return 10 * i * ranks + last * ranks / 2; };
    const ints gathered = tabulate(whole, [=](int i) { return 10 * (i % count) + i / count; });
    ints all(whole), block(n);

    ccl::allreduce(input.data(), all.data(), whole, sum, comm).wait();
    CHECK(all == tabulate(whole, summed));
    ccl::allreduce(input.data(), all.data(), whole, i32, ccl::reduction::min, comm, stream).wait();
    CHECK(all == tabulate(whole, [](int i) { return 10 * i; }));
    ccl::reduce(input.data(), all.data(), whole, ccl::reduction::max, last, comm, ccl::default_reduce_attr, {}).wait();
    CHECK(me != last || all == input);
    ccl::reduce_scatter(input.data(), block.data(), n, sum, comm, stream, ccl::default_reduce_scatter_attr).wait();
    CHECK(block == tabulate(n, [&](int i) { return summed(me * count + i); }));
    ccl::allgather(input.data(), all.data(), n, comm).wait();
    CHECK(all == gathered);
    ccl::alltoall(input.data(), all.data(), n, comm).wait();
    CHECK(all == tabulate(whole, [=](int i) { return 10 * (me * count + i % count) + i / count; }));
    ccl::gather(input.data(), me == last ? all.data() : nullptr, n, last, comm).wait();
    CHECK(me != last || all == gathered);
    ccl::scatter(me == last ? input.data() : nullptr, block.data(), n, i32, last, comm).wait();
    CHECK(block == tabulate(n, [=](int i) { return 10 * (me * count + i) + last; }));
    ccl::broadcast(input.data(), all.data(), whole, last, comm).wait();
    CHECK(all == tabulate(whole, [](int i) { return 10 * i + last; }));
    all = input;
    ccl::broadcast(all.data(), whole, 0, comm, stream).wait();
    CHECK(all == tabulate(whole, [](int i) { return 10 * i; }));
    std::copy_n(input.begin(), n, all.begin() + me * count);
    ccl::allgather(all.data(), all.data(), n, comm).wait();
    CHECK(all == gathered);
    ccl::barrier(comm, stream).wait();
}

/** Rank r has r elements for each rank, so rank 0 has none. */
static void uneven(ccl::datatype dtype, size_t width) {
    sizes counts(ranks), own(ranks, me);
    ints expected;
    for (int r = 0; r < ranks; r++) counts[r] = r, expected.insert(expected.end(), r * width, r);
    ints input(me * width * ranks, me), output(expected.size(), -1);
    const auto check_output = [&] { CHECK(output == expected), std::fill(output.begin(), output.end(), -1); };
    std::vector<void*> inputs, outputs;
    for (int r = 0; r < ranks; r++) {
        inputs.push_back(input.data() + r * me * width);
        outputs.push_back(output.data() + r * (r - 1) / 2 * width);
    }

    ccl::allgatherv(input.data(), me, output.data(), counts, dtype, comm).wait(), check_output();
    std::fill_n(static_cast<int*>(outputs[me]), me * width, me);
    ccl::allgatherv(output.data(), me, output.data(), counts, dtype, comm).wait(), check_output();
    ccl::allgatherv(input.data(), me, outputs, counts, dtype, comm).wait(), check_output();
    ccl::alltoallv(input.data(), own, output.data(), counts, dtype, comm).wait(), check_output();
    ccl::alltoallv(inputs, own, outputs, counts, dtype, comm).wait(), check_output();
}

static void typed_lists() {
    ints input = tabulate(ranks, [](int i) { return 10 * me + i; }), output(ranks);
    std::vector<int*> inputs, backwards;
    for (int r = 0; r < ranks; r++) inputs.push_back(&input[r]), backwards.push_back(&output[last - r]);
    const sizes ones(ranks, 1);
    const auto check_output = [&](int block) {
        CHECK(output == tabulate(ranks, [=](int i) { return 10 * (last - i) + block; }));
    };
    ccl::allgather(&input[0], backwards, 1, comm).wait(), check_output(0);
    ccl::alltoall(inputs, backwards, 1, comm).wait(), check_output(me);
    ccl::allgatherv(&input[last], 1, backwards, ones, comm).wait(), check_output(last);
    ccl::alltoallv(inputs, ones, backwards, ones, comm).wait(), check_output(me);
    INVALID("in place", ccl::alltoall(inputs, inputs, 1, comm));
    backwards[last] = nullptr;
    INVALID("] is NULL", ccl::allgather(&input[0], backwards, 1, comm));
}

template <class T> void every_operation() {
    const T mine = static_cast<T>(2 * me + 2);
    T results[5], product = 1;
    for (int op = 0; op < 5; op++) ccl::allreduce(&mine, &results[op], 1, static_cast<ccl::reduction>(op), comm).wait();
    for (int r = 0; r < ranks; r++) product = static_cast<T>(product * (2 * r + 2));
    CHECK(results[0] == T(2 * triangle(comm)) && results[1] == product && results[2] == 2);
    CHECK(results[3] == T(2 * ranks) && results[4] == T(ranks + 1));
}

static void premultiplied() {
    ccl::bfloat16 half(0x3f00), two(0x4000), result;
    ccl::reduction op;
    ccl::reduction_create_pre_mul_sum(&op, &half, ccl::datatype::bfloat16,
                                      ccl::scalar_residence_type::scalar_host_immediate, comm);
    ccl::event event = ccl::allreduce(&two, &result, 1, op, comm);
    ccl::reduction_destroy(op, comm);
    event.wait();
    CHECK(result.get_data() == (ranks == 1 ? 0x3f80 : 0x4040));
    INVALID("op is", ccl::allreduce(&two, &result, 1, op, comm));
}

static ccl::datatype triple;

/** Of three integers, the first gathers digits and the others are the element's index. */
static void append(const void* in, size_t count, void* inout, size_t*, ccl::datatype dtype, const ccl::fn_context* at) {
    CHECK(dtype == triple && std::strcmp(at->match_id, "a name that is too long to be kept inline") == 0);
    for (size_t i = 0; i < count; i++) {
        int* left = static_cast<int*>(inout) + 3 * i;
        CHECK(size_t(left[1]) == at->offset / 12 + i);
        left[0] = 10 * left[0] + static_cast<const int*>(in)[3 * i];
    }
}

static void custom(int count) {
    const auto elements = [=](int first) { return tabulate(3 * count, [=](int i) { return i % 3 ? i / 3 : first; }); };
    ints data = elements(me + 1);
    auto attr = ccl::create_operation_attr<ccl::allreduce_attr>();
    INVALID("reduction_fn", ccl::allreduce(data.data(), data.data(), 1, ccl::reduction::custom, comm, attr));
    INVALID("only reduction::custom", ccl::allreduce(data.data(), data.data(), 1, triple, sum, comm));
    attr.set<ccl::allreduce_attr_id::reduction_fn>(append);
    attr.set<ccl::operation_attr_id::match_id>("a name that is too long to be kept inline");
    ccl::event event = ccl::allreduce(data.data(), data.data(), count, triple, ccl::reduction::custom, comm, attr);
    attr = ccl::default_allreduce_attr;
    event.wait();
    CHECK(data == elements(ranks == 1 ? 1 : 123));
}

static void windows() {
    void *memory, *found;
    ccl::mem_alloc(ccl::default_stream, sizeof(int), &memory);
    *static_cast<int*>(memory) = me;
    ccl::window window = ccl::comm_window_register(comm, memory, sizeof(int), CCL_WIN_COLL_SYMMETRIC);
    const ccl::window_t handle = window.get_native();
    ccl::get_peer_device_pointer(handle, 0, last, &found);
    CHECK(getenv("CCL_ATL_SHM") && me != last ? !found : *static_cast<int*>(found) == last);
    ccl::barrier(comm).wait();
    ccl::comm_window_deregister(comm, window);
    INVALID("window", ccl::get_local_device_pointer(handle, 0, &found));
    ccl::mem_free(ccl::default_stream, memory);

    const ccl::dev_comm_requirements needs = {1};
    ccl::dev_comm_t for_kernels;
    ccl::dev_comm_create(comm, &needs, &for_kernels);
    ccl::dev_comm_destroy(comm, &for_kernels);
    INVALID("has been ended", ccl::dev_comm_destroy(comm, &for_kernels));
}

static void bad_arguments() {
    int value = 0;
    INVALID("ccl::broadcast: root is -1", ccl::broadcast(&value, 1, -1, comm));
    INVALID("buffer is NULL", ccl::allreduce(nullptr, &value, 1, i32, sum, comm));
    INVALID("dtype is -4", ccl::allreduce(&value, &value, 1, static_cast<ccl::datatype>(-4), sum, comm));
    INVALID("op is", ccl::allreduce(&value, &value, 1, ccl::reduction::none, comm));
    INVALID("count is", ccl::allreduce(&value, &value, SIZE_MAX / 2, sum, comm));
    INVALID("count is", ccl::broadcast(&value, SIZE_MAX / 2, triple, 0, comm));
    INVALID("recv_counts has 0 entries", ccl::allgatherv(&value, 1, &value, sizes(), comm));
    INVALID("peer is 9", ccl::send(&value, 1, 9, comm));
    INVALID("peer is -2", ccl::send(&value, 1, -2, comm));
    check_works(comm);
}

int main() {
    CHECK(ranks == 1 || ranks == 3);
    triple = ccl::register_datatype(ccl::create_datatype_attr(ccl::attr_val<ccl::datatype_attr_id::size>(12)));
    for (const int count : {0, 1, 20011}) even(count), custom(count + 1);
    uneven(i32, 1);
    uneven(triple, 3);
    typed_lists();
    every_operation<char>(), every_operation<uint8_t>(), every_operation<int16_t>(), every_operation<uint16_t>();
    every_operation<unsigned>(), every_operation<long long>(), every_operation<size_t>();
    every_operation<float>(), every_operation<double>();
    premultiplied();
    windows();
    bad_arguments();
}
