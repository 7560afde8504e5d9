/* Finds races in shared memory with vector clocks. Each cell of memory keeps its last write and some of the reads
 * since; an access must come after those that conflict with it. A cell is 16 bytes until a smaller access splits it.
 * Readers beyond the fourth share slots, differently in each cell, so a race may go unseen in one cell but none is
 * invented. */
#include "sim/machine.h"

enum { CHUNK = 16, READERS = 4 };

typedef struct Cell {
    Stamp write, reads[READERS];
    uint16_t copiers; /* warps, modulo 16, that wrote the same value at the same time */
    bool atomic;      /* some of the reads are atomic updates */
} Cell;

typedef struct Chunk {
    Cell whole;
    Cell *parts;
    int splits; /* there are 2^splits parts */
} Chunk;

Chunk *sim_new_shadow(Run *run) {
    return NEW_ARRAY(run->s, Chunk, run->shared_end / CHUNK + 1);
}

Clock sim_new_clock(Run *run) {
    return NEW_ARRAY(run->s, uint32_t, run->clock_size);
}

VECTORIZED static void join(Clock into, const uint32_t *from, int count) {
    INDEPENDENT for (int i = 0; i < count; i++) into[i] = MAX(into[i], from[i]);
}

void sim_join(const Cluster *cluster, Clock into, const uint32_t *from) {
    join(into, from, cluster->agents);
}

void sim_release(Warp *w, Clock into) {
    join(into, w->clock, w->cluster->agents);
    into[w->id] = w->time++;
}

Step sim_proxy_fence(Warp *w, const Instr *in, uint32_t mask) {
    (void)mask;
    if (in->space[0] != SPACE_GLOBAL) {
        int warps = w->run->cluster_warps;
        join(w->clock + (ptrdiff_t)AGENT_FENCED * warps, w->clock, warps);
        w->clock[agent_of(w, AGENT_FENCED)] = w->time++;
    }
    return STEP_NEXT;
}

static const char *describe(const Warp *w, Stamp other) {
    const Run *run = w->run;
    const char *line = sim_describe_line(run, (int)other.pc);
    if (other.agent >= AGENT_KINDS * run->cluster_warps)
        return line;
    return tp_format(run->s, "%s in %s", line,
                     sim_describe_thread(&w->cluster->warps[other.agent % run->cluster_warps], other.lane));
}

static _Noreturn void report(const Warp *w, Stamp mine, Stamp other, uint32_t address) {
    const char *access = mine.kind <= ACCESS_ASYNC_READ ? "read" : "write", *where = describe(w, other);
    uint32_t offset = address - SHARED_BASE;
    if (other.kind == ACCESS_IN_FLIGHT || (other.kind == ACCESS_LANDED && other.agent >= w->run->cluster_warps))
        sim_fault(w, mine.lane,
                  "race in shared memory: this %s at offset %u touches the destination of an asynchronous copy that "
                  "was not waited for: %s",
                  access, offset, where);
    if (other.kind == ACCESS_ASYNC_READ)
        sim_fault(w, mine.lane,
                  "race in shared memory: this write at offset %u overwrites what may still be read by %s", offset,
                  where);
    sim_fault(w, mine.lane, "race in shared memory: no %s orders this %s at offset %u after the %s by %s",
              other.agent == w->id ? "warp synchronization" : "barrier", access, offset,
              other.kind == ACCESS_READ ? "read" : "write", where);
}

INLINE bool is_past(const Warp *w, Stamp mine, Stamp other) {
    return other.time <= w->clock[other.agent] ||
           (other.agent == w->id && other.lane == mine.lane && other.kind != ACCESS_IN_FLIGHT && other.lane != NO_LANE);
}

INLINE void add_reader(const Warp *w, Cell *cell, Stamp mine, uint32_t address) {
    Stamp *slot = &cell->reads[(mine.agent + (mine.agent >> 2) * (address / CHUNK ^ address >> 7)) % READERS];
    if (slot->agent == mine.agent && slot->lane != mine.lane && slot->time > w->clock[mine.agent])
        mine.lane = NO_LANE;
    *slot = mine;
}

/* Whoever has seen one of several identical writes has seen them all. */
static bool saw_a_copy(const Warp *w, const Cell *cell, Stamp mine) {
    if (!cell->copiers || cell->write.kind == ACCESS_IN_FLIGHT)
        return false;
    for (int i = 0; i < READERS; i++)
        if (cell->reads[i].time && is_past(w, mine, cell->reads[i]))
            return true;
    return cell->copiers >> w->id % 16 & 1;
}

/* Barriers order ordinary loads and stores among themselves only. On an H200, TMA did overwrite a slot between a
 * warp's release of it and that warp's earlier ld.shared. */
INLINE void check_fenced(const Warp *w, Stamp mine, Stamp other, uint32_t address) {
    if ((other.kind == ACCESS_READ || other.kind == ACCESS_WRITE) &&
        other.time > w->clock[AGENT_FENCED * w->run->cluster_warps + other.agent])
        sim_fault(w, mine.lane,
                  "no fence.proxy.async lies between this %s of shared memory at offset %u and the %s by %s",
                  mine.kind == ACCESS_ASYNC_READ ? "read" : "write", address - SHARED_BASE,
                  other.kind == ACCESS_READ ? "load" : "store", describe(w, other));
}

