// Hash tables that give consecutive indices to the few occupied cells of a large grid.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace meltpool::geometry {

inline constexpr int absent = -1;

// A cell or a tile of one component or component group. x and y are packed into 20 bits each.
struct GridKey {
  int group, x, y;

  std::uint64_t pack() const { return std::uint64_t(group) << 40 | std::uint64_t(x & 0xfffff) << 20 | (y & 0xfffff); }
  static GridKey unpack(std::uint64_t bits) {
    return {int(bits >> 40), int(std::uint32_t(bits >> 20) << 12) >> 12, int(std::uint32_t(bits) << 12) >> 12};
  }
};

// Numbers keys in insertion order, with open addressing. A Key packs into 64 bits, as GridKey does.
template <class Key>
class KeyIndex {
 public:
  KeyIndex() = default;
  explicit KeyIndex(std::size_t capacity) : slots_(std::bit_ceil(3 * capacity + 1), absent) { keys_.reserve(capacity); }

  int size() const { return int(keys_.size()); }
  const std::vector<std::uint64_t>& packed_keys() const { return keys_; }
  Key operator[](int index) const { return Key::unpack(keys_[index]); }
  // The index of `key`, or `absent`.
  int find(Key key) const { return slots_[find_slot(key.pack())]; }

  // The index of `key`, which is added if it is new.
  int insert(Key key) {
    int& slot = slots_[find_slot(key.pack())];
    if (slot != absent) return slot;
    slot = size(), keys_.push_back(key.pack());
    if (3 * keys_.size() > slots_.size()) {
      slots_.assign(4 * slots_.size(), absent);
      for (int i = 0; i < size(); ++i) slots_[find_slot(keys_[i])] = i;
    }
    return size() - 1;
  }

 private:
  std::size_t find_slot(std::uint64_t bits) const {
    std::size_t slot = (bits ^ bits >> 29) * 0x9e3779b97f4a7c15 >> 32;
    while (slots_[slot &= slots_.size() - 1] != absent && keys_[slots_[slot]] != bits) ++slot;
    return slot;
  }

  std::vector<int> slots_ = std::vector<int>(64, absent);
  std::vector<std::uint64_t> keys_;
};

// A map in insertion order: values[i] belongs to keys[i], and is zero when its key is inserted.
template <class Key, class Value>
struct IndexedMap {
  KeyIndex<Key> keys;
  std::vector<Value> values;

  int insert(Key key) {
    const int index = keys.insert(key);
    if (index == std::ssize(values)) values.emplace_back();
    return index;
  }
};

// A direct-mapped cache in front of one map's insert(), for sweeps in which each row repeats the last row's keys.
class InsertCache {
 public:
  [[gnu::always_inline]] int insert(auto& map, GridKey key) {
    Slot& slot = slots_[(2 * key.x + (key.y & 1)) & (slots_.size() - 1)];
    if (slot.bits != key.pack()) slot = {key.pack(), map.insert(key)};
    return slot.index;
  }

 private:
  struct Slot {
    std::uint64_t bits = ~std::uint64_t(0);
    int index = 0;
  };
  std::array<Slot, 512> slots_;
};

}  // namespace meltpool::geometry
