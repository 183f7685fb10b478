# A user's project that builds optx from source: from the folder OPTX_FOLDER, or else from the git URL OPTX_URL.
cmake_minimum_required(VERSION 3.25)
project(overview LANGUAGES CXX)

if(OPTX_FOLDER)
  add_subdirectory(${OPTX_FOLDER} optx)
else()
  include(FetchContent)
  FetchContent_Declare(optx GIT_REPOSITORY ${OPTX_URL} GIT_TAG ${OPTX_TAG})
  FetchContent_MakeAvailable(optx)
endif()

add_executable(overview ../project/overview.cpp)
target_link_libraries(overview PRIVATE optx::optx)

get_target_property(folder optx::optx SOURCE_DIR)
get_directory_property(other_folders DIRECTORY ${folder} SUBDIRECTORIES)
list(FILTER other_folders INCLUDE REGEX "^${folder}/")
if(other_folders)
  message(FATAL_ERROR "optx builds more than its library: ${other_folders}")
endif()
if(CMAKE_BUILD_TYPE OR CMAKE_CXX_STANDARD OR DEFINED BUILD_TESTING)
  message(FATAL_ERROR "optx changed this project's settings")
endif()
