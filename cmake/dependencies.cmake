# Provides `tensorblame_dependencies`: the third-party libraries pinned in deps.lock.
set(TENSORBLAME_DEPS_PREFIX "" CACHE PATH "A prefix that already holds the packages of deps.lock")

set(prefix "${TENSORBLAME_DEPS_PREFIX}")
if(NOT prefix)
  set(lock "${CMAKE_CURRENT_LIST_DIR}/deps.lock")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${lock}")
  file(SHA256 "${lock}" lock_hash)
  set(prefix "${PROJECT_BINARY_DIR}/deps")
  if(NOT EXISTS "${prefix}/${lock_hash}")
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/fetch_deps.py" "${lock}" "${prefix}"
      RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "Could not unpack the packages of ${lock}. That needs conda-forge and "
        "`${Python_EXECUTABLE} -m pip install py-rattler`, or -DTENSORBLAME_DEPS_PREFIX=FOLDER.")
    endif()
    file(TOUCH "${prefix}/${lock_hash}")
  endif()
endif()

find_package(Threads REQUIRED)
add_library(tensorblame_dependencies INTERFACE)
target_include_directories(tensorblame_dependencies SYSTEM INTERFACE "${prefix}/include")
target_link_libraries(tensorblame_dependencies INTERFACE Threads::Threads)
target_compile_definitions(tensorblame_dependencies INTERFACE
  FMT_HEADER_ONLY XXH_INLINE_ALL HWY_HEADER_ONLY RAPIDJSON_HAS_STDSTRING=1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  # The targets that src/kernels/cpu/target.h chooses among.
  target_compile_definitions(tensorblame_dependencies INTERFACE HWY_COMPILE_ALL_ATTAINABLE
    "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2)")
else()
  target_compile_definitions(tensorblame_dependencies INTERFACE HWY_COMPILE_ONLY_STATIC)
endif()
