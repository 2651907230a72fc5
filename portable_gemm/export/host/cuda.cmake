# The target's own is not cached, or it would outlast an export for another.
set(@{library}_ARCHITECTURES "" CACHE STRING "A list to compile for, in place of the target's own")
if(NOT @{library}_ARCHITECTURES)
  set(@{library}_ARCHITECTURES @capability)
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
target_sources(@library PRIVATE ${kernels})
target_link_libraries(@library PUBLIC CUDA::cudart_static)
target_compile_definitions(@library PUBLIC PORTABLE_GEMM_CUDA)
set_target_properties(@library PROPERTIES CUDA_STANDARD 17 CUDA_ARCHITECTURES OFF)

set(flags --diag-suppress=177) # Not every kernel needs every generated constant.
foreach(each IN LISTS @{library}_ARCHITECTURES)
  list(APPEND flags -gencode=arch=compute_${each},code=sm_${each})
  if(each MATCHES "a$")
    set_target_properties(@library PROPERTIES CUDA_COMPILER_LAUNCHER
      "sh;${CMAKE_CURRENT_SOURCE_DIR}/portable_gemm_nvcc.sh")
  else() # With its PTX, it runs on later cards too.
    list(APPEND flags -gencode=arch=compute_${each},code=compute_${each})
  endif()
endforeach()
target_compile_options(@library PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
# Unoptimised, the checks would take as long as the launch.
target_compile_options(@library PRIVATE -O2)
