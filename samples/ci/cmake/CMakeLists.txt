# cmake -S . -B build --toolchain "$(occlum-run --print-cmake-toolchain)"
cmake_minimum_required(VERSION 3.21)
project(greeter C)

add_library(greeting STATIC greeting.c)
add_executable(greeter main.c)
target_link_libraries(greeter greeting)

# A program that the verifier rejects fails the build.
find_program(OCCLUM_VERIFY occlum-verify REQUIRED)
add_custom_command(TARGET greeter POST_BUILD
  COMMAND "${OCCLUM_VERIFY}" --require-profile "${OCCLUM_PROFILE}"
          --require-policy "$<IF:$<BOOL:${OCCLUM_POLICY}>,${OCCLUM_POLICY},1>" "$<TARGET_FILE:greeter>"
  VERBATIM)

enable_testing()
add_test(NAME greets COMMAND greeter CMake)
set_tests_properties(greets PROPERTIES PASS_REGULAR_EXPRESSION "Hello, CMake!")
