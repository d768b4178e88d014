#include "formats/pytorch/pickle.h"

#include <unordered_map>

namespace tensorblame {
namespace {

using Kind = Pickled::Kind;

/// Pickle's stack machine, for protocols 2 to 5. Opcodes are commented with their names in
/// pickle.py.
class Machine {
 public:
  Machine(Cursor& cursor, std::deque<Pickled>& nodes) : cursor_(cursor), nodes_(nodes) {}

  const Pickled& run() {
    for (int opcode = get<std::uint8_t>(); opcode != '.'; opcode = get<std::uint8_t>()) {
      if (!push_value(opcode) && !combine(opcode) && !keep_books(opcode)) {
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
    return push({bytes.size() <= sizeof value ? Kind::integer : Kind::real, value});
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
      case 'G': return push({.kind = Kind::real, .text = as_text(cursor_.take(8))});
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
      case 'c': {
        const std::string_view module = line();
        return push({.kind = Kind::global, .text = line(), .module = module});
      }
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
      case 'q': memo_[get<std::uint8_t>()] = top(); break;
      case 'r': memo_[get<std::uint32_t>()] = top(); break;
      case 0x94: memo_.insert_or_assign(memo_.size(), top()); break;  // MEMOIZE
      case 'h':
      case 'j': {
        const auto found = memo_.find(opcode == 'h' ? get<std::uint8_t>() : get<std::uint32_t>());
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
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::size_t, Pickled*> memo_;
};

}  // namespace

const Pickled& Unpickler::read(Cursor& cursor) { return Machine(cursor, nodes_).run(); }

}  // namespace tensorblame
