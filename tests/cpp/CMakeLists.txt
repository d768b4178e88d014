file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tensorblame_tests EXCLUDE_FROM_ALL ${test_sources})
target_link_libraries(tensorblame_tests PRIVATE tensorblame_core)
target_compile_options(tensorblame_tests PRIVATE -O0)
# Under Clang, doctest would name its cases by their lines, which repeat within a unit.
target_compile_definitions(tensorblame_tests PRIVATE DOCTEST_COUNTER=__COUNTER__)
tensorblame_compile_by_folder(tensorblame_tests)
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
