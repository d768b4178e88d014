# cmake -S . -B build -DCMAKE_PREFIX_PATH="$(python -m tensorblame)" && cmake --build build
cmake_minimum_required(VERSION 4.4)
project(engine LANGUAGES C CXX)
set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
find_package(tensorblame REQUIRED)

add_executable(overflow overflow.cpp)
add_executable(watch watch.c)
target_link_libraries(overflow PRIVATE tensorblame::tensorblame)
target_link_libraries(watch PRIVATE tensorblame::tensorblame)
