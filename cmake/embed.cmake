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

# The same for all the files of a folder, as an array of tensorblame::embedded::File.
function(tensorblame_embed_folder target name folder)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${folder}" "${folder}/*")
  foreach(file IN LISTS files)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${folder}/${file}")
    file(READ "${folder}/${file}" text)
    string(APPEND entries "File{\"${file}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/embedded/${name}.h" @ONLY CONTENT [[
#pragma once
#include <array>
#include <string_view>
namespace tensorblame::embedded {
struct File { std::string_view name, text; };
inline constexpr std::array @name@{@entries@};
}
]])
  target_include_directories(${target} SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/generated")
endfunction()
