# Turns on the project's warnings for one of its own targets.
function(optx_enable_warnings target)
  target_compile_options(${target} PRIVATE ${optx_gnu_flag}-Wall -Wextra -Wpedantic -Wshadow
                                           $<$<BOOL:${OPTX_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()
