# Read for occlum.cmake. With this, CMake makes a library that is declared SHARED a static one.
set_property(GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS FALSE)
