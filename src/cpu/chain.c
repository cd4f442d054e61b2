#include "cpu/chain.h"

#include <assert.h>
#include <string.h>

#include "cpu/window.h"

enum { MOST_LINKS = 6, MOST_TASKS_PER_THREAD = 16 };

/* In bytes. Measured on Zen 4, whose second-level cache has 1 MiB. */
enum {
    /* For each thread. Even one that fits the cache gains from being private: the arena's memory
     * would first have to be taken from the core that used it last. */
    LARGE_TENSOR = 32 << 10,
    BUFFER_BUDGET = 320 << 10,
    MOST_BUFFERS = 1536 << 10,
    WEIGHT_BUDGET = 512 << 10
};

typedef struct link {
    kiln_cpu_job *job;
    kiln_cpu_window window;
    int64_t line_size; /* Of its output, in bytes. */
    size_t buffer;
} link;

/* Link 0 is the last to run. Each other link feeds the one before it in the list. */
typedef struct kiln_cpu_chain {
    link links[MOST_LINKS];
    int count;
    int64_t lines, lines_per_pull, tasks;
    size_t progress;
} kiln_cpu_chain;

/* What a thread's buffers hold. A task that follows on from the thread's last one starts there. */
typedef struct progress {
    int64_t next_line;           /* Counted over all images. */
    kiln_range held[MOST_LINKS]; /* The lines of the current image in each link's buffer. */
} progress;

/* ---- Planning. ---- */

static bool can_link(const kiln_cpu_job *job) {
    return job && job->op->run_band && job->inputs[0].shape.rank == 4;
}

static link link_for(kiln_cpu_job *job) {
    const kiln_cpu_window window = kiln_cpu_window_of(job);
    return (link){job, window,
                  window.x.out * window.out_channels *
                      (int64_t)kiln_dtype_size(job->outputs[0].dtype)};
}

static size_t weight_size(const kiln_cpu_job *job) {
    return job->call.input_count > 1 ? job->step->inputs[1]->size : 0;
}

/* The job that feeds `job`, if running the two together saves a trip to memory. */
static kiln_cpu_job *feeder_of(const kiln_cpu_job *job) {
    const kiln_slot *between = job->step->inputs[0];
    kiln_cpu_job *feeder = kiln_cpu_producer(between);
    bool is_private = between->storage == KILN_STORAGE_ARENA && between->use_count == 1;
    if (!can_link(feeder) || !is_private) return NULL;
    bool pays = (job->op->is_memory_bound || feeder->op->is_memory_bound) &&
                between->size / (size_t)job->machine->threads >= LARGE_TENSOR;
    return pays ? feeder : NULL;
}

static int64_t lines_read(const link *reader, int64_t lines) {
    return kiln_cpu_most_cells_under(&reader->window.y, lines);
}

static int64_t buffer_bytes(const kiln_cpu_chain *chain, int64_t lines) {
    int64_t bytes = 0;
    for (int i = 1; i < chain->count; i++) {
        lines = lines_read(&chain->links[i - 1], lines);
        bytes += lines * chain->links[i].line_size;
    }
    return bytes;
}

/* Each thread computes the lines around its band again: at most a third more, in one link. */
static int64_t affordable_threads(const kiln_cpu_chain *chain) {
    int64_t for_one = 1, for_two = 2;
    for (int i = 1; i < chain->count; i++) {
        for_one = lines_read(&chain->links[i - 1], for_one);
        for_two = lines_read(&chain->links[i - 1], for_two);
    }
    const int64_t advance = kiln_max(for_two - for_one, 1),
                  overlap = kiln_max(for_one - advance, 1);
    return kiln_min(kiln_max(chain->lines * advance / (3 * overlap), chain->links[0].window.batch),
                    chain->lines);
}

static void grow(kiln_cpu_chain *chain) {
    assert(chain->links[0].job);
    const kiln_cpu_machine *machine = chain->links[0].job->machine;
    size_t weights = weight_size(chain->links[0].job);
    for (kiln_cpu_job *next;
         chain->count < MOST_LINKS && (next = feeder_of(chain->links[chain->count - 1].job));) {
        chain->links[chain->count++] = link_for(next);
        weights += weight_size(next);
        if (weights > WEIGHT_BUDGET || buffer_bytes(chain, 1) > MOST_BUFFERS ||
            affordable_threads(chain) < machine->threads) {
            chain->count--;
            return;
        }
    }
}

