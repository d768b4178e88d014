# The wheel: the extension, the library, the executable, and the adapter as source.
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${binding_sources})
tensorblame_compile_by_folder(_core)
# It must ask for CPython's internals before anything includes Python.h.
set_source_files_properties(bindings/frames.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(_core PRIVATE ../include ../src ../adapters)
target_link_libraries(_core PRIVATE tensorblame tensorblame_dependencies)
target_compile_definitions(_core PRIVATE TENSORBLAME_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
nanobind_add_stub(_core_stub MODULE _core OUTPUT "${PROJECT_BINARY_DIR}/stubs/tensorblame/_core.pyi" PYTHON_PATH $<TARGET_FILE_DIR:_core>
  DEPENDS _core)

install(TARGETS _core DESTINATION tensorblame)
install(FILES "${PROJECT_BINARY_DIR}/stubs/tensorblame/_core.pyi" DESTINATION tensorblame)
install(DIRECTORY ../adapters/torch DESTINATION tensorblame/adapters)
install(FILES tensorblame.pth DESTINATION .)
