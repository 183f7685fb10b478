# A script that writes the linker's list of what a shared liboptx exports: namespace optx, but of optx::detail only
# the names that code outside the library can reach. The list is derived from that code, so it needs no upkeep.
#
# NM, OBJECTS  the library's object files, and the tool that lists their symbols
# CLIENTS      the public headers, and the project's other sources that include headers of SOURCE_DIR
# OUTPUT       the version script
cmake_minimum_required(VERSION 3.25)

set(pending ${CLIENTS})
while(pending)
  list(POP_BACK pending file)
  file(READ ${file} text)
  string(REGEX MATCHALL "#include \"[^\"]+" includes "${text}")
  list(TRANSFORM includes REPLACE "#include \"" "${SOURCE_DIR}/")
  foreach(header IN LISTS includes)
    if(EXISTS ${header} AND NOT header IN_LIST CLIENTS AND NOT header IN_LIST private_headers)
      list(APPEND private_headers ${header})
      list(APPEND pending ${header})
    endif()
  endforeach()
  string(REGEX REPLACE "(//|#include)[^\n]*" "" text "${text}")
  # A private header's classes and inline code are reached. A function that it only declares is not.
  if(file IN_LIST private_headers)
    string(REGEX REPLACE "\n[A-Za-z][^;{}=(]*\\([^;{}]*;" "" text "${text}")
  endif()
  string(REGEX MATCHALL "[A-Za-z_][A-Za-z_0-9]*" names "${text}")
  foreach(name IN LISTS names)
    set(reached_${name} TRUE)
  endforeach()
endwhile()

list(FILTER OBJECTS EXCLUDE REGEX "[gp]ch$") # CMake counts the precompiled header among them.
execute_process(COMMAND ${NM} -P -g --defined-only ${OBJECTS} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
# A mangled name has its kind in capitals, and then each scope after its length, as in _ZN4optx6detail5Arena4growEm.
string(REGEX MATCHALL "_Z[A-Z]+4optx[^ ]*" symbols "${listing}")
list(REMOVE_DUPLICATES symbols)
foreach(symbol IN LISTS symbols)
  set(is_reached TRUE)
  string(REGEX MATCH "^_Z[A-Z]+4optx6detail.*" rest ${symbol})
  # Each name in optx::detail counts, also in the arguments, where that scope is abbreviated to S0_.
  while(is_reached AND rest MATCHES "(4optx6detail|NS0_)([0-9]+)(.*)")
    string(SUBSTRING ${CMAKE_MATCH_3} 0 ${CMAKE_MATCH_2} name)
    set(rest ${CMAKE_MATCH_3})
    set(is_reached ${reached_${name}})
  endwhile()
  if(is_reached)
    string(APPEND exported "  ${symbol};\n")
  endif()
endforeach()
file(WRITE ${OUTPUT} "{\nglobal:\n${exported}local: *;\n};\n")