INLINE void read_cell(const Warp *w, Cell *cell, Stamp mine, uint32_t address) {
    Stamp write = cell->write;
    if (!is_past(w, mine, write) && !saw_a_copy(w, cell, mine))
        report(w, mine, write, address);
    if (mine.kind == ACCESS_ASYNC_READ && !cell->copiers)
        check_fenced(w, mine, write, address);
    if (cell->atomic || mine.kind == ACCESS_ATOMIC) {
        for (int i = 0; i < READERS; i++)
            if ((cell->reads[i].kind == ACCESS_ATOMIC) != (mine.kind == ACCESS_ATOMIC) &&
                !is_past(w, mine, cell->reads[i]))
                report(w, mine, cell->reads[i], address);
        cell->atomic = true;
    }
    add_reader(w, cell, mine, address);
}

/* `data` is what will be written over `old`, or NULL if that is not known. */
INLINE void write_cell(const Warp *w, Cell *cell, Stamp mine, uint32_t address, const uint8_t *old, const uint8_t *data,
                       uint32_t bytes) {
    Stamp write = cell->write;
    if (!is_past(w, mine, write)) {
        if (!data || memcmp(old, data, bytes) != 0 || (write.kind == ACCESS_IN_FLIGHT && mine.kind != ACCESS_IN_FLIGHT))
            report(w, mine, write, address);
        cell->copiers |= (uint16_t)(1U << w->id % 16);
        if (mine.kind == ACCESS_WRITE)
            add_reader(w, cell, mine, address);
        return;
    }
    for (int i = 0; i < READERS; i++)
        if (!is_past(w, mine, cell->reads[i]))
            report(w, mine, cell->reads[i], address);
    if (mine.kind == ACCESS_IN_FLIGHT && w->run->program->code.at[mine.pc].op == I_BULK) {
        check_fenced(w, mine, write, address);
        for (int i = 0; i < READERS; i++)
            check_fenced(w, mine, cell->reads[i], address);
    }
    *cell = (Cell){.write = mine};
}

static void split(const Warp *w, Chunk *chunk, int splits) {
    if (!chunk->parts)
        chunk->parts = NEW_ARRAY(w->run->s, Cell, CHUNK);
    if (!chunk->splits)
        chunk->parts[0] = chunk->whole;
    for (int i = (1 << splits) - 1; i > 0; i--)
        chunk->parts[i] = chunk->parts[i >> (splits - chunk->splits)];
    chunk->splits = splits;
}

/* The first cell of an access of at most 16 bytes, and the size of the cells there. */
INLINE Cell *cells_of(const Warp *w, Chunk *chunk, uint32_t address, uint32_t bytes, uint32_t *size) {
    int splits = 4 - __builtin_ctz(bytes);
    if (splits > chunk->splits)
        split(w, chunk, splits);
    *size = CHUNK >> chunk->splits;
    return chunk->splits ? &chunk->parts[address % CHUNK >> (4 - chunk->splits)] : &chunk->whole;
}

void sim_note_read(Warp *w, Stamp stamp, SharedPlace at, uint32_t bytes) {
    uint32_t step = MIN(bytes, CHUNK), size;
    for (uint32_t address = at.address; address < at.address + bytes; address += step) {
        Cell *cell = cells_of(w, &at.block->shadow[address / CHUNK], address, step, &size);
        for (uint32_t i = 0; i < step; i += size)
            read_cell(w, cell++, stamp, address + i);
    }
}

void sim_note_write(Warp *w, Stamp stamp, SharedPlace at, const void *data, uint32_t bytes) {
    uint32_t step = MIN(bytes, CHUNK), size;
    uint8_t *old = at.block->shared + at.address;
    for (uint32_t done = 0; done < bytes; done += step) {
        Chunk *chunk = &at.block->shadow[(at.address + done) / CHUNK];
        Cell *cell = cells_of(w, chunk, at.address + done, step, &size);
        bool alike = true;
        for (uint32_t i = done; i < done + step; i += size) {
            write_cell(w, cell, stamp, at.address + i, old + i, data ? (const uint8_t *)data + i : NULL, size);
            alike &= !cell++->copiers;
        }
        if (step == CHUNK && chunk->splits && alike) {
            chunk->whole = chunk->parts[0];
            chunk->splits = 0;
        }
    }
    if (data)
        memcpy(old, data, bytes);
}

void sim_note_landed(const Warp *w, Stamp stamp, SharedPlace at, uint32_t bytes) {
    uint32_t step = MIN(bytes, CHUNK), size;
    for (uint32_t address = at.address; address < at.address + bytes; address += step) {
        Cell *cell = cells_of(w, &at.block->shadow[address / CHUNK], address, step, &size);
        for (uint32_t i = 0; i < step; i += size, cell++) {
            if (cell->write.kind != ACCESS_IN_FLIGHT)
                continue;
            if (cell->copiers)
                cell->copiers |= (uint16_t)(1U << cell->write.agent % 16);
            cell->write = stamp;
        }
    }
}
