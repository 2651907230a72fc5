# CMake's own support for HIP needs ROCm's layout, which DTK and plain clang lack.
set(toolkits $ENV{ROCM_PATH} $ENV{DTKROOT} /opt/dtk /opt/rocm)
find_path(PORTABLE_GEMM_HIP_HEADERS hip/hip_runtime_api.h
  HINTS ${toolkits} PATH_SUFFIXES include hip/include REQUIRED)
find_library(PORTABLE_GEMM_HIP_RUNTIME NAMES amdhip64 galaxyhip
  HINTS ${toolkits} PATH_SUFFIXES lib hip/lib REQUIRED)
# On some DTK installs only dcc has Hygon's builtins.
find_program(PORTABLE_GEMM_HIP_COMPILER NAMES $ENV{PORTABLE_GEMM_HIP_COMPILER} hipcc clang++ NAMES_PER_DIR
  HINTS ${toolkits} PATH_SUFFIXES dcc/bin bin llvm/bin REQUIRED)

set(flags -x hip --offload-arch=@architecture -std=c++17 -O3 -fPIC
  -D__HIP_PLATFORM_AMD__ -idirafter "${PORTABLE_GEMM_HIP_HEADERS}")
if(NOT PORTABLE_GEMM_HIP_COMPILER MATCHES "hipcc[^/]*$")
  list(APPEND flags -nogpuinc -nogpulib)
  # A toolkit's compiler suits its runtime. Upstream's default format is too new for many.
  get_filename_component(toolkit "${PORTABLE_GEMM_HIP_RUNTIME}/../.." ABSOLUTE)
  string(FIND "${PORTABLE_GEMM_HIP_COMPILER}" "${toolkit}/" place)
  if(NOT place EQUAL 0)
    list(APPEND flags -mcode-object-version=5)
  endif()
endif()

foreach(each IN LISTS kernels)
  add_custom_command(OUTPUT ${each}.o
    COMMAND "${PORTABLE_GEMM_HIP_COMPILER}" ${flags} -c "${CMAKE_CURRENT_SOURCE_DIR}/${each}" -o ${each}.o
    DEPENDS ${each} portable_gemm_host.hpp VERBATIM)
  target_sources(@library PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${each}.o")
endforeach()
target_include_directories(@library SYSTEM PUBLIC "${PORTABLE_GEMM_HIP_HEADERS}")
target_link_libraries(@library PUBLIC "${PORTABLE_GEMM_HIP_RUNTIME}")
target_compile_definitions(@library PUBLIC PORTABLE_GEMM_HIP __HIP_PLATFORM_AMD__)
