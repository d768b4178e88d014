# Provides `tensorblame_dependencies`: the third-party libraries pinned in deps.lock.
set(TENSORBLAME_DEPS_PREFIX "" CACHE PATH "A prefix that already holds the packages of deps.lock")

set(prefix "${TENSORBLAME_DEPS_PREFIX}")
if(NOT prefix)
  set(lock "${CMAKE_CURRENT_LIST_DIR}/deps.lock")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${lock}")
  file(SHA256 "${lock}" lock_hash)
  set(prefix "${PROJECT_BINARY_DIR}/deps")
  if(NOT EXISTS "${prefix}/${lock_hash}")
    string(REPLACE x86_64 64 platform "linux-${CMAKE_SYSTEM_PROCESSOR}")
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/fetch_deps.py" "${lock}" "${prefix}"
        "${platform}"
      RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "Could not unpack the packages of ${lock}. That needs conda-forge and "
        "`${Python_EXECUTABLE} -m pip install py-rattler`, or -DTENSORBLAME_DEPS_PREFIX=FOLDER.")
    endif()
    file(TOUCH "${prefix}/${lock_hash}")
  endif()
endif()

find_package(Threads REQUIRED)
# fmt is compiled once here, and not again in every file that includes it.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/fmt.cpp" CONTENT [[
#include <fmt/format-inl.h>
namespace fmt::detail {
template auto dragonbox::to_decimal(float) noexcept -> dragonbox::decimal_fp<float>;
template auto dragonbox::to_decimal(double) noexcept -> dragonbox::decimal_fp<double>;
template auto thousands_sep_impl(locale_ref) -> thousands_sep_result<char>;
template auto decimal_point_impl(locale_ref) -> char;
}
template auto fmt::locale_ref::get<std::locale>() const -> std::locale;
]])
add_library(tensorblame_fmt STATIC "${PROJECT_BINARY_DIR}/generated/fmt.cpp")
target_include_directories(tensorblame_fmt SYSTEM PRIVATE "${prefix}/include")

add_library(tensorblame_dependencies INTERFACE)
target_include_directories(tensorblame_dependencies SYSTEM INTERFACE "${prefix}/include")
target_link_libraries(tensorblame_dependencies INTERFACE
  Threads::Threads tensorblame_fmt "${prefix}/lib/libz.a")
target_compile_definitions(tensorblame_dependencies INTERFACE
  XXH_INLINE_ALL HWY_HEADER_ONLY RAPIDJSON_HAS_STDSTRING=1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  # The targets that src/kernels/cpu/target.h chooses among.
  target_compile_definitions(tensorblame_dependencies INTERFACE HWY_COMPILE_ALL_ATTAINABLE
    "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2)")
else()
  target_compile_definitions(tensorblame_dependencies INTERFACE HWY_COMPILE_ONLY_STATIC)
endif()
