# `heptrkx` is the library behind include/heptrkx.h, for one set of instructions. Given TensorFlow's
# flags there is also `heptrkx_op`, which offers TensorFlow the functions of whichever is loaded.
cmake_minimum_required(VERSION 3.18)
project(heptrkx CXX)

set(HEPTRKX_CPU_FLAGS "" CACHE STRING "The instructions to compile for, such as -march=native")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS graphs/*.cc network/*.cc sampling/*.cc tracks/*.cc)
add_library(heptrkx SHARED ${sources})
target_include_directories(heptrkx PUBLIC include)
# Multiplications and additions may be fused, but no sum is reordered as -ffast-math would.
target_compile_options(heptrkx PRIVATE
  -O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math ${HEPTRKX_CPU_FLAGS})
target_link_libraries(heptrkx PRIVATE Threads::Threads ${HEPTRKX_CPU_FLAGS})
# No other library may pick up this one's copy of a standard template, with its instructions.
file(WRITE ${CMAKE_BINARY_DIR}/exported "{ global: heptrkx_*; local: *; };")
target_link_options(heptrkx PRIVATE "LINKER:--version-script=${CMAKE_BINARY_DIR}/exported")

if(TENSORFLOW_COMPILE_FLAGS)
  add_library(heptrkx_op MODULE tensorflow/ops.cc)
  target_include_directories(heptrkx_op PRIVATE include)
  target_compile_options(heptrkx_op PRIVATE -O1 -w -DNDEBUG ${TENSORFLOW_COMPILE_FLAGS})
  target_link_libraries(heptrkx_op PRIVATE ${TENSORFLOW_LINK_FLAGS})
endif()
