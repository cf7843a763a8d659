// The C interface of heptrkx. Lengths are in mm and angles in radians, and arrays are row-major.
// No result depends on the number of threads. Python reads its types from this file.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

// clang-format off
// Graphs. A search finds triplets of hits, a filter scores them, and those it keeps become edges.

// The filter's inputs in `build.method=triplets`. graphs/helix_features.h has their formulas.
enum heptrkx_helix_feature {
  HELIX_KINK, HELIX_KINK_SIZE, HELIX_CURVATURE, HELIX_CURVATURE_SIZE,
  HELIX_IMPACT, HELIX_IMPACT_SIZE, HELIX_KINK_OVER_SCATTERING, HELIX_IMPACT_OVER_SCATTERING,
  HELIX_Z0, HELIX_LOG_COSH_ETA, HELIX_INNER_R, HELIX_MIDDLE_R, HELIX_OUTER_R,
  HELIX_INNER_Z, HELIX_MIDDLE_Z, HELIX_OUTER_Z, HELIX_LOG_INNER_CHORD, HELIX_LOG_OUTER_CHORD,
  HELIX_RESIDUAL_ALONG_BEAM, HELIX_RESIDUAL_ACROSS_BEAM, HELIX_INNER_RARITY, HELIX_OUTER_RARITY,
  HELIX_INNER_CLUSTER, HELIX_INNER_WIDTH, HELIX_INNER_LENGTH_PULL, HELIX_INNER_CHARGE_PULL,
  HELIX_MIDDLE_CLUSTER, HELIX_MIDDLE_WIDTH, HELIX_MIDDLE_LENGTH_PULL, HELIX_MIDDLE_CHARGE_PULL,
  HELIX_OUTER_CLUSTER, HELIX_OUTER_WIDTH, HELIX_OUTER_LENGTH_PULL, HELIX_OUTER_CHARGE_PULL
};

// Its inputs in `build.method=learned`. graphs/general_features.h has their formulas.
enum heptrkx_general_feature {
  GENERAL_KINK_ALONG_FIELD, GENERAL_KINK_ALONG_FIELD_SIZE, GENERAL_CURVATURE,
  GENERAL_CURVATURE_SIZE, GENERAL_IMPACT, GENERAL_IMPACT_SIZE, GENERAL_KINK_AROUND_FIELD,
  GENERAL_KINK_AROUND_FIELD_SIZE, GENERAL_WHOLE_KINK, GENERAL_RESIDUAL,
  GENERAL_RESIDUAL_ALONG_FIELD, GENERAL_LINE_IMPACT, GENERAL_INNER_TURN, GENERAL_OUTER_TURN,
  GENERAL_W0, GENERAL_ETA, GENERAL_OUTWARDNESS, GENERAL_LOG_INNER_R, GENERAL_LOG_MIDDLE_R,
  GENERAL_LOG_OUTER_R, GENERAL_INNER_W, GENERAL_MIDDLE_W, GENERAL_OUTER_W, GENERAL_LOG_INNER_CHORD,
  GENERAL_LOG_OUTER_CHORD, GENERAL_INNER_RARITY, GENERAL_OUTER_RARITY,
  GENERAL_MIDDLE_U, GENERAL_MIDDLE_V, GENERAL_DIRECTION_U, GENERAL_DIRECTION_V
};
// clang-format on

typedef struct {
  float r, phi, z;
  float in_barrel;        // 1, or 0 on a disk
  float width, length;    // of its cluster in cells; 0 where it has none
  float log_path;         // its charge, as the log of a path through the sensor over the thickness
  float cells_per_slope;  // what a unit of slope against the sensor's normal adds to `length`
} heptrkx_helix_hit;

typedef struct {
  const heptrkx_helix_hit* hits;  // sorted by layer, and by phi within each
  const int32_t* layer;           // of each hit, from 0
  const float* rarity;  // [layers, layers]: how seldom a track goes from one layer to the other
  int32_t n_hits, n_layers;
} heptrkx_helix_event;

typedef struct {
  const float* limits;  // [layers, 5]: bend, angle, z0, kink and resolution, by the middle hit's
  const bool* paired;   // [layers, layers]: whether a pair may go from one to the other
  const bool* usable;   // of each hit
} heptrkx_windows;

typedef struct {
  float u, v, w;          // in the fitted frame, where tracks come from the w axis
  int32_t layer, module;  // a module of -1 is unknown
} heptrkx_general_hit;

typedef struct {
  const heptrkx_general_hit* hits;  // by rising depth
  const float* rarity;
  const float *centre, *gain;  // scale each feature, unless they are null
  float field[3];              // the direction along which tracks bend least
  int32_t n_hits, n_layers;
} heptrkx_general_event;

typedef struct {
  // A hit's earlier neighbours start at earlier[earlier_starts[hit]], and its later ones likewise.
  const int64_t *earlier_starts, *later_starts;
  const int32_t *earlier, *later;
  // How far the direction may change at a hit, along the field and in all. Pairs that are not
  // much longer than `short_step` point less well, so they are allowed more.
  float along_field, in_all, short_step;
  int32_t most;  // a pair is continued by only so many others, the straightest
} heptrkx_neighbours;

typedef struct {
  const float* weights;   // for each layer [inputs, outputs], and then its [outputs] biases
  const int32_t* widths;  // n_layers + 1, from the number of features to 1
  int32_t n_layers;
} heptrkx_perceptron;

