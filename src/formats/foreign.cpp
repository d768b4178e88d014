#include "formats/foreign.h"

#include "tensor/words.h"

namespace tensorblame {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view resave =
    "load it with the library that wrote it, and save its arrays as safetensors or .npz";
constexpr std::string_view unpack_first = "unpack it, and name what comes out";
constexpr std::string_view use_original = "name the model that it was converted from";
constexpr std::string_view unpickle =
    "if you trust it, load it in Python, and save its arrays with torch.save or numpy.savez";

struct Format {
  std::string_view name;
  std::string_view remedy;
  std::string_view extensions;  ///< Separated by spaces.
  std::string_view magic;
  std::size_t magic_at = 0;
};

constexpr Format plain_pickle{"a plain pickle", unpickle, ".pkl .pickle .joblib .pdparams"};
constexpr Format msgpack{"MessagePack, as Flax writes it", resave, ".msgpack"};
constexpr Format keras{"a Keras archive", resave, ".keras"};
constexpr Format openvino{"the weights of an OpenVINO model", use_original};

constexpr auto foreign_formats = std::to_array<Format>({
    {"HDF5, as Keras and h5py write it", resave, ".h5 .hdf5", "\x89HDF\r\n\x1a\n"},
    {"a MATLAB file", resave, ".mat", "MATLAB "},
    {"a TensorFlow Lite model", use_original, ".tflite", "TFL3", 4},
    {"an ExecuTorch program", use_original, ".pte", "ET12", 4},
    {"an ONNX Runtime model in ORT format", use_original, ".ort", "ORTM", 4},
    {"a ggml model from before GGUF", "convert it to GGUF", ".ggml", "lmgg"},
    {"a ggml model from before GGUF", "convert it to GGUF", "", "fmgg"},
    {"a ggml model from before GGUF", "convert it to GGUF", "", "tjgg"},
    {"a Parquet table", resave, ".parquet", "PAR1"},
    {"an Arrow table", resave, ".arrow .feather", "ARROW1"},
    {"a tar archive", unpack_first, ".tar .nemo", "ustar", 257},
    {"gzip data", unpack_first, ".gz .tgz", "\x1f\x8b\x08"},
    {"bzip2 data", unpack_first, ".bz2", "1AY&SY", 4},
    {"xz data", unpack_first, ".xz", "\xfd\x37zXZ\0"sv},
    {"Zstandard data", unpack_first, ".zst", "\x28\xb5\x2f\xfd"},
    {"a 7z archive", unpack_first, ".7z", "7z\xbc\xaf\x27\x1c"},
    {"a TensorFlow checkpoint", resave, ".index .data-00000-of-00001"},
    {"a protobuf, such as a TensorFlow graph", resave, ".pb"},
    {"an Orbax checkpoint", resave, ".ocdbt"},
    {"a Core ML model", use_original, ".mlmodel"},
    {"a TensorRT engine", use_original, ".engine .plan"},
    plain_pickle,
    msgpack,
    keras,
});

std::string sentence(const Format& format) {
  return fmt::format("this is {}, which tensorblame does not read: {}", format.name, format.remedy);
}

/// Every pickle ends with a full stop. From protocol 2 on, it starts with its protocol.
bool is_pickle(std::string_view contents) {
  if (contents.size() < 2) return false;
  if (contents[0] == '\x80') return contents[1] >= 2 && contents[1] <= 5;
  return contents.ends_with('.') && "(c]}"sv.contains(contents[0]);
}

/// A map of up to 15 entries, whose first key is a short string.
bool is_msgpack(std::string_view contents) {
  return contents.size() > 2 && (contents[0] & 0xf0) == 0x80 && (contents[1] & 0xe0) == 0xa0;
}

}  // namespace

std::string foreign_format_by_contents(const InputFile& file) {
  const std::string_view contents = as_text(file.bytes());
  for (const Format& format : foreign_formats) {
    if (!format.magic.empty() && contents.size() > format.magic_at &&
        contents.substr(format.magic_at).starts_with(format.magic))
      return sentence(format);
  }
  if (is_pickle(contents)) return sentence(plain_pickle);
  return is_msgpack(contents) ? sentence(msgpack) : "";
}

std::string foreign_format_by_name(const std::filesystem::path& path) {
  const std::string extension = extension_of(path);
  for (const Format& format : foreign_formats) {
    if (is_one_of(extension, format.extensions)) return sentence(format);
  }
  // Its weights have no header, and the graph beside them says where each one lies.
  std::error_code error;
  const auto graph = std::filesystem::path(path).replace_extension(".xml");
  return extension == ".bin" && exists(graph, error) ? sentence(openvino) : "";
}

std::string foreign_format_of_zip(std::span<const ZipEntry> entries) {
  for (const ZipEntry& entry : entries) {
    if (entry.name == "model.weights.h5") return sentence(keras);
    if (entry.name.ends_with("/.data/extern_modules"))
      return sentence({"a torch.package archive", resave});
  }
  return sentence({"a zip of other files", unpack_first});
}

}  // namespace tensorblame
