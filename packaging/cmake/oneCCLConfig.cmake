# Defines the targets oneCCL (libccl.so) and oneCCL::static (libccl.a).

if(TARGET oneCCL)
  return()
endif()

# Links are resolved first, for systems where /lib is a link to /usr/lib.
get_filename_component(_oneccl_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_oneccl_prefix "${_oneccl_prefix}/../../.." ABSOLUTE)

add_library(oneCCL SHARED IMPORTED)
set_target_properties(oneCCL PROPERTIES
  IMPORTED_LOCATION "${_oneccl_prefix}/lib/libccl.so.2.0"
  IMPORTED_SONAME libccl.so.2
  INTERFACE_INCLUDE_DIRECTORIES "${_oneccl_prefix}/include")

add_library(oneCCL::static STATIC IMPORTED)
set_target_properties(oneCCL::static PROPERTIES
  IMPORTED_LOCATION "${_oneccl_prefix}/lib/libccl.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_oneccl_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m;rt;util")

unset(_oneccl_prefix)
