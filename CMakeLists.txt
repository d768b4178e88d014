cmake_minimum_required(VERSION 3.25)
project(tensorblame VERSION 0.1.0 LANGUAGES CXX)

option(TENSORBLAME_DEVELOPER "Build the tests and benchmarks, with warnings as errors" OFF)
set(TENSORBLAME_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
  -fvisibility-inlines-hidden -fno-plt)
if(TENSORBLAME_DEVELOPER)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
endif()
if(TENSORBLAME_SANITIZE)
  add_compile_options(-fsanitize=${TENSORBLAME_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TENSORBLAME_SANITIZE})
endif()

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)

# Compiled once, for both the shared library and the self-contained executable.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(tensorblame_core OBJECT ${core_sources})
target_include_directories(tensorblame_core PUBLIC include src)
target_link_libraries(tensorblame_core PUBLIC tensorblame_dependencies)
target_compile_definitions(tensorblame_core PUBLIC TENSORBLAME_VERSION="${PROJECT_VERSION}")
# Neither flag changes a result. They let loops with sqrt and selects vectorise.
target_compile_options(tensorblame_core PRIVATE -fno-math-errno -fno-trapping-math)

add_library(tensorblame SHARED)
target_link_libraries(tensorblame PRIVATE tensorblame_core)
target_link_options(tensorblame PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map" LINKER:-Bsymbolic-functions)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(tensorblame_cli ${cli_sources})
set_target_properties(tensorblame_cli PROPERTIES OUTPUT_NAME tensorblame)
target_link_libraries(tensorblame_cli PRIVATE tensorblame_core)
tensorblame_embed(tensorblame_cli sitecustomize "${PROJECT_SOURCE_DIR}/src/cli/sitecustomize.py")

if(SKBUILD)
  add_subdirectory(python)
endif()
if(TENSORBLAME_DEVELOPER)
  add_subdirectory(bench)
  add_subdirectory(tests/cpp)
endif()
