# Builds C and assembly for the Occlum sandbox:
#
#   cmake -B build --toolchain "$(occlum-run --print-cmake-toolchain)" [-DOCCLUM_PROFILE=mpx]
#         [-DOCCLUM_POLICY=1]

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

# The host's libraries are not instrumented: look for libraries in CMAKE_FIND_ROOT_PATH only.
list(APPEND CMAKE_FIND_ROOT_PATH "${CMAKE_BINARY_DIR}/occlum-root")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# Lets ctest and try_run run what was built.
get_filename_component(_occlum_bin "${OCCLUM_CC}" DIRECTORY)
find_program(OCCLUM_RUN occlum-run HINTS "${_occlum_bin}")
if(OCCLUM_RUN)
  set(CMAKE_CROSSCOMPILING_EMULATOR sh -c [[run=$0 program=$1 && shift && exec "$run" "$program" -- "$@"]] "${OCCLUM_RUN}")
endif()
