# Writes OUTPUT, the C file behind embedded.h, from the .cuh files below ROOT.
file(GLOB_RECURSE names RELATIVE ${ROOT} ${ROOT}/*.cuh)
list(SORT names)
list(LENGTH names count)
set(code "#include \"cuda/embedded.h\"\n")
foreach(name IN LISTS names)
  file(READ ${ROOT}/${name} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  string(APPEND name_list "\"${name}\",\n")
  string(APPEND text_list "\"${escaped}\",\n")
endforeach()
string(SHA256 digest "${name_list}${text_list}")
file(WRITE ${OUTPUT} "${code}
const int kiln_cuda_file_count = ${count};
const char *const kiln_cuda_file_names[] = {\n${name_list}};
const char *const kiln_cuda_file_texts[] = {\n${text_list}};
const char kiln_cuda_files_digest[] = \"${digest}\";
")
