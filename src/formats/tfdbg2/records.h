// TFRecord framing: a length, its checksum, a payload, and its checksum.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "formats/protobuf.h"

namespace tensorblame {

/// The suffixes of the six files of a dump.
inline constexpr std::array<std::string_view, 6> tfdbg2_files{
    "metadata", "source_files", "stack_frames", "graphs", "execution", "graph_execution_traces"};

/// The fields of a DebugEvent.
enum DebugEventField : std::uint8_t {
  event_wall_time = 1,
  event_metadata = 3,
  event_source_file = 4,
  event_stack_frame = 6,
  event_op_creation = 7,
  event_execution = 9,
  event_trace = 10,
};

/// Visits the records up to the first torn or corrupt one. Returns how many bytes that left unread.
std::size_t for_each_record(const InputFile& file,
                            const std::function<void(const Message&)>& visit);

std::string frame_record(std::string_view payload);

}  // namespace tensorblame
