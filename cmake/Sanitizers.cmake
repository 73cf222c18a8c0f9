# The `asan` and `tsan` presets use these. Both want Clang: ThreadSanitizer cannot see GCC's OpenMP barriers.
set(NIBBLAS_SANITIZE "" CACHE STRING "What -fsanitize= is given for the host code, such as address,undefined")
option(NIBBLAS_FUZZ "Build the fuzzer of the file readers, with Clang's libFuzzer" OFF)

if(NIBBLAS_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${NIBBLAS_SANITIZE};-fno-sanitize-recover=all>")
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>)  # Checked loops do not vectorise.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)  # Sees an index past a span that stays inside a mapped file.
  add_link_options(-fsanitize=${NIBBLAS_SANITIZE})
endif()
