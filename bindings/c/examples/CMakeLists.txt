cmake_minimum_required(VERSION 3.16)
project(examples C)
find_package(raftwright 0.1 REQUIRED)

add_executable(counter counter.c)
target_link_libraries(counter raftwright::raftwright)

add_executable(daemon daemon.c)
target_link_libraries(daemon raftwright::static)
