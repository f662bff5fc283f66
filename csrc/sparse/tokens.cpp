// Reads the tokens of a Python list, for training or for tagging.
#include <charconv>
#include <cmath>

#include "sparse/attributes.h"
#include "sparse/chains.h"
#include "sparse/one_row.h"
#include "sparse/products.h"

namespace chaincrf::sparse {
namespace {

Python python;
Converting converting;
std::vector<PlainType> plain_types;

Attributes& table_in(Object* capsule) {
  return *static_cast<Attributes*>(python.PyCapsule_GetPointer(capsule, nullptr));
}

// New bytes, which fill(data) writes.
template <class Fill>
Object* make_bytes(int64_t size, Fill fill) {
  Object* const bytes = python.PyBytes_FromStringAndSize(nullptr, size);
  char* data;
  if (bytes && python.PyBytes_AsStringAndSize(bytes, &data, &size) == 0) fill(data);
  return bytes;
}

// Runs the body of an entry point that returns an object. A C++ exception becomes a MemoryError.
template <class Body>
Object* raising(Body body) {
  try {
    return body();
  } catch (const std::exception&) {
    return python.PyErr_NoMemory();
  }
}

// The entry for an object's type. For a type that is not plain, it is kAny with no `convert`.
CHAINCRF_INLINE PlainType type_of(Object* object) {
  Object* const type = python.PyObject_Type(object);
  python.Py_DecRef(type);  // the object keeps it alive
  for (const PlainType& plain : plain_types) {
    if (plain.type == type) return plain;
  }
  return {};
}

// An object and its kind, after any conversion. The kind is kAny if it cannot be read.
class Value {
 public:
  Object* object;
  PlainType::Kind kind;

  CHAINCRF_INLINE explicit Value(Object* given) : object(given) {
    const PlainType type = type_of(given);
    kind = type.kind;
    if (type.convert) convert(type.convert);
  }
  Value(const Value&) = delete;
  ~Value() {
    if (converted_) python.Py_DecRef(converted_);
  }

  bool is_number() const { return kind == PlainType::kInt || kind == PlainType::kFloat; }

 private:
  // The collector is paused, since making a list could start it, and finalisers are Python code.
  void convert(Object* callable) {
    const bool was_enabled = converting.PyGC_Disable();
    object = converted_ = converting.PyObject_CallFunctionObjArgs(callable, object, nullptr);
    if (was_enabled) converting.PyGC_Enable();
    if (!converted_) {
      kind = PlainType::kAny;
    } else if (kind == PlainType::kAny) {
      const PlainType type = type_of(converted_);
      if (!type.convert) kind = type.kind;
    }
  }

  Object* converted_ = nullptr;
};

// Lists the attributes of plain tokens, as ItemSequence in items.py defines them. It builds
// all names before any is looked up, so that the look-ups' cache misses overlap.
//
// It borrows its references, which is safe while no Python code runs. Raising an exception can run
// the garbage collector, so the reader stops at the first call that fails.
class Reader {
 public:
  struct Attribute {
    size_t start;  // of its name
    uint32_t size, hash, token;
    bool is_in_vector;
    double value;
  };

  explicit Reader(const Attributes& table) : table_(table) {}

  // False unless the list holds `length` plain tokens.
  bool read(Object* list, int64_t length) {
    if (python.PyList_Size(list) != length) return false;
    if (length > UINT32_MAX) throw std::bad_alloc();
    attributes.reserve(24 * length);
    text_.resize(512 * length);
    for (token_ = 0; token_ < length; ++token_) {
      if (read_group(Value(python.PyList_GetItem(list, token_)), 0)) continue;
      python.PyErr_Clear();
      return false;
    }
    return true;
  }

  std::string_view name(const Attribute& attribute) const {
    return {&text_[attribute.start], attribute.size};
  }

  std::vector<Attribute> attributes;

 private:
  static constexpr int kMaxDepth = 64;  // as in items.py

  struct Key {
    Object* object = nullptr;
    std::string_view text;
  };

