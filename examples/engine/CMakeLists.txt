# cmake -S . -B build -DCMAKE_PREFIX_PATH="$(python -m tensorblame)" && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES C CXX)
find_package(tensorblame REQUIRED)

add_executable(overflow overflow.cpp)
add_executable(watch watch.c)
target_link_libraries(overflow PRIVATE tensorblame::tensorblame)
target_link_libraries(watch PRIVATE tensorblame::tensorblame)
