# Makes a text file available to `target` as tensorblame::embedded::NAME in "embedded/NAME.h".
function(tensorblame_embed target name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" text)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/embedded/${name}.h" @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace tensorblame::embedded {
inline constexpr std::string_view @name@ = R"embedded(@text@)embedded";
}
]])
  target_include_directories(${target} SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/generated")
endfunction()