/* The buffers follow the scratch that the links have for themselves. False if they do not fit. */
static bool reserve_buffers(kiln_cpu_chain *chain) {
    kiln_cpu_job *host = chain->links[0].job, sized = *host;
    const int64_t threads = host->machine->threads;
    int64_t lines = kiln_min(chain->links[0].window.y.out, 16);
    while (lines > 1 && buffer_bytes(chain, lines) > BUFFER_BUDGET) lines--;
    chain->lines_per_pull = lines;
    chain->tasks =
        kiln_min(kiln_ceil_div(chain->lines, threads * lines), MOST_TASKS_PER_THREAD) * threads;
    for (int i = 1; i < chain->count; i++) {
        const size_t size = chain->links[i].job->private_size;
        if (sized.private_size < size) sized.private_size = size;
    }
    for (int i = 1; i < chain->count; i++) {
        lines = lines_read(&chain->links[i - 1], lines);
        chain->links[i].buffer =
            kiln_cpu_reserve_private(&sized, lines * chain->links[i].line_size, 1);
    }
    chain->progress = kiln_cpu_reserve_private(&sized, 1, sizeof(progress));
    if (kiln_cpu_scratch_size(&sized) > host->machine->workspace) return false;
    host->private_size = sized.private_size;
    return true;
}

kiln_error *kiln_cpu_form_chains(kiln_plan *plan) {
    for (size_t s = plan->steps.count; s-- > 0;) {
        kiln_cpu_job *job = plan->steps.at[s]->kernel;
        if (job->step->merged_into || !can_link(job)) continue;
        kiln_cpu_chain chain = {.links = {link_for(job)}, .count = 1};
        chain.lines = chain.links[0].window.batch * chain.links[0].window.y.out;
        grow(&chain);
        if (chain.count == 1 || !reserve_buffers(&chain)) continue;
        job->chain = kiln_arena_copy(&plan->memory, &chain, sizeof chain);
        if (!job->chain) return kiln_out_of_memory();
        for (int i = 1; i < chain.count; i++) kiln_cpu_merge(chain.links[i].job, job);
        job->step->kernel_name = "chain";
    }
    return NULL;
}

/* ---- Running. ---- */

typedef struct pull {
    const kiln_cpu_chain *chain;
    int thread;
    int64_t image;
    kiln_range *held;
} pull;

static const void *provide(pull *p, int index, kiln_range lines);

/* Computes some lines of the current image. `y` is where line 0 of image 0 would be. */
static void compute(pull *p, int index, kiln_range lines, void *y) {
    const link *own = &p->chain->links[index];
    const kiln_cpu_axis *axis = &own->window.y;
    const void *x = index + 1 < p->chain->count
                        ? provide(p, index + 1, kiln_cpu_cells_under(axis, lines))
                        : own->job->inputs[0].data;
    const int64_t base = p->image * axis->out;
    own->job->op->run_band(own->job, &(kiln_cpu_band){x, y, base + lines.first, base + lines.end},
                           p->thread);
}

/* Slides a link's buffer down to `lines`, and returns where line 0 of image 0 would be. */
static const void *provide(pull *p, int index, kiln_range lines) {
    const link *own = &p->chain->links[index];
    char *buffer = kiln_cpu_private(own->job, p->thread, own->buffer);
    const kiln_range held = p->held[index];
    const int64_t kept = kiln_max(held.end - lines.first, 0);
    if (kept && held.first < lines.first) {
        memmove(buffer, buffer + (lines.first - held.first) * own->line_size,
                (size_t)(kept * own->line_size));
    }
    char *origin = buffer - (p->image * own->window.y.out + lines.first) * own->line_size;
    if (lines.first + kept < lines.end)
        compute(p, index, (kiln_range){lines.first + kept, lines.end}, origin);
    p->held[index] = lines;
    return origin;
}

static void run_task(const void *argument, int64_t task, int thread) {
    const kiln_cpu_chain *chain = argument;
    const kiln_range band = kiln_cpu_share(chain->lines, 1, chain->tasks, task);
    const int64_t height = chain->links[0].window.y.out;
    progress *own = kiln_cpu_private(chain->links[0].job, thread, chain->progress);
    for (int64_t image = band.first / height; image * height < band.end; image++) {
        const int64_t first = kiln_max(band.first - image * height, 0);
        if (first == 0 || own->next_line != band.first) *own = (progress){0};
        pull p = {chain, thread, image, own->held};
        const int64_t count = kiln_min(band.end - image * height, height) - first;
        const int64_t pulls = kiln_ceil_div(count, chain->lines_per_pull);
        for (int64_t i = 0; i < pulls; i++) {
            const kiln_range part = kiln_cpu_share(count, 1, pulls, i);
            compute(&p, 0, (kiln_range){first + part.first, first + part.end},
                    chain->links[0].job->outputs[0].data);
        }
    }
    own->next_line = band.end;
}

void kiln_cpu_run_chain(const kiln_cpu_chain *chain) {
    const kiln_cpu_job *host = chain->links[0].job;
    for (int thread = 0; thread < host->machine->threads; thread++)
        ((progress *)kiln_cpu_private(host, thread, chain->progress))->next_line = -1;
    kiln_team_run(host->machine->team, run_task, chain, chain->tasks);
}
