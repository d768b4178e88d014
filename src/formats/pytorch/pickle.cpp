#include "formats/pytorch/pickle.h"

#include <charconv>
#include <unordered_map>

#include "formats/pytorch/escapes.h"

namespace tensorblame {
namespace {

using Kind = Pickled::Kind;

const Pickled none;
const Pickled huge_integer{Kind::real};  ///< No reader needs its value.

/// Pickle's stack machine, for protocols 0 to 5. Opcodes are commented with their names in
/// pickle.py.
class Machine {
 public:
  Machine(Cursor& cursor, std::deque<Pickled>& nodes, std::deque<std::string>& texts)
      : cursor_(cursor), nodes_(nodes), texts_(texts) {}

  const Pickled& run() {
    for (int opcode = get<std::uint8_t>(); opcode != '.'; opcode = get<std::uint8_t>()) {
      if (!push_value(opcode) && !combine(opcode) && !keep_books(opcode) && !push_line(opcode)) {
        cursor_.file().fail("its pickle has the unknown opcode {:#x} at byte {}; it is corrupt",
                            opcode, cursor_.offset());
      }
    }
    return *pop();
  }

 private:
  template <class T>
  T get() {
    return cursor_.get<T>();
  }

  template <class Length>
  std::string_view counted() {
    return as_text(cursor_.take(get<Length>()));
  }

  std::string_view line() {
    const std::string_view text = as_text(cursor_.take(as_text(cursor_.rest()).find('\n')));
    cursor_.take(1);
    return text;
  }

  [[noreturn]] void corrupt() const {
    cursor_.file().fail("its pickle is corrupt at byte {}", cursor_.offset());
  }

  bool push(Pickled node) {
    if (nodes_.size() >= most_header_values)
      cursor_.file().fail("its pickle holds more than {} values", most_header_values);
    stack_.push_back(&nodes_.emplace_back(std::move(node)));
    return true;
  }

  Pickled* top() const {
    if (stack_.empty()) corrupt();
    return stack_.back();
  }

  Pickled* pop() {
    Pickled* node = top();
    stack_.pop_back();
    return node;
  }

