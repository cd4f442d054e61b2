/* The host's form of matrix/hopper.cuh, and of the wgmma functions that the host writes. */
#pragma once

#include "matrix/boxes.cuh"
#include "matrix/warp.cuh"

extern "C" {
u32 stand_in_cluster_rank();
void stand_in_cluster_barrier();
void stand_in_named_barrier(int id, int count, bool waits);
void stand_in_barrier_init(u32 address, u32 count);
void stand_in_barrier_update(u32 address, u32 arrivals, int bytes);
void stand_in_barrier_wait(u32 address, u32 parity);
void stand_in_send(u32 to, const void *from, u32 size, u32 barrier);
void stand_in_load_box(u32 to, const tensor_map &map, const int *corner, int rank, u32 barrier);
void stand_in_load_tap(u32 to, const tensor_map &map, int *at, const int *tap, u32 barrier);
void stand_in_store_box(const tensor_map &map, const int *corner, u32 from);
void stand_in_await_stores(int pending);
void stand_in_wgmma(const char *type, void *sums, int columns, u64 left, const u32 *registers,
                    u64 right, bool transposes_right);
void stand_in_close_products();
void stand_in_await_products(int pending);
}

/* clang-format off */
DEVICE bool elect_one_lane() { __syncwarp(); return threadIdx.x % 32 == 0; }
DEVICE u32 cluster_rank() { return stand_in_cluster_rank(); }
DEVICE void sync_cluster() { stand_in_cluster_barrier(); }
template <int ID, int COUNT> DEVICE void sync_threads() { stand_in_named_barrier(ID, COUNT, true); }
template <int ID, int COUNT> DEVICE void signal_threads() { stand_in_named_barrier(ID, COUNT, false); }
DEVICE u32 in_block(u32 address, u32 rank) { return address | (rank + 1) << 24; }
DEVICE void publish_shared_writes() {}
DEVICE void publish_barriers() {}

struct barrier {
    u32 address;

    void init(u32 arrivals) const { stand_in_barrier_init(address, arrivals); }
    void arrive() const { stand_in_barrier_update(address, 1, 0); }
    void arrive_in_block(u32 rank) const { stand_in_barrier_update(in_block(address, rank), 1, 0); }
    void expect(u32 bytes) const { stand_in_barrier_update(address, 1, bytes); }
    void wait(u32 parity) const { stand_in_barrier_wait(address, parity); }
    void wait_for_cluster(u32 parity) const { wait(parity); }
};

DEVICE void prefetch_map(const tensor_map &) {}
DEVICE void prefetch_to_l2(const void *, u32) {}
DEVICE void await_stored_boxes() { stand_in_await_stores(0); }
DEVICE void open_product_group() {}
DEVICE void close_product_group() { stand_in_close_products(); }
template <int PENDING> DEVICE void await_product_groups() { stand_in_await_products(PENDING); }
template <class Sums> DEVICE void pin(Sums &) {}
/* clang-format on */

DEVICE void send_to_block(u32 rank, u32 to, const void *values, barrier done) {
    stand_in_send(in_block(to, rank), values, 16, in_block(done.address, rank));
}

DEVICE void load_box(u32 to, const tensor_map &map, int x, int y, int z, barrier done) {
    const int corner[] = {x, y, z};
    stand_in_load_box(to, map, corner, 3, done.address);
}

DEVICE void load_box(u32 to, const tensor_map &map, int x, int y, int z, int w, barrier done) {
    const int corner[] = {x, y, z, w};
    stand_in_load_box(to, map, corner, 4, done.address);
}

DEVICE void load_box_for_pair(u32 to, const tensor_map &map, int x, int y, int z, barrier done) {
    for (u32 rank = 0; rank < 2; rank++) {
        load_box(in_block(to, rank), map, x, y, z, {in_block(done.address, rank)});
    }
}

DEVICE void load_tap(u32 to, const tensor_map &map, int channel, int x, int y, int image, u16 tap_x,
                     u16 tap_y, barrier done) {
    int at[] = {channel, x, y, image}, tap[] = {tap_x, tap_y};
    stand_in_load_tap(to, map, at, tap, done.address);
}

DEVICE void store_box(const tensor_map &map, int x, int y, int z, int w, u32 from) {
    const int corner[] = {x, y, z, w};
    stand_in_store_box(map, corner, from);
}

DEVICE void store_matrices(u32 row_address, const u32 (&from)[4]) {
    stand_in_move_matrices(from, row_address, true, false);
}

template <class Sum, int COUNT> DEVICE void multiply_slab(Sum (&sums)[COUNT], u64 a, u64 b) {
    stand_in_wgmma(LEFT_FACTOR, sums, 2 * COUNT, a, nullptr, b, false);
}

template <class Sum, int COUNT>
DEVICE void multiply_slab(Sum (&sums)[COUNT], const u32 (&a)[4], u64 b) {
    stand_in_wgmma(LEFT_FACTOR, sums, 2 * COUNT, 0, a, b, false);
}

template <int COUNT>
DEVICE void multiply_by_transposed(f32 (&sums)[COUNT], const u32 (&a)[4], u64 b) {
    stand_in_wgmma(ELEMENT, sums, 2 * COUNT, 0, a, b, true);
}
