// The names, numbers and forms that programs written for oneCCL rely on. It includes no standard header itself.
#include <oneapi/ccl/lp_types.hpp>

// Programs define these themselves, so the library must not.
std::ostream& operator<<(std::ostream& out, const ccl::bfloat16& value) { return out << value.get_data(); }

#include "check.hpp"

// Programs do this, so no name may clash.
using namespace std;

template <class T> constexpr int code_of() { return static_cast<int>(ccl::native_type_info<T>::dtype); }

static_assert(code_of<int8_t>() == 0 && code_of<uint8_t>() == 1 && code_of<int16_t>() == 2, "");
static_assert(code_of<uint16_t>() == 3 && code_of<int32_t>() == 4 && code_of<const uint32_t>() == 5, "");
static_assert(code_of<int64_t>() == 6 && code_of<long long>() == 6 && code_of<size_t>() == 7, "");
static_assert(code_of<ccl::float16>() == 8 && code_of<float>() == 9 && code_of<double>() == 10, "");
static_assert(code_of<ccl::bfloat16>() == 11 && sizeof(ccl::bfloat16) == 2 && sizeof(ccl::float16) == 2, "");
static_assert(!ccl::is_native_type_supported<void>() && !ccl::is_native_type_supported<bool>(), "");
static_assert(is_same<ccl::type_info<ccl::datatype::uint16>::native_type, uint16_t>::value, "");
static_assert(ccl::native_type_info<double>::name()[5] == '6' && ccl::is_native_type_supported<float*>(), "");
static_assert(int(ccl::reduction::min) == 2 && int(ccl::reduction::max) == 3 && int(ccl::reduction::custom) == 5, "");
static_assert(tuple_size<ccl::kvs::address_type>::value == 256, "");
static_assert(is_same<oneapi::ccl::v1::string, ccl::string_class>::value, "");
static_assert(is_nothrow_move_constructible<ccl::event>::value && !is_copy_constructible<ccl::event>::value, "");
static_assert(is_nothrow_move_assignable<ccl::communicator>::value && is_nothrow_destructible<ccl::event>::value, "");

using id = ccl::operation_attr_id;

template <id which, class Attr, class Value>
typename ccl::detail::ccl_api_type_attr_traits<id, which>::return_type exchange_in(shared_ptr<Attr> attr, Value value) {
    return attr->template set<which, Value>(value);
}

template <class Attr> void check_attr(const Attr& defaults) {
    CHECK(!defaults.template get<id::synchronous>() && defaults.template get<id::match_id>().length() == 0);
    const auto attr = make_shared<Attr>(ccl::create_operation_attr<Attr>(ccl::attr_val<id::priority>(3)));
    const Attr copy = *attr;
    CHECK(exchange_in<id::priority>(attr, size_t(4)) == 3 && !exchange_in<id::to_cache>(attr, true));
    attr->template set<id::match_id>("layer");
    CHECK(exchange_in<id::match_id>(attr, ccl::v1::string("x") + "_" + to_string(1)) == "layer");
    CHECK(attr->template get<id::match_id>() == "x_1" && copy.template get<id::priority>() == 3);
    CHECK(attr->template get<id::version>().major == CCL_MAJOR_VERSION);
}

static void attributes() {
    check_attr(ccl::default_allgather_attr), check_attr(ccl::default_allgatherv_attr);
    check_attr(ccl::default_allreduce_attr), check_attr(ccl::default_alltoall_attr);
    check_attr(ccl::default_alltoallv_attr), check_attr(ccl::default_barrier_attr);
    check_attr(ccl::default_broadcast_attr), check_attr(ccl::default_gather_attr);
    check_attr(ccl::default_pt2pt_attr), check_attr(ccl::default_reduce_attr);
    check_attr(ccl::default_reduce_scatter_attr), check_attr(ccl::default_scatter_attr);

    ccl::allreduce_attr reducing = ccl::default_allreduce_attr;
    CHECK(reducing.get<ccl::allreduce_attr_id::reduction_fn>().get() == nullptr);
    auto split = ccl::preview::create_comm_split_attr(ccl::attr_val<ccl::comm_split_attr_id::color>(5));
    CHECK(split.get<ccl::comm_split_attr_id::color>() == 5 && !split.is_valid<ccl::comm_split_attr_id::group>());
    ccl::create_comm_attr().set<ccl::comm_attr_id::blocking>(-1);
    ccl::init(ccl::create_init_attr());
}

static void versions() {
    const ccl::library_version version = ccl::get_library_version();
    CHECK(version.major == CCL_MAJOR_VERSION && version.minor == CCL_MINOR_VERSION);
    CHECK(version.update == CCL_UPDATE_VERSION && strcmp(version.full, CCL_PRODUCT_FULL) == 0);
    CHECK(*version.product_status && *version.build_date && *version.cl_backend_name.c_str());
    CHECK(strlen(ONECCL_SPEC_VERSION CCL_PRODUCT_STATUS CCL_PRODUCT_BUILD_DATE) > 3);
    CHECK(min(ccl::kvs::address_max_size, size_t(300)) == 256);
}

static void datatypes() {
    const map<ccl::datatype, size_t> known = {make_pair(ccl::native_type_info<double>::dtype, 8),
                                              make_pair(ccl::datatype::uint16, 2), make_pair(ccl::datatype::bfloat16, 2)};
    for (const auto& it : known) CHECK(ccl::get_datatype_size(it.first) == it.second);
    const auto wide = ccl::register_datatype(ccl::create_datatype_attr(ccl::attr_val<ccl::datatype_attr_id::size>(9000)));
    CHECK(wide > ccl::datatype::bfloat16 && ccl::get_datatype_size(wide) == 9000);
    ccl::deregister_datatype(wide);
    INVALID("not a registered", ccl::get_datatype_size(wide));
    INVALID("not a registered", ccl::deregister_datatype(ccl::datatype::int8));
    INVALID("size is 0", ccl::register_datatype(ccl::create_datatype_attr(ccl::attr_val<ccl::datatype_attr_id::size>(0))));

    vector<ccl::bfloat16> halves(2);
    fill(halves.begin(), halves.end(), 0x3f80);
    ostringstream text;
    text << halves[1];
    CHECK(text.str() == "16256" && halves[0] == halves[1] && halves[0] != ccl::bfloat16());
}

static void unused_variables_draw_no_warning() {
    auto device = ccl::create_device();
    auto context = ccl::create_context();
    auto stream = ccl::create_stream();
    auto attr = ccl::create_comm_attr();
}

int main() {
    unused_variables_draw_no_warning();
    attributes();
    versions();
    datatypes();
    ccl::event none;
    none.wait();
    CHECK(none.test() && bool(none) && none == ccl::event());
    CHECK(set<int>().empty() && list<int>().empty() && bitset<1>().none() && cout.good());
}