  std::vector<Pickled*> pop_last(std::size_t count) {
    if (count > stack_.size()) corrupt();
    std::vector<Pickled*> popped(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<Pickled*> pop_to_mark() {
    if (marks_.empty()) corrupt();
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop_last(stack_.size() - mark);
  }

  bool extend(const std::vector<Pickled*>& items, bool has_keys) {
    if (has_keys && items.size() % 2 != 0) corrupt();
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    top()->has_keys |= has_keys;
    return true;
  }

  bool push_long(std::string_view bytes) {
    std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
    return push(bytes.size() <= sizeof value ? Pickled{Kind::integer, value} : huge_integer);
  }

  bool push_real(double value) { return push({Kind::real, std::bit_cast<std::int64_t>(value)}); }

  bool push_global() {
    const std::string_view module = line();
    return push({.kind = Kind::global, .text = line(), .module = module});
  }

  /// The class comes first, and then its arguments.
  bool push_instance(std::vector<Pickled*> parts) {
    if (parts.empty()) corrupt();
    push({.kind = Kind::list, .items = {parts.begin() + 1, parts.end()}});
    return push({.kind = Kind::object, .callable = parts[0], .arguments = pop()});
  }

  /// Protocol 0 writes each value as a line of text, and protocol 1 still does so for some.
  bool push_line(int opcode) {
    switch (opcode) {
      case 'I':
      case 'L': {
        const std::string_view digits = line();
        const auto value = parse_integer(digits.substr(0, digits.find('L')));
        return push(value ? Pickled{Kind::integer, *value} : huge_integer);
      }
      case 'F': {
        const std::string_view digits = line();
        double value = 0;
        std::from_chars(digits.data(), digits.data() + digits.size(), value);
        return push_real(value);
      }
      case 'S': return push({.kind = Kind::text, .text = texts_.emplace_back(from_repr(line()))});
      case 'V':
        return push(
            {.kind = Kind::text, .text = texts_.emplace_back(from_raw_unicode_escape(line()))});
      case 'P': return push({.kind = Kind::persistent, .text = line()});
      default: return false;
    }
  }

  /// Of an opcode that stores in the memo or reads from it.
  std::size_t memo_index(int opcode) {
    if (opcode == 'q' || opcode == 'h') return get<std::uint8_t>();
    if (opcode == 'r' || opcode == 'j') return get<std::uint32_t>();
    const auto index = parse_integer(line());
    if (!index) corrupt();
    return *index;
  }

  bool push_value(int opcode) {
    switch (opcode) {
      case 'N': return push({});
      case 0x88:  // NEWTRUE
      case 0x89: return push({Kind::integer, opcode == 0x88 ? 1 : 0});
      case 'K': return push({Kind::integer, get<std::uint8_t>()});
      case 'M': return push({Kind::integer, get<std::uint16_t>()});
      case 'J': return push({Kind::integer, get<std::int32_t>()});
      case 0x8a: return push_long(counted<std::uint8_t>());
      case 0x8b: return push_long(counted<std::uint32_t>());
      case 'G': return push_real(std::bit_cast<double>(std::byteswap(get<std::uint64_t>())));
      case 'U':
      case 0x8c: return push({.kind = Kind::text, .text = counted<std::uint8_t>()});
      case 'T':
      case 'X': return push({.kind = Kind::text, .text = counted<std::uint32_t>()});
      case 0x8d: return push({.kind = Kind::text, .text = counted<std::uint64_t>()});
      case 'C': return push({.kind = Kind::bytes, .text = counted<std::uint8_t>()});
      case 'B': return push({.kind = Kind::bytes, .text = counted<std::uint32_t>()});
      case 0x8e:
      case 0x96: return push({.kind = Kind::bytes, .text = counted<std::uint64_t>()});
      case ']':
      case ')':
      case 0x8f: return push({Kind::list});  // EMPTY_SET
      case '}': return push({.kind = Kind::dict, .has_keys = true});
      case 'c': return push_global();
      case 0x82:
      case 0x83:
      case 0x84:  // EXT1, 2 and 4 name a class by a number that only the writer knows.
        cursor_.take(1 << (opcode - 0x82));
        return push({.kind = Kind::global, .text = "a registered class"});
      default: return false;
    }
  }

  bool combine(int opcode) {
    switch (opcode) {
      case 't':
      case 'l':
      case 0x91: return push({.kind = Kind::list, .items = pop_to_mark()});  // FROZENSET
      case 0x85:
      case 0x86:
      case 0x87:
        return push({.kind = Kind::list, .items = pop_last(opcode - 0x84)});  // TUPLE1 to 3
      case 'd': {
        const auto items = pop_to_mark();
        return push({Kind::dict}) && extend(items, true);
      }
      case 'o': return push_instance(pop_to_mark());
      case 'i': {  // INST
        auto parts = pop_to_mark();
        push_global();
        parts.insert(parts.begin(), pop());
        return push_instance(std::move(parts));
      }
      case 'a': return extend(pop_last(1), false);
      case 'e':
      case 0x90: return extend(pop_to_mark(), false);  // ADDITEMS
      case 's': return extend(pop_last(2), true);
      case 'u': return extend(pop_to_mark(), true);
      case 0x93: {  // STACK_GLOBAL
        const auto parts = pop_last(2);
        return push({.kind = Kind::global, .text = parts[1]->text, .module = parts[0]->text});
      }
      case 'R':
      case 0x81:    // NEWOBJ
      case 0x92: {  // NEWOBJ_EX
        const auto parts = pop_last(opcode == 0x92 ? 3 : 2);
        return push({.kind = Kind::object, .callable = parts[0], .arguments = parts[1]});
      }
      case 'b': {
        Pickled* state = pop();
        top()->state = state;
        return true;
      }
      case 'Q': return push({.kind = Kind::persistent, .arguments = pop()});
      default: return false;
    }
  }

  bool keep_books(int opcode) {
    switch (opcode) {
      case 0x80: cursor_.take(1); break;  // PROTO
      case 0x95: cursor_.take(8); break;  // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case '0': pop(); break;
      case '1': pop_to_mark(); break;
      case '2': stack_.push_back(top()); break;
      case 'p':
      case 'q':
      case 'r': memo_[memo_index(opcode)] = top(); break;
      case 0x94: memo_.insert_or_assign(memo_.size(), top()); break;  // MEMOIZE
      case 'g':
      case 'h':
      case 'j': {
        const auto found = memo_.find(memo_index(opcode));
        if (found == memo_.end()) corrupt();
        stack_.push_back(found->second);
        break;
      }
      default: return false;
    }
    if (stack_.size() + marks_.size() > most_header_values) corrupt();
    return true;
  }

  Cursor& cursor_;
  std::deque<Pickled>& nodes_;
  std::deque<std::string>& texts_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::size_t, Pickled*> memo_;
};

}  // namespace

const Pickled& element(const Pickled* list, std::size_t index) {
  return list != nullptr && index < list->items.size() ? *list->items[index] : none;
}

const Pickled& member(const Pickled& node, std::string_view key) {
  // What is looked up by name is small, and the limit keeps a shared giant from being rescanned.
  constexpr std::size_t most_members = 64;
  const Pickled& dict = node.has_keys || node.state == nullptr ? node : *node.state;
  for (std::size_t i = 0; i < std::min(dict.items.size() / 2, most_members); ++i) {
    if (dict.items[2 * i]->text == key) return *dict.items[2 * i + 1];
  }
  return none;
}

Dims integers(const Pickled& node) {
  const Pickled& list = node.maker() == "Size" ? element(node.arguments, 0) : node;
  Dims values;
  for (const Pickled* item : list.items | std::views::take(highest_rank + 1))
    values.push_back(item->kind == Kind::integer ? item->integer : -1);
  return values;
}

const Pickled& Unpickler::read(Cursor& cursor) { return Machine(cursor, nodes_, texts_).run(); }

}  // namespace tensorblame
