/* SPDX-License-Identifier: Apache-2.0 */

/** @file
 * The release of oneCCL whose C++ interface this is.
 */
#ifndef CCL_RS_ONEAPI_CCL_CONFIG_H
#define CCL_RS_ONEAPI_CCL_CONFIG_H

#define ONECCL_SPEC_VERSION "1.0"

#define CCL_MAJOR_VERSION 2022
#define CCL_MINOR_VERSION 2
#define CCL_UPDATE_VERSION 0
#define CCL_PRODUCT_STATUS "ccl-rs"
/** Builds record no date. */
#define CCL_PRODUCT_BUILD_DATE "unknown"
#define CCL_PRODUCT_FULL "ccl-rs, with the interface of oneCCL 2022.2.0"

/** For what the shared objects of a process must have one of, even if they hide their symbols. */
#define CCL_API __attribute__((visibility("default")))

#endif
