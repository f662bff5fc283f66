// The entry points: they sort sentences into groups, run the encoder and decode each head.
#include <numeric>
#include <optional>

#include "tagger/networks.h"
#include "tagger/results.h"
#include "threads.h"

namespace chaincrf::tagger {
namespace {

// A group's sentences share each load of the LSTM's weights, and its buffers stay in the cache.
constexpr int64_t kMostRows = 8, kMostUnits = 512;

// Whether these units' rows are filled in. It checks each column, as a thread may be half done.
bool are_known(const Tagger& model, const int32_t* table, const uint32_t* units, int64_t count) {
  bool known = true;
  for (int64_t t = 0; t < count; ++t) {
    for (int64_t j = 0; j < model.columns; ++j) known &= table[units[t] * model.columns + j] != 0;
  }
  return known;
}

// The features and the encoder's vectors of some sentences, longest first.
class Group {
 public:
  Group(const Tagger& model, const TagArgs& args, const int64_t* rows, int64_t count) {
    const int64_t pitch = outputs_of(model.entry.dense);
    int64_t units = 0;
    features_.reserve(count);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t first = args.bounds[rows[r]], length = args.bounds[rows[r] + 1] - first;
      features_.emplace_back(model, args.table, args.units + first, length);
      sequences_[r] = {length, nullptr, nullptr};
      units += length;
    }
    if (!model.width) return;
    const Buffer<float> inputs(units * pitch);
    vectors_.reserve(units * model.width);
    for (int64_t r = 0, at = 0; r < count; at += sequences_[r++].length) {
      sequences_[r].inputs = &inputs[at * pitch],
      sequences_[r].vectors = &vectors_[at * model.width];
      features_[r].embed(model.entry, sequences_[r].inputs, pitch);
      if (!model.recurrent) cnn(model, sequences_[r]);
    }
    if (model.recurrent) bilstm(model, sequences_, count);
  }

  Emissions emissions(const Head& head, int64_t r) const {
    return emit(head, features_[r], sequences_[r].vectors, sequences_[r].length);
  }

