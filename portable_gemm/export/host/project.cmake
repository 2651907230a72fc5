cmake_minimum_required(VERSION 3.18)
project(@library LANGUAGES CXX)

set(kernels
  @kernels
)
add_library(@library portable_gemm_common.cpp)
target_include_directories(@library PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
set_target_properties(@library PROPERTIES
  CXX_STANDARD 17 POSITION_INDEPENDENT_CODE ON PUBLIC_HEADER @library.h)

@backend

include(GNUInstallDirs)
install(TARGETS @library)