// Which triplets a search keeps.
typedef struct {
  const heptrkx_perceptron* filter;  // those over `cut`, and at most `most` around a middle hit
  float cut;
  int32_t most;
  const int32_t* particle;  // or, without a filter, a share of the fake ones and one of the true
  float shares[2];
  int32_t may_skip;     // middle hits that are too dense to search around, before the search fails
  int32_t passed_over;  // for an estimate: so many middle hits after each that is searched
} heptrkx_choice;

enum heptrkx_status { HEPTRKX_DONE, HEPTRKX_TOO_DENSE, HEPTRKX_NO_MEMORY };

typedef struct {
  int64_t kept, fakes, trues;  // without a filter, the last two count all that were found
  int32_t status, densest_hit, skipped;
} heptrkx_search_result;

typedef struct {
  int32_t hits[3];                       // from the inside out
  float logit, kink, curvature, impact;  // the last three on the scale of the filter's features
  int32_t pass;                          // which the caller sets
} heptrkx_triplet;

// A search returns a handle, or null if it failed. heptrkx_take_triplets copies the handle's
// triplets to `out`, unless that is null, and frees it.
void* heptrkx_search_windows(const heptrkx_helix_event* event, const heptrkx_windows* windows,
                             const heptrkx_choice* choice, int32_t threads,
                             heptrkx_search_result* result);
void* heptrkx_search_neighbours(const heptrkx_general_event* event,
                                const heptrkx_neighbours* neighbours, const heptrkx_choice* choice,
                                int32_t threads, heptrkx_search_result* result);
void heptrkx_take_triplets(void* handle, heptrkx_triplet* out);

// Compute the filter's features, out[count, features], of the triplets hits[count, 3].
void heptrkx_helix_features(const heptrkx_helix_event* event, const int32_t* hits, int64_t count,
                            float* out);
void heptrkx_general_features(const heptrkx_general_event* event, const int32_t* hits,
                              int64_t count, float* out);

// Marks the hits of two sure triplets that follow each other. Returns -1 if memory runs out.
int64_t heptrkx_mark_sure_hits(const heptrkx_triplet* triplets, int64_t count, int32_t n_hits,
                               bool* is_sure);

// Writes ends[edges, 2] and features[edges, 2 * passes + 10], which need room for 2 * count edges.
// `cut` is the filters' own. Returns the number of edges, or -1 if memory runs out.
int64_t heptrkx_make_edges(const heptrkx_triplet* triplets, int64_t count, int32_t passes,
                           int32_t n_hits, float cut, int32_t* ends, float* features);

// Tracks.

typedef struct {
  double x, y, z, depth;
  int64_t layer, module;
} heptrkx_track_hit;

// Merges hits along edges, which come best first, while a track obeys the rule of layers or else
// that of chains. Hits are by rising depth. Each hit's `group` becomes one hit of its track.
void heptrkx_merge_tracks(const heptrkx_track_hit* hits, int64_t n_hits, const int64_t* earlier,
                          const int64_t* later, int64_t n_edges, bool by_layers, double overlap,
                          int64_t* group);

// Sampling from large graphs. The caller checks all indices.

// out[places[i]] = table[rows[i]], where null stands for i itself. A row of the table has `bytes`.
// With `halves` it holds float16, and `out` float32.
void heptrkx_copy_rows(const void* table, const int64_t* rows, void* out, const int64_t* places,
                       int64_t count, int64_t bytes, bool halves, int64_t threads);

// Reads rows from [first, stop) of the table that starts at `offset` in `file`. A request is three
// numbers: the address of its sorted int64 rows, their count, and the address to write to. Each
// thread has `buffer_bytes` of `buffers`, which hold a row and two pages at least. Returns the
// bytes that were read, or minus an errno.
int64_t heptrkx_sweep_rows(int file, int64_t offset, int64_t row_bytes, int64_t first, int64_t stop,
                           const int64_t* requests, int64_t count, uint8_t* buffers,
                           int64_t buffer_bytes, int64_t threads);

// Each of the nodes in `order` draws its edges, of which the last `crowded` draw only `most`, by
// uniforms[most, crowded]. `incoming` and `outgoing` hold each node's first row and count. Writes
// who drew each edge and its row, the incoming ones first, and returns how many those are.
int64_t heptrkx_draw_edges(const int64_t* incoming, const int64_t* outgoing, const int64_t* order,
                           int64_t nodes, int64_t crowded, int64_t most, const double* uniforms,
                           int32_t* drawers, int64_t* rows, int64_t threads);

// nodes[0, known) are distinct and numbered already, and the rest of `count` may repeat any. New
// ones are numbered in the order of their last occurrence, and appended to `numbered`. Writes the
// number of every entry to `places`, and returns how many are new. `slots` is 2^bits zeros.
int64_t heptrkx_number_nodes(const int32_t* nodes, int64_t known, int64_t count, int32_t* places,
                             int32_t* numbered, uint64_t* slots, int64_t bits);

// Message m adds values[source[m]] to sums[head, to[m]], times sending[source[m], head]. With
// receiving[nodes, heads] that is instead a score, for a running softmax: `top` is the highest
// score so far, and `sums` and `total` are weighted by exp(score - top).
void heptrkx_add_messages(const int32_t* to, const int32_t* source, int64_t messages,
                          const float* values, int64_t width, const float* sending, int64_t heads,
                          float* sums, int64_t nodes, const float* receiving, float* top,
                          float* total, int64_t threads);

// In the TensorFlow op.

// "AMX", "AVX512-BF16" or "emulation"; null if the instructions give a wrong product.
const char* heptrkx_bfloat16_method(void);
// Ops that the calling thread runs from now on use at most `count` threads.
void heptrkx_limit_threads(int count);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