 private:
  std::vector<Features> features_;
  Sequence sequences_[kMostRows];
  Buffer<float> vectors_;
};

void write_emissions(const Tagger& model, const Group& group, int64_t r, float* out,
                     int64_t first) {
  int64_t pitch = 0, column = 0;
  for (const Head* head : {model.cws, model.pos, model.ner}) pitch += head ? head->outputs : 0;
  for (const Head* head : {model.cws, model.pos, model.ner}) {
    if (!head) continue;
    const Emissions emissions = group.emissions(*head, r);
    for (int64_t t = 0; t < emissions.length; ++t) {
      std::copy_n(emissions[t], head->outputs, out + (first + t) * pitch + column);
    }
    column += head->outputs;
  }
}

std::optional<ListedWords> listed_words(const Tagger& model, const TagArgs& args, int64_t row) {
  if (!args.dictionary) return {};
  const int64_t first = args.bounds[row], length = args.bounds[row + 1] - first;
  return std::make_optional<ListedWords>(*args.dictionary, args.table, model.columns,
                                         args.units + first, length);
}

void decode_sentence(const Tagger& model, const TagArgs& args, const Group& group, int64_t r,
                     int64_t row) {
  const int64_t first = args.bounds[row], length = args.bounds[row + 1] - first;
  if (args.emissions) return write_emissions(model, group, r, args.emissions, first);
  const Buffer<uint16_t> allowed(length);
  for (int64_t t = 0; t < length; ++t) {
    const int64_t at = first + t;
    allowed[t] =
        args.limits ? args.limits[at] : uint16_t(args.table[args.units[at] * model.columns]);
  }
  ResultWriter results(args, args.found + args.room * (first + kSpareUnits * row), &allowed[0],
                       length);
  const Buffer<int32_t> places(length);
  if (model.cws) {
    const auto listed = listed_words(model, args, row);
    results.put_words(*model.cws, group.emissions(*model.cws, r), listed ? &*listed : nullptr,
                      &places[0]);
  }
  if (model.pos) {
    results.put_pos(*model.pos, group.emissions(*model.pos, r), model.cws ? &places[0] : nullptr);
  }
  if (model.ner) results.put_entities(*model.ner, group.emissions(*model.ner, r));
}

int64_t tag(const Tagger& model, const TagArgs& args) {
  if (!are_known(model, args.table, args.units, args.bounds[args.rows])) return kUnknownUnit;
  const auto length = [&](int64_t row) { return args.bounds[row + 1] - args.bounds[row]; };
  std::vector<int64_t> rows(args.rows), starts;
  std::iota(rows.begin(), rows.end(), int64_t{0});
  std::sort(rows.begin(), rows.end(), [&](int64_t a, int64_t b) { return length(a) > length(b); });
  for (int64_t r = 0; r < args.rows;) {
    starts.push_back(r);
    r += std::clamp<int64_t>(kMostUnits / length(rows[r]), 1, kMostRows);
  }
  const int64_t groups = int64_t(starts.size());
  starts.push_back(args.rows);
  std::atomic<int64_t> next{0}, status{0};
  parallel(args.threads, std::min(groups, args.threads.count), [&](int64_t, int64_t) {
    for (int64_t g; !status && (g = next++) < groups;) {
      const int64_t *members = &rows[starts[g]], count = starts[g + 1] - starts[g];
      const Group group(model, args, members, count);
      try {
        for (int64_t r = 0; r < count; ++r) decode_sentence(model, args, group, r, members[r]);
      } catch (NotDecoded) {
        status = kNotDecoded;
      }
    }
  });
  return status;
}

int segment(const Tagger& model, const Dictionary* dictionary, const int32_t* table,
            const uint32_t* points, int count, uint32_t* out) {
  const Buffer<uint16_t> allowed(count);
  int flags = 0;
  for (int t = 0; t < count; ++t) flags |= allowed[t] = uint16_t(table[points[t] * model.columns]);
  if (flags & kUnusual || !are_known(model, table, points, count)) return 0;
  const int64_t bounds[] = {0, count}, row = 0;
  const FlushDenormals mode;
  const TagArgs args{table, points, nullptr, bounds, 1, dictionary};
  const Group group(model, args, &row, 1);
  const Buffer<int32_t> places(count);
  const auto listed = listed_words(model, args, row);
  const Emissions emissions = group.emissions(*model.cws, 0);
  if (!best_places(*model.cws, emissions, &allowed[0], listed ? &*listed : nullptr, &places[0]))
    return 0;
  int written = 0;
  for (int t = 0; t < count; ++t) {
    out[written] = points[t], out[written + 1] = '\n';
    if (places[t] != kSingle || !(allowed[t] & kSpace)) written += 1 + (places[t] >= kEnd);
  }
  return std::max(written - 1, 0);
}

int match(const Trie& trie, const int32_t* numbers, int count, int32_t* out, int room) {
  int found = 0;
  const auto number_at = [=](int32_t t) { return numbers[t]; };
  walk(trie, count, number_at, [&](int32_t first, int32_t last, int32_t kind) {
    if (kind && found++ < room) *out++ = first, *out++ = last + 1, *out++ = kind;
  });
  return found;
}

}  // namespace
}  // namespace chaincrf::tagger

int64_t chaincrf_tag(const chaincrf::Tagger* model, const chaincrf::TagArgs* args) {
  try {
    return chaincrf::tagger::tag(*model, *args);
  } catch (const std::exception&) {
    return chaincrf::kFailed;
  }
}

int chaincrf_segment(const chaincrf::Tagger* model, const chaincrf::Dictionary* dictionary,
                     const int32_t* table, const uint32_t* points, int count, uint32_t* out) {
  try {
    return count ? chaincrf::tagger::segment(*model, dictionary, table, points, count, out) : 0;
  } catch (const std::exception&) {
    return 0;
  }
}

int chaincrf_match(const chaincrf::Trie* trie, const int32_t* numbers, int count, int32_t* out,
                   int room) {
  try {
    return chaincrf::tagger::match(*trie, numbers, count, out, room);
  } catch (const std::exception&) {
    return -1;
  }
}
