/* Marks ranges around a call, and exits without destroying its communicator. */
#include <oneapi/ccl_ext.h>

#include <assert.h>
#include <string.h>

int main(void) {
    onecclComm_t world;
    assert(onecclRangePop() == onecclInvalidUsage && strstr(onecclGetLastError(NULL), "no range"));
    assert(onecclRangePush(NULL) == onecclInvalidArgument);
    assert(onecclRangePush("outer") == onecclSuccess);
    assert(onecclCommInitFromEnv(&world) == onecclSuccess);
    assert(onecclRangePush("inner \xff") == onecclSuccess);
    assert(onecclBarrier(world, NULL) == onecclSuccess);
    assert(onecclRangePop() == onecclSuccess && onecclRangePop() == onecclSuccess);
    return 0;
}
