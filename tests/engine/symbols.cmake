# Fails if an object compiled with wide flags defines a symbol that a baseline object could define too. The
# linker might keep the wide copy, which would crash an older CPU.
execute_process(COMMAND ${NM} --demangle --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9a-f]+ [A-Za-z] [^\n]*" symbols "${symbols}")
if(NOT symbols)
  message(FATAL_ERROR "expected symbols in ${OBJECTS}")
endif()
list(FILTER symbols EXCLUDE REGEX "detail::avx|detail::Isa\\)[12]|xsimd::(fma3|avx)|personality|__clang_call|__(odr_)?asan")
if(symbols)
  list(JOIN symbols "\n" symbols)
  message(FATAL_ERROR "wide kernels share these symbols:\n${symbols}")
endif()
