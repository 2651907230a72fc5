target_sources(@library PRIVATE ${kernels} portable_gemm_emulator.cpp)
target_compile_definitions(@library PUBLIC PORTABLE_GEMM_EMULATOR)
# Kernels spend their time in the machine's collectives, and there may be many to compile.
target_compile_options(@library PRIVATE -O1 -w -fno-strict-aliasing)
set_source_files_properties(portable_gemm_emulator.cpp PROPERTIES COMPILE_OPTIONS -O2)
if(APPLE)
  target_compile_definitions(@library PRIVATE _XOPEN_SOURCE=700 _DARWIN_C_SOURCE)
endif()
