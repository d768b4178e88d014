# Provides `tensorblame_cuda`: the CUDA back end if there is a toolkit to build it, or else a stub.
# The runtime is linked statically, so the same binary starts on a machine with no driver.
#
# nvcc is called directly. With CMake's own CUDA language, a toolkit or a C++ dialect that CMake does
# not know is a fatal error, and in an AUTO build nothing about CUDA may be one.
set(folder "${PROJECT_SOURCE_DIR}/src/kernels/cuda")
set(includes "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
string(TOUPPER "${TENSORBLAME_CUDA}" cuda_choice)
string(COMPARE EQUAL "${cuda_choice}" AUTO cuda_is_optional)

# Sets `nvcc` to the command, `cuda_libraries` to what it needs linked, and `obstacle` if it is no use.
function(probe_cuda)
  find_program(TENSORBLAME_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT TENSORBLAME_NVCC)
    set(obstacle "there is no nvcc on PATH or in CUDA_HOME")
    return(PROPAGATE obstacle)
  endif()
  set(probe "${PROJECT_BINARY_DIR}/cuda_probe")
  file(WRITE "${probe}.cu" "#include <span>\n__global__ void probe() {}\nint main() { probe<<<1, 1>>>(); }\n")
  # A toolkit refuses any GCC that is newer than itself, so this one file may need an older one.
  foreach(host IN ITEMS "${CMAKE_CXX_COMPILER}" g++-15 g++-14 g++-13 g++-12)
    # The last flag lets kernels call the standard library's constexpr functions.
    set(nvcc "${TENSORBLAME_NVCC}" -std=c++20 -O3 -DNDEBUG -ccbin "${host}" -Xcompiler=-fPIC
      -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90
      -gencode=arch=compute_90,code=compute_90 --expt-relaxed-constexpr)
    execute_process(COMMAND ${nvcc} --verbose -c "${probe}.cu" -o "${probe}.o"
      RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE log)
    if(NOT failed)
      break()
    elseif(NOT DEFINED complaint)
      string(REGEX REPLACE "#\\$ [^\n]*\n" "" complaint "${log}")
    endif()
  endforeach()
  if(failed)
    set(obstacle "${TENSORBLAME_NVCC} cannot compile C++20 for sm_90 with any GCC that is here. That "
      "takes CUDA 12 or later, and a g++ that the toolkit supports: ${complaint}")
    list(JOIN obstacle "" obstacle)
    return(PROPAGATE obstacle)
  endif()

  # What is on PATH may be a link or a script, so nvcc is asked where its toolkit is.
  string(REGEX MATCH "#\\$ TOP=([^\n]*)" ignored "${log}")
  file(GLOB targets "${CMAKE_MATCH_1}/targets/${CMAKE_SYSTEM_PROCESSOR}-*")
  find_library(runtime cudart_static NO_CACHE HINTS "${CMAKE_MATCH_1}" ${targets} ENV LIBRARY_PATH
    PATH_SUFFIXES lib64 lib)
  set(cuda_libraries "${runtime}" -pthread -ldl -lrt)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" "${probe}.o" ${cuda_libraries} -o "${probe}"
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE log)
  if(failed)
    set(obstacle "what ${TENSORBLAME_NVCC} compiles cannot be linked with libcudart_static.a: ${log}")
  endif()
  return(PROPAGATE nvcc cuda_libraries obstacle)
endfunction()

set(obstacle "it is turned off")
if(TENSORBLAME_CUDA AND NOT TENSORBLAME_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  unset(obstacle)
  probe_cuda()
  if(obstacle AND NOT cuda_is_optional)
    message(FATAL_ERROR "TENSORBLAME_CUDA is on, and ${obstacle}")
  endif()
endif()

if(obstacle)
  message(STATUS "The CUDA back end is not built: ${obstacle}")
  add_library(tensorblame_cuda STATIC "${folder}/no_backend.cpp")
  target_include_directories(tensorblame_cuda PRIVATE ${includes})
else()
  set(object "${PROJECT_BINARY_DIR}/cuda_backend.o")
  list(TRANSFORM includes PREPEND -I)
  set(compile ${includes} -MD -MF "${object}.d" -o "${object}" -c)
  set(warnings $<$<BOOL:${CMAKE_COMPILE_WARNING_AS_ERROR}>:--Werror=all-warnings>)
  # A toolkit can pass the probe and still fail on the real thing, or run out of memory.
  if(cuda_is_optional)
    set(fallback || "${CMAKE_CXX_COMPILER}" -std=c++20 -fPIC ${compile} "${folder}/no_backend.cpp")
  endif()
  add_custom_command(OUTPUT "${object}"
    COMMAND ${nvcc} ${warnings} ${compile} "${folder}/backend.cu" ${fallback}
    DEPENDS "${folder}/backend.cu" DEPFILE "${object}.d"
    COMMENT "Building the CUDA back end" VERBATIM COMMAND_EXPAND_LISTS)
  add_library(tensorblame_cuda STATIC "${object}")
  set_target_properties(tensorblame_cuda PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(tensorblame_cuda INTERFACE ${cuda_libraries})
endif()
