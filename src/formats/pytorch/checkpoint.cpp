#include "formats/pytorch/checkpoint.h"

#include <unordered_set>

#include "formats/pytorch/sentinels.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

using Kind = Pickled::Kind;

constexpr auto plain_data = std::to_array<std::pair<Kind, std::string_view>>({
    {Kind::none, "None"},
    {Kind::integer, "a Python number"},
    {Kind::real, "a Python number"},
    {Kind::text, "a string"},
    {Kind::list, "it holds no tensor"},
    {Kind::dict, "it holds no tensor"},
});

std::string describe(const Pickled& node) {
  for (const auto& [kind, description] : plain_data) {
    if (kind == node.kind) return std::string(description);
  }
  if (node.kind == Kind::bytes) return "bytes";
  // Protocols 0 and 1 make every object through one function, and pass it the class.
  const std::string_view maker = node.maker() == "_reconstructor" ? element(node.arguments, 0).text
                                 : node.callable != nullptr       ? node.maker()
                                                                  : node.text;
  return fmt::format("an object made by {:.80}", maker);
}

class Walker {
 public:
  Walker(const InputFile& file, std::size_t nodes, const StorageReader& storages, Items& items)
      : file_(file), tensors_(file, storages), items_(items), visits_left_(16 * nodes + 1024) {}

  void walk_root(const Pickled& root, const std::string& name) {
    walk(root, name, {sentinels_.add_table()});
    sentinels_.mark(items_);
  }

 private:
  /// Where a value lies in what holds it.
  struct Entry {
    Sentinels::Table& table;
    std::string key;
    bool is_part_of_module = false;  ///< It is a module's dict of parameters, buffers or children.
  };

  /// Returns whether there was a tensor in it. If not, it is listed once, as a whole.
  bool walk(const Pickled& node, const std::string& name, const Entry& entry) {
    // A pickle can share a list so often that writing it out in full would never end.
    if (visits_left_-- == 0) file_.fail("its pickle repeats its own contents too often to list");
    if (std::ssize(path_) > deepest_nesting)
      file_.fail("its pickle nests more than {} deep", deepest_nesting);
    name_bytes_ += name.size();
    if (name_bytes_ > largest_header)
      file_.fail("the names in its pickle come to over {} bytes", largest_header);
    if (!path_.insert(&node).second) return false;
    const std::size_t listed = items_.size();
    const std::string own_name = name.empty() ? file_.path().stem().string() : name;
    bool found = true;
    if (auto item = tensors_.read(node, own_name)) {
      items_.push_back(std::move(*item));
      entry.table.holds_weights |= node.maker().starts_with("_rebuild_parameter");
      if (!is_parameter(node)) sentinels_.add(items_, listed, entry.table, entry.key);
      walk_part(attributes_of(node), own_name);
    } else {
      entry.table.holds_settings = true;
      found = read_if_nan(node, own_name) || walk_contents(node, name, entry.is_part_of_module);
    }
    if (!found) {
      items_.resize(listed);
      items_.push_back(skipped_item(own_name, describe(node)));
    }
    path_.erase(&node);
    return found;
  }

  /// A plain number is only a setting, unless it is NaN, as a saved loss may be.
  bool read_if_nan(const Pickled& node, const std::string& name) {
    if (node.kind == Kind::real && !std::isnan(node.real())) return false;
    std::optional<Item> number = tensors_.read_number(node, name);
    if (!number || number->values == nullptr || number->summarize().nan == 0) return false;
    items_.push_back(std::move(*number));
    return true;
  }

  /// An object's state or arguments, which are not worth a mention if they hold no tensor.
  bool walk_part(const Pickled* part, const std::string& name) {
    const std::size_t listed = items_.size();
    const bool found = part != nullptr && walk(*part, name, {parts_});
    if (!found) items_.resize(listed);
    return found;
  }

  bool walk_contents(const Pickled& node, const std::string& name, bool is_part_of_module) {
    bool found = !node.items.empty() && walk_entries(node, name, is_part_of_module);
    found |= walk_part(node.state, name);
    found |= walk_part(node.kind == Kind::object ? node.arguments : nullptr, name);
    return found;
  }

  bool walk_entries(const Pickled& node, const std::string& name, bool is_part_of_module) {
    const auto under = [&](const std::string& key) {
      return name.empty() ? key : name + "." + key;
    };
    const auto key_at = [&](std::size_t i) {
      const Pickled& key = *node.items[i];
      return key.kind == Kind::text
                 ? std::string(key.text)
                 : std::to_string(key.kind == Kind::integer ? key.integer : i / 2);
    };
    bool is_module = false;
    for (std::size_t i = 0; node.has_keys && i < node.items.size(); i += 2)
      is_module |= node.items[i]->text == "_parameters";
    Sentinels::Table& table = sentinels_.add_table();
    // state_dict() leaves this attribute on its result.
    const bool is_state_dict =
        node.state != nullptr && member(*node.state, "_metadata").kind != Kind::none;
    table.holds_weights = is_part_of_module || is_state_dict;
    bool found = false;
    for (std::size_t i = 0; i + (node.has_keys ? 1 : 0) < node.items.size();
         i += node.has_keys ? 2 : 1) {
      const std::string key = node.has_keys ? key_at(i) : std::to_string(i);
      // A whole module gets the names of its state_dict, and its settings are not worth a mention.
      const bool is_part = is_module && is_one_of(key, "_parameters _buffers _modules");
      const std::size_t listed = items_.size();
      const bool here = walk(*node.items[node.has_keys ? i + 1 : i], is_part ? name : under(key),
                             {table, key, is_part});
      if (!here && is_module) items_.resize(listed);
      found |= here;
    }
    return found;
  }

  const InputFile& file_;
  TensorReader tensors_;
  Items& items_;
  Sentinels sentinels_;
  Sentinels::Table parts_;  ///< Stands for what holds an object's state or arguments.
  std::size_t visits_left_;
  std::size_t name_bytes_ = 0;
  std::unordered_set<const Pickled*> path_;
};

}  // namespace

void list_tensors(const InputFile& file, const Pickled& root, std::size_t nodes,
                  const StorageReader& storages, const std::string& name, Items& items) {
  Walker(file, nodes, storages, items).walk_root(root, name);
}

bool is_setting(const Item& item) {
  return std::ranges::any_of(plain_data, [&](auto& data) { return data.second == item.skipped; });
}

}  // namespace tensorblame
