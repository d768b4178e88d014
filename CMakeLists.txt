cmake_minimum_required(VERSION 4.4)
project(tensorblame VERSION 0.2.0 LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16
    AND NOT CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "tensorblame needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is GCC "
    "${CMAKE_CXX_COMPILER_VERSION}. Set CXX to a newer one, such as that of conda-forge's gxx package.")
endif()

option(TENSORBLAME_DEVELOPER "Build the tests and benchmarks, with warnings as errors" OFF)
set(TENSORBLAME_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined")

set(TENSORBLAME_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if nvcc is found")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
  -fvisibility-inlines-hidden -fno-plt)
if(TENSORBLAME_DEVELOPER AND NOT DEFINED CMAKE_COMPILE_WARNING_AS_ERROR)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
endif()
if(TENSORBLAME_SANITIZE)
  add_compile_options(-fsanitize=${TENSORBLAME_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TENSORBLAME_SANITIZE})
endif()

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/cuda.cmake)
include(cmake/units.cmake)

# Compiled once, for both the shared library and the self-contained executable.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp adapters/ggml/*.cpp adapters/onnx/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/[^/]*$|/ggml/preload.cpp$|/cuda/no_backend.cpp$")
add_library(tensorblame_core OBJECT ${core_sources})
target_include_directories(tensorblame_core PUBLIC include src)
target_link_libraries(tensorblame_core PUBLIC tensorblame_dependencies tensorblame_cuda)
target_compile_definitions(tensorblame_core PUBLIC TENSORBLAME_VERSION="${PROJECT_VERSION}")
tensorblame_embed(tensorblame_core replay_worker "${PROJECT_SOURCE_DIR}/src/analysis/diff/replay_worker.py")
tensorblame_embed_folder(tensorblame_core viewer "${PROJECT_SOURCE_DIR}/viewer")
# Neither flag changes a result. They let loops with sqrt and selects vectorise.
target_compile_options(tensorblame_core PRIVATE -fno-math-errno -fno-trapping-math)

# These have options of their own, and Highway includes some again for each instruction set.
file(GLOB vectorised_sources src/kernels/*.cpp src/kernels/cpu/*.cpp)
set(kernel_options $<$<CONFIG:Release>:-O3>)
if(TENSORBLAME_SANITIZE)
  # Guarding the scope of every vector in them takes GCC minutes.
  set(kernel_options -O1 -fno-sanitize-address-use-after-scope)
endif()
set_source_files_properties(${vectorised_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "${kernel_options}")
tensorblame_compile_by_folder(tensorblame_core)

add_library(tensorblame SHARED)
target_link_libraries(tensorblame PRIVATE tensorblame_core)
target_link_options(tensorblame PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map" LINKER:-Bsymbolic-functions)

# It is loaded into every recorded process, and must not bring a libstdc++ that is not theirs.
add_library(tensorblame_ggml MODULE adapters/ggml/preload.cpp)
target_include_directories(tensorblame_ggml PRIVATE include)
target_compile_options(tensorblame_ggml PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(tensorblame_ggml PRIVATE -fno-sanitize=all LINKER:--as-needed)
target_link_libraries(tensorblame_ggml PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(tensorblame_cli ${cli_sources})
set_target_properties(tensorblame_cli PROPERTIES OUTPUT_NAME tensorblame)
tensorblame_compile_by_folder(tensorblame_cli)
set_source_files_properties(src/cli/server.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(tensorblame_cli PRIVATE -O1)
target_link_libraries(tensorblame_cli PRIVATE tensorblame_core)
tensorblame_embed(tensorblame_cli sitecustomize "${PROJECT_SOURCE_DIR}/src/cli/sitecustomize.py")

tensorblame_embed(tensorblame_cli gdb_command "${PROJECT_SOURCE_DIR}/src/cli/gdb_command.py")

# In a wheel, the package's folder is the install prefix.
if(SKBUILD)
  set(home tensorblame/)
  set(commands "${SKBUILD_SCRIPTS_DIR}")
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  add_subdirectory(python)
else()
  set(commands bin)
endif()
target_compile_definitions(tensorblame_cli PRIVATE
  TENSORBLAME_PYTHON_VERSION="${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
target_include_directories(tensorblame INTERFACE $<INSTALL_INTERFACE:${home}include>)
# The public headers keep to C++20, which is what PyTorch and nvcc compile them as.
target_compile_features(tensorblame INTERFACE cxx_std_20)
install(TARGETS tensorblame EXPORT tensorblame DESTINATION ${home}lib)
install(TARGETS tensorblame_ggml DESTINATION ${home}lib)
install(TARGETS tensorblame_cli DESTINATION "${commands}")
install(DIRECTORY include/ DESTINATION ${home}include)
install(EXPORT tensorblame NAMESPACE tensorblame:: FILE tensorblame-config.cmake
  DESTINATION ${home}lib/cmake/tensorblame)

if(TENSORBLAME_DEVELOPER)
  add_subdirectory(bench)
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
endif()