  // Returns the text, after noting whether it holds a NUL.
  std::string_view scanned(const char* text, int64_t size) {
    has_nul_ |= std::memchr(text, 0, size) != nullptr;
    return {text, size_t(size)};
  }

  std::string_view contents(Object* bytes) {
    char* data;
    int64_t size;
    python.PyBytes_AsStringAndSize(bytes, &data, &size);
    return scanned(data, size);
  }

  // A dict, or a list or set of names. Each name gets `prefix_` before it.
  bool read_group(const Value& group, int depth) {
    if (depth > kMaxDepth) return false;
    if (group.kind == PlainType::kDict) return read_dict(group.object, depth);
    if (group.kind != PlainType::kList && group.kind != PlainType::kSet) return false;
    const int64_t count = python.PyList_Size(group.object);
    for (int64_t n = 0; n < count; ++n) {
      Object* const name = python.PyList_GetItem(group.object, n);
      begin_name({});
      if (!finish_with_text(name, type_of(name).kind)) return false;
    }
    // A set's order changes from process to process, and the model's would with it.
    if (group.kind == PlainType::kSet) {
      std::sort(attributes.end() - count, attributes.end(),
                [this](const Attribute& a, const Attribute& b) { return name(a) < name(b); });
    }
    return true;
  }

  bool read_dict(Object* dict, int depth) {
    Object *key, *value;
    for (int64_t position = 0; python.PyDict_Next(dict, &position, &key, &value);) {
      // Tokens mostly share their keys.
      Key& cached = keys_[reinterpret_cast<uintptr_t>(key) / 16 % std::size(keys_)];
      if (cached.object != key && !read_key(key, cached)) return false;
      if (!read_value(cached.text, Value(value), depth)) return false;
    }
    return true;
  }

  bool read_key(Object* key, Key& out) {
    const PlainType::Kind kind = type_of(key).kind;
    if (kind == PlainType::kBytes) return out = {key, contents(key)}, true;
    if (kind != PlainType::kStr) return false;
    int64_t size;
    const char* const text = python.PyUnicode_AsUTF8AndSize(key, &size);
    if (text) out = {key, scanned(text, size)};
    return text != nullptr;
  }

  bool read_value(std::string_view key, const Value& value, int depth) {
    if (value.kind == PlainType::kStr || value.kind == PlainType::kBytes) {
      begin_name(key);
      text_[stop_++] = ':';
      return finish_with_text(value.object, value.kind);
    }
    if (value.is_number()) {
      begin_name(key);
      return finish_with_number(value, /*is_in_vector=*/false);
    }
    const bool is_vector = value.kind == PlainType::kList && python.PyList_Size(value.object) > 0 &&
                           Value(python.PyList_GetItem(value.object, 0)).is_number();
    if (is_vector) return read_vector(key, value.object);
    const size_t before = prefix_.size();
    prefix_.append(key).push_back(':');
    const bool is_read = read_group(value, depth + 1);
    prefix_.resize(before);
    return is_read;
  }

  // python-crfsuite takes an array of one number as that number, so its name has no index.
  bool read_vector(std::string_view key, Object* list) {
    for (int64_t n = 0, count = python.PyList_Size(list); n < count; ++n) {
      const Value number(python.PyList_GetItem(list, n));
      begin_name(key);
      if (count > 1) append_index(n);
      if (!number.is_number() || !finish_with_number(number, /*is_in_vector=*/true)) return false;
    }
    return true;
  }

  // Leaves room for one more byte.
  void begin_name(std::string_view key) {
    start_ = stop_;
    char* const out = room_for(prefix_.size() + key.size());
    std::copy(key.begin(), key.end(), std::copy(prefix_.begin(), prefix_.end(), out));
    stop_ += prefix_.size() + key.size();
  }

  void append(std::string_view text) {
    std::copy(text.begin(), text.end(), room_for(text.size()));
    stop_ += text.size();
  }

