/* Hopper's barriers, clusters, tensor memory accelerator (TMA) and warpgroup instructions.
 * Shared memory is named by its 32-bit address. The tests' stand-in driver has its own form of
 * this file. */
#pragma once

#include "matrix/boxes.cuh"
#include "matrix/warp.cuh"

DEVICE bool elect_one_lane() {
    u32 is_elected;
    asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}" : "=r"(is_elected));
    return is_elected;
}

DEVICE u32 cluster_rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

DEVICE void sync_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/* Named barrier ID, which COUNT threads pass: some wait at it, and others only arrive. */
template <int ID, int COUNT> DEVICE void sync_threads() {
    asm volatile("bar.sync %0, %1;" ::"n"(ID), "n"(COUNT) : "memory");
}

template <int ID, int COUNT> DEVICE void signal_threads() {
    asm volatile("bar.arrive %0, %1;" ::"n"(ID), "n"(COUNT) : "memory");
}

/* The same place in another block of the cluster. */
DEVICE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

/* Makes this thread's writes to shared memory visible to TMA and wgmma. */
DEVICE void publish_shared_writes() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    publish_shared_writes();
}

struct barrier {
    u32 address;

    METHOD void init(u32 arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
    }
    METHOD void arrive() const {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }
    METHOD void arrive_in_block(u32 rank) const {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                     : "memory");
    }
    /* Arrives, and holds the phase open until `bytes` more have been delivered. */
    METHOD void expect(u32 bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }
    METHOD void wait(u32 parity) const {
        asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                     "@!p bra again;}" ::"r"(address),
                     "r"(parity)
                     : "memory");
    }
    METHOD void wait_for_cluster(u32 parity) const {
        asm volatile(
            "{.reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64"
            " p, [%0], %1; @!p bra again;}" ::"r"(address),
            "r"(parity)
            : "memory");
    }
};

/* Delivers 16 bytes to another block, counting them at its copy of `done`. */
DEVICE void send_to_block(u32 rank, u32 to, const f32 *values, barrier done) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
                 "{%1, %2, %3, %4}, [%5];" ::"r"(in_block(to, rank)),
                 "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]),
                 "r"(in_block(done.address, rank))
                 : "memory");
}

DEVICE void prefetch_map(const tensor_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void prefetch_to_l2(const void *data, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(bytes));
}

#define TMA_LOAD(kind) "cp.async.bulk.tensor." kind ".mbarrier::complete_tx::bytes"

DEVICE void load_box(u32 to, const tensor_map &map, int x, int y, int z, barrier done) {
    asm volatile(TMA_LOAD("3d.shared::cluster.global") " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(done.address)
                 : "memory");
}

DEVICE void load_box(u32 to, const tensor_map &map, int x, int y, int z, int w, barrier done) {
    asm volatile(
        TMA_LOAD("4d.shared::cluster.global") " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
        "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(done.address)
        : "memory");
}

/* Delivers the box to both blocks of a cluster of two. */
DEVICE void load_box_for_pair(u32 to, const tensor_map &map, int x, int y, int z, barrier done) {
    asm volatile(
        TMA_LOAD("3d.shared::cluster.global") ".multicast::cluster"
                                              " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(&map), "r"(x), "r"(y), "r"(z), "r"(done.address), "h"((u16)3)
        : "memory");
}

/* One tap of consecutive windows, the first of which starts at (image, y, x). */
DEVICE void load_tap(u32 to, const tensor_map &map, int channel, int x, int y, int image, u16 tap_x,
                     u16 tap_y, barrier done) {
    asm volatile(
        TMA_LOAD(
            "4d.shared::cluster.global.im2col") " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::
            "r"(to),
        "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(done.address), "h"(tap_x),
        "h"(tap_y)
        : "memory");
}

DEVICE void store_box(const tensor_map &map, int x, int y, int z, int w, u32 from) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
        "cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(x), "r"(y), "r"(z), "r"(w), "r"(from)
        : "memory");
}

/* Waits until this thread's stores have read their shared memory. */
DEVICE void await_stored_boxes() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

DEVICE void store_matrices(u32 row_address, const u32 (&from)[4]) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
        : "memory");
}

DEVICE void open_product_group() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void close_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void await_product_groups() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps the compiler from moving uses of the sums across the products that write them. */
template <int COUNT> DEVICE void pin(f32 (&sums)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int COUNT> DEVICE void pin(i32 (&sums)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(sums[i])::"memory");
}
