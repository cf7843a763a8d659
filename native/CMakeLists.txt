# `heptrkx` is the library behind include/heptrkx.h. Given TensorFlow's flags there is also
# `heptrkx_op`, which offers the kernels in network/ to TensorFlow.
cmake_minimum_required(VERSION 3.18)
project(heptrkx CXX)

set(HEPTRKX_CPU_FLAGS "" CACHE STRING "The instructions to compile for, such as -march=native")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

# Multiplications and additions may be fused, but no sum is reordered as -ffast-math would.
set(arithmetic -O3 -ffp-contract=fast -fno-math-errno ${HEPTRKX_CPU_FLAGS})

file(GLOB sources CONFIGURE_DEPENDS graphs/*.cc tracks/*.cc sampling/*.cc)
add_library(heptrkx SHARED ${sources})
target_include_directories(heptrkx PUBLIC include)
target_compile_options(heptrkx PRIVATE ${arithmetic} -fno-trapping-math)
target_link_libraries(heptrkx PRIVATE Threads::Threads ${HEPTRKX_CPU_FLAGS})

file(GLOB sources CONFIGURE_DEPENDS network/*.cc)
add_library(heptrkx_network STATIC EXCLUDE_FROM_ALL ${sources})
target_include_directories(heptrkx_network PUBLIC include network)
target_compile_options(heptrkx_network PRIVATE ${arithmetic} PUBLIC ${TENSORFLOW_ABI})

if(TENSORFLOW_COMPILE_FLAGS)  # Its headers must not see the CPU's flags.
  add_library(heptrkx_op MODULE tensorflow/ops.cc tensorflow/hop_ops.cc)
  target_compile_options(heptrkx_op PRIVATE -O1 -w -DNDEBUG ${TENSORFLOW_COMPILE_FLAGS})
  target_link_libraries(heptrkx_op PRIVATE heptrkx_network ${TENSORFLOW_LINK_FLAGS})
endif()