  void append_index(int64_t index) {
    constexpr int kRoom = 21;
    char* const out = room_for(kRoom);
    *out = ':';
    stop_ += std::to_chars(out + 1, out + kRoom, index).ptr - out;
  }

  // Python's own UTF-8 would stay cached in each of the caller's strings, and take their memory.
  bool append_utf8(Object* str) {
    const int64_t length = python.PyUnicode_GetLength(str);
    points_.reserve(length + 16);
    python.PyUnicode_AsUCS4(str, &points_[0], length, 0);
    char *const first = room_for(4 * length), *out = first;
    for (const uint32_t *next = &points_[0], *const end = next + length; next < end; ++next) {
      const uint32_t point = *next;
      if (point < 0x80) {
        if (point == 0) has_nul_ = true;
        *out++ = char(point);
        continue;
      }
      if (point >> 11 == 0xD800 >> 11) return false;  // a surrogate
      int more = 1 + (point >= 0x800) + (point >= 0x10000);
      *out++ = char(0xFF80 >> more | point >> 6 * more);
      while (more--) *out++ = char(0x80 | (point >> 6 * more & 0x3F));
    }
    stop_ += out - first;
    return true;
  }

  bool finish_with_text(Object* text, PlainType::Kind kind) {
    if (kind == PlainType::kBytes) append(contents(text));
    else if (kind != PlainType::kStr || !append_utf8(text)) return false;
    finish(1, /*is_in_vector=*/false);
    return true;
  }

  bool finish_with_number(const Value& number, bool is_in_vector) {
    const double value = number.kind == PlainType::kInt ? python.PyLong_AsDouble(number.object)
                                                        : python.PyFloat_AsDouble(number.object);
    if (value == -1 && python.PyErr_Occurred()) return false;
    finish(value, is_in_vector);
    return true;
  }

  // As in CRFsuite, a name ends at a NUL.
  void finish(double value, bool is_in_vector) {
    std::string_view name(&text_[start_], stop_ - start_);
    if (has_nul_) name = name.substr(0, name.find('\0'));
    const uint32_t hash = table_.hash(name);
    attributes.push_back({start_, uint32_t(name.size()), hash, token_, is_in_vector, value});
    table_.prefetch(hash);
  }

  char* room_for(size_t bytes) {
    if (stop_ + bytes >= text_.size()) text_.resize(2 * (stop_ + bytes) + 1);
    return &text_[stop_];
  }

  const Attributes& table_;
  std::string text_, prefix_;
  Buffer<uint32_t> points_;
  Key keys_[61];
  size_t start_ = 0, stop_ = 0;  // of the name that is being built, in text_
  uint32_t token_ = 0;
  bool has_nul_ = false;  // in any text so far
};

Object* read_tokens(Attributes& table, Object* list, int64_t length, bool must_be_finite) {
  Reader reader(table);
  const auto& found = reader.attributes;
  const auto is_finite = [](const Reader::Attribute& x) { return std::isfinite(x.value); };
  if (!reader.read(list, length) ||
      (must_be_finite && !std::all_of(found.begin(), found.end(), is_finite))) {
    return python.PyBytes_FromStringAndSize(nullptr, 0);
  }
  const int64_t count = int64_t(found.size());
  const Buffer<uint32_t> numbers(count);
  for (int64_t n = 0; n < count; ++n) numbers[n] = table.add(reader.name(found[n]), found[n].hash);
  return make_bytes(Tokens::bytes(length, count), [&](char* record) {
    const Tokens tokens(record, length, count);
    for (int64_t t = 0, n = 0; t <= length; ++t) {
      for (tokens.firsts[t] = n; n < count && found[n].token == t; ++n) {
        tokens.values[n] = found[n].value;
        tokens.occurrences[n] = {numbers[n], found[n].is_in_vector};
      }
    }
  });
}

int64_t tag_tokens(const Attributes& table, Object* list, int64_t length, const Features& features,
                   const double* weights, double* emissions, int32_t* path) {
  Reader reader(table);
  if (!reader.read(list, length)) return kNotPlain;
  const auto& found = reader.attributes;
  std::vector<int32_t> numbers;
  numbers.reserve(found.size());
  for (const auto& x : found) {
    numbers.push_back(table.find(reader.name(x), x.hash));
    __builtin_prefetch(features.starts + std::max(numbers.back(), 0));
  }
  for (size_t n = 0; n < numbers.size(); ++n) {
    const double value = found[n].value;
    double* const line = emissions + found[n].token * features.pitch;
    if (numbers[n] < 0 || value == 0) continue;
    each_feature(features, numbers[n],
                 [=](int64_t at, int32_t label) { line[label] += value * weights[at]; });
  }
  return OneRow(features).best_path(weights, emissions, length, path);
}

}  // namespace
}  // namespace chaincrf::sparse

