file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tensorblame_tests EXCLUDE_FROM_ALL ${test_sources})
target_link_libraries(tensorblame_tests PRIVATE tensorblame_core)
target_compile_options(tensorblame_tests PRIVATE -O1)
