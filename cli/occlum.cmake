# Builds C, C++ and assembly for the Occlum sandbox:
#
#   cmake -B build --toolchain "$(occlum-run --print-cmake-toolchain)" [-DOCCLUM_PROFILE=mpx]
#         [-DOCCLUM_POLICY=1] [-DOCCLUM_SHARED_LIBS=OFF]

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)

set(OCCLUM_PROFILE gs CACHE STRING "The sandbox profile: gs or mpx")
set_property(CACHE OCCLUM_PROFILE PROPERTY STRINGS gs mpx)
if(NOT OCCLUM_PROFILE MATCHES "^(gs|mpx)$")
  message(FATAL_ERROR "OCCLUM_PROFILE must be gs or mpx, not '${OCCLUM_PROFILE}'")
endif()

set(OCCLUM_POLICY "" CACHE STRING "The sandbox policy: 1, 2, or empty for occlum-cc's choice")
set_property(CACHE OCCLUM_POLICY PROPERTY STRINGS "" 1 2)
if(NOT OCCLUM_POLICY MATCHES "^[12]?$")
  message(FATAL_ERROR "OCCLUM_POLICY must be 1, 2 or empty, not '${OCCLUM_POLICY}'")
endif()

# Installed, this file is PREFIX/lib/python3.N/site-packages/occlum_verify/cli/occlum.cmake.
find_program(OCCLUM_CC occlum-cc HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../bin" REQUIRED)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES OCCLUM_CC OCCLUM_PROFILE OCCLUM_POLICY)

# As part of the command, the profile survives a project that replaces CMAKE_C_FLAGS.
set(CMAKE_C_COMPILER "${OCCLUM_CC}" "--profile=${OCCLUM_PROFILE}")
if(OCCLUM_POLICY)
  list(APPEND CMAKE_C_COMPILER "--policy=${OCCLUM_POLICY}")
endif()
set(CMAKE_ASM_COMPILER ${CMAKE_C_COMPILER})
get_filename_component(_occlum_bin "${OCCLUM_CC}" DIRECTORY)
set(CMAKE_CXX_COMPILER ${CMAKE_C_COMPILER})
list(POP_FRONT CMAKE_CXX_COMPILER)
list(PREPEND CMAKE_CXX_COMPILER "${_occlum_bin}/occlum-c++")

# mpx has no shared libraries. CMake's own files for Linux say otherwise, and the rules follow them.
if(OCCLUM_PROFILE STREQUAL mpx)
  set(OCCLUM_SHARED_LIBS OFF)
elseif(NOT DEFINED OCCLUM_SHARED_LIBS)
  set(OCCLUM_SHARED_LIBS ON CACHE BOOL "If off, a library that is declared SHARED is made static")
endif()
if(NOT OCCLUM_SHARED_LIBS)
  set(BUILD_SHARED_LIBS OFF CACHE BOOL "Build shared libraries, which OCCLUM_SHARED_LIBS rules out")
  if(NOT CMAKE_USER_MAKE_RULES_OVERRIDE)
    set(CMAKE_USER_MAKE_RULES_OVERRIDE "${CMAKE_CURRENT_LIST_DIR}/occlum-rules.cmake")
  endif()
endif()

# The host's libraries are not instrumented: look for libraries in CMAKE_FIND_ROOT_PATH only.
list(APPEND CMAKE_FIND_ROOT_PATH "${CMAKE_BINARY_DIR}/occlum-root")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
if(NOT DEFINED ENV{PKG_CONFIG_LIBDIR})
  set(ENV{PKG_CONFIG_LIBDIR} "${CMAKE_BINARY_DIR}/occlum-root/lib/pkgconfig")
endif()

# Lets ctest and try_run run what was built, with the build's folders granted.
find_program(OCCLUM_RUN occlum-run HINTS "${_occlum_bin}")
if(OCCLUM_RUN)
  set(CMAKE_CROSSCOMPILING_EMULATOR
      "${OCCLUM_RUN}" --dev "--dir=${CMAKE_BINARY_DIR}" "--dir=${CMAKE_SOURCE_DIR}:ro")
endif()
