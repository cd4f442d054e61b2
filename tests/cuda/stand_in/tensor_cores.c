/* mma.sync and wgmma. Each thread works out its own sums.
 *
 * A wgmma reads shared memory and writes its sums only when it is awaited. */
#include <math.h>

#include "internal.h"

/* A row of either operand: 32 bytes deep. */
typedef union row {
    uint32_t words[8];
    uint16_t halves[16];
    uint8_t bytes[32];
} row;

typedef struct product {
    const char *type; /* Of the left operand, as PTX names it. */
    void *sums;
    int columns, group;
    bool transposes_right;
    uint64_t left, right; /* Descriptors. 0: `left_rows` came from registers. */
    row left_rows[2];
} product;

enum { MAX_PENDING_PRODUCTS = 512 };

static struct {
    int count, closed_groups;
    product *at;
} queues[MOST_THREADS];

static float f16_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                : ldexpf((float)fraction, -24);
    return bits >> 15 ? -size : size;
}

static const float *values_of(bool is_brain_float) {
    static float tables[2][1 << 16];
    for (uint32_t bits = 0; !tables[0][0xffff] && bits < 1 << 16; bits++) {
        tables[0][bits] = f16_value((uint16_t)bits);
        memcpy(&tables[1][bits], &(uint32_t){bits << 16}, sizeof(float));
    }
    return tables[is_brain_float];
}

/* 8-bit products have signed weights on the right, and 32-bit integers for sums. */
static void add_products(const char *type, const row *left, const row *right, void *sum) {
    if (type[1] == '8') {
        for (int k = 0; k < 32; k++) {
            int value = type[0] == 'u' ? left->bytes[k] : (int8_t)left->bytes[k];
            *(int32_t *)sum += value * (int8_t)right->bytes[k];
        }
        return;
    }
    const float *values = values_of(type[0] == 'b');
    float total = 0;
    for (int k = 0; k < 16; k++) total += values[left->halves[k]] * values[right->halves[k]];
    *(float *)sum += total;
}

/* The rows that the quads `quads` hold, with `low` and `high` as each lane's part. */
static void gather_rows(uint32_t low, uint32_t high, const int *quads, int count, row *out) {
    const uint64_t *lanes = stand_in_warp_exchange((uint64_t)high << 32 | low);
    for (int i = 0; i < 4 * count; i++) {
        uint64_t both = lanes[4 * quads[i / 4] + i % 4];
        out[i / 4].words[i % 4] = (uint32_t)both;
        out[i / 4].words[4 + i % 4] = (uint32_t)(both >> 32);
    }
}

static void gather_left(const uint32_t *a, row *out) {
    int own = thread_number() % WARP / 4;
    for (int half = 0; half < 2; half++) gather_rows(a[half], a[half + 2], &own, 1, &out[half]);
}

void stand_in_mma(const char *type, uint32_t *sums, const uint32_t *a, uint32_t b_low,
                  uint32_t b_high) {
    row left[2], right[2];
    int first = thread_number() % 4 * 2;
    gather_left(a, left);
    gather_rows(b_low, b_high, (int[]){first, first + 1}, 2, right);
    for (int i = 0; i < 4; i++) add_products(type, &left[i / 2], &right[i % 2], &sums[i]);
}

/* ldmatrix and stmatrix, of four matrices. */
void stand_in_move_matrices(uint16_t *registers, uint32_t row_address, bool stores,
                            bool transposes) {
    REQUIRE(row_address % 16 == 0, "a matrix's row is misaligned");
    const uint64_t *rows = stand_in_warp_exchange(row_address);
    int lane = thread_number() % WARP;
    for (int i = 0; i < 8; i++) {
        int down = lane / 4, across = lane % 4 * 2 + i % 2;
        uint16_t *line =
            shared_memory((uint32_t)rows[i / 2 * 8 + (transposes ? across : down)], 16);
        uint16_t *place = &line[transposes ? down : across];
        *(stores ? place : &registers[i]) = stores ? registers[i] : *place;
    }
    stand_in_warp_exchange(0);
}

/* Byte `offset` of row `index` of the matrix that `descriptor` names. */
static const void *locate(uint64_t descriptor, uint32_t index, uint32_t offset, size_t size) {
    uint32_t mode = (uint32_t)(descriptor >> 62), width = mode ? 256 >> mode : 16;
    uint32_t leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    uint32_t address = (descriptor & 0x3fff) * 16 + index / 8 * stride + index % 8 * width +
                       offset / width * leading + offset % width;
    return shared_memory(address ^ (address >> 3 & (width - 16)), size);
}

static row read_row(uint64_t descriptor, uint32_t index, bool is_transposed) {
    row r;
    for (uint32_t k = 0; k < 16; k += is_transposed ? 1 : 8) {
        size_t size = is_transposed ? 2 : 16;
        memcpy(&r.halves[k],
               is_transposed ? locate(descriptor, k, 2 * index, size)
                             : locate(descriptor, index, 2 * k, size),
               size);
    }
    return r;
}

static void finish_product(product *p) {
    uint32_t lane = threadIdx[0] % WARP, first_row = threadIdx[0] / WARP % 4 * 16 + lane / 4;
    for (uint32_t half = 0; p->left && half < 2; half++) {
        p->left_rows[half] = read_row(p->left, first_row + 8 * half, false);
    }
    for (uint32_t i = 0; i < (uint32_t)p->columns / 4; i++) {
        row right = read_row(p->right, i / 2 * 8 + lane % 4 * 2 + i % 2, p->transposes_right);
        for (uint32_t half = 0; half < 2; half++) {
            add_products(p->type, &p->left_rows[half], &right,
                         (uint32_t *)p->sums + (i / 2 * 4 + half * 2 + i % 2));
        }
    }
}

/* `registers` is NULL if the left operand is in shared memory. */
void stand_in_wgmma(const char *type, void *sums, int columns, uint64_t left,
                    const uint32_t *registers, uint64_t right, bool transposes_right) {
    __auto_type own = &queues[thread_number()];
    if (!own->at) own->at = calloc(MAX_PENDING_PRODUCTS, sizeof(product));
    REQUIRE(own->at && own->count < MAX_PENDING_PRODUCTS, "too many products are pending");
    product *p = &own->at[own->count++];
    *p = (product){type, sums, columns, own->closed_groups, transposes_right, left, right};
    if (registers) gather_left(registers, p->left_rows);
}

void stand_in_close_products(void) {
    queues[thread_number()].closed_groups++;
}

void stand_in_await_products(int pending) {
    __auto_type own = &queues[thread_number()];
    int done = 0;
    for (; done < own->count && own->at[done].group < own->closed_groups - pending; done++) {
        finish_product(&own->at[done]);
    }
    own->count -= done;
    if (done) memmove(own->at, own->at + done, (size_t)own->count * sizeof(product));
    stand_in_warp_exchange(0);
}

void check_no_products_pending(void) {
    REQUIRE(!queues[thread_number()].count, "a thread ends before its products have");
}
