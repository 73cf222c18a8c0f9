# Checkpoint files and their dialects. Private to the project's tools and bindings.
add_library(
  nibblas_checkpoint STATIC
  checkpoint.cpp
  config.cpp
  conventions.cpp
  dequantize.cpp
  dialects.cpp
  health.cpp
  json.cpp
  layer.cpp
  mapped_file.cpp
  matrices.cpp
  model.cpp
  output.cpp
  quantize.cpp
  reader.cpp
  rewrite.cpp
  shards.cpp
  tensor.cpp
  text.cpp
  writer.cpp)
target_link_libraries(nibblas_checkpoint PUBLIC nibblas_internal PRIVATE nlohmann_json::nlohmann_json)
nibblas_optimise(nibblas_checkpoint -O2)
