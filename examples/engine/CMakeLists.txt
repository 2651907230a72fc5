cmake_minimum_required(VERSION 3.18)
project(engine CXX)

set(GPU cpu CACHE STRING "A target, such as sm75 or gfx928, or cpu")
set(PORTABLE_GEMM portable-gemm CACHE STRING "The command that exports the kernels")

if(GPU STREQUAL cpu)
  set(place --target sm75 --backend emulator)
else()
  set(place --target ${GPU})
endif()

# An engine may as well export once, and keep the folder among its sources.
set(kernels "${CMAKE_CURRENT_BINARY_DIR}/kernels_${GPU}")
execute_process(
  COMMAND ${PORTABLE_GEMM} export ${place} --overwrite -o "${kernels}"
    GemmTensor_F32_F32_Relu_AlignTensor_Sm75 GemmTensor_F32_F32_Linear_AlignCuda_Sm75 gated.yaml
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" RESULT_VARIABLE failure)
if(failure)
  message(FATAL_ERROR "${PORTABLE_GEMM} export failed: ${failure}")
endif()
add_subdirectory("${kernels}" "${kernels}_build")

add_executable(engine main.cpp)
target_compile_features(engine PRIVATE cxx_std_17)
target_link_libraries(engine pg_kernels)