using namespace chaincrf;

int64_t chaincrf_set_up(const Python* python, const Converting* converting,
                        const PlainType* types, int64_t count) {
  return sparse::guarded([&] {
    std::vector<PlainType> all{
        {python->PyUnicode_Type, PlainType::kStr}, {python->PyFloat_Type, PlainType::kFloat},
        {python->PyBool_Type, PlainType::kInt},    {python->PyDict_Type, PlainType::kDict},
        {python->PyLong_Type, PlainType::kInt},    {python->PyList_Type, PlainType::kList},
        {python->PyBytes_Type, PlainType::kBytes}};
    all.insert(all.end(), types, types + count);
    sparse::python = *python, sparse::converting = *converting;
    sparse::plain_types = std::move(all);
    return 0;
  });
}

// A capsule lives until its last reference goes. A weak reference's callback would free the table
// earlier, while a `__del__` in the same cycle could still use it.
Object* chaincrf_attributes_new(uint64_t seed) {
  return sparse::raising([&] {
    auto* const table = new sparse::Attributes(seed);
    Object* const capsule = sparse::python.PyCapsule_New(
        table, nullptr, [](Object* self) { delete &sparse::table_in(self); });
    if (!capsule) delete table;
    return capsule;
  });
}

int64_t chaincrf_attributes_add(Object* attributes, const char* text, const int64_t* starts,
                                const int64_t* stops, int64_t count, int64_t* numbers) {
  return sparse::guarded([&] {
    sparse::Attributes& table = sparse::table_in(attributes);
    for (int64_t n = 0; n < count; ++n) {
      const std::string_view name(text + starts[n], stops[n] - starts[n]);
      numbers[n] = table.add(name, table.hash(name));
    }
    return 0;
  });
}

Object* chaincrf_attributes_names(Object* attributes) {
  const sparse::Attributes& table = sparse::table_in(attributes);
  const int64_t count = table.count(), header = 8 * (count + 2), size = table.bounds()[count];
  return sparse::make_bytes(header + size, [&](char* out) {
    std::memcpy(out, &count, 8);
    std::memcpy(out + 8, table.bounds(), header - 8);
    std::memcpy(out + header, table.text(), size);
  });
}

Object* chaincrf_read_tokens(Object* attributes, Object* list, int64_t length,
                             int64_t must_be_finite) {
  return sparse::raising([&] {
    return sparse::read_tokens(sparse::table_in(attributes), list, length, must_be_finite);
  });
}

int64_t chaincrf_tag_tokens(Object* attributes, Object* list, int64_t length,
                            const Features* features, const double* weights, double* emissions,
                            int32_t* path) {
  return sparse::guarded([&] {
    const sparse::Attributes& table = sparse::table_in(attributes);
    return sparse::tag_tokens(table, list, length, *features, weights, emissions, path);
  });
}

int64_t chaincrf_name_hashes(const char* text, const int64_t* starts, const int64_t* stops,
                             int64_t count, int64_t* hashes) {
  for (int64_t n = 0; n < count; ++n) {
    hashes[n] = sparse::lookup3({text + starts[n], size_t(stops[n] - starts[n])});
  }
  return 0;
}
