// Kernels that only move elements. T is any type of the right size.

// Copies one part of a concatenation, whose rows lie `pitch` apart in the output.
template <class T, int N> struct Place {
    const T* part;
    T* out;
    i64 count, width, pitch;

    DEVICE void run() const {
        const i64 flat = thread_number() * N;
        if (flat >= count) return;
        i64 row = flat;
        const i64 column = peel(row, width);
        store(out + row * pitch + column, load<N>(part + flat));
    }
};

// From [outer, size, inner] to [outer, picks, inner].
template <class T, class Index, int N> struct Gather {
    const T* x;
    const Index* indices;
    T* out;
    i64 count, size, picks, inner;
    Reporter reporter;

    DEVICE void run() const {
        const i64 flat = thread_number() * N;
        if (flat >= count) return;
        i64 outer = flat;
        const i64 column = peel(outer, inner), index = indices[peel(outer, picks)];
        Pack<T, N> pack = {};
        if (0 <= index && index < size) {
            pack = load<N>(x + (outer * size + index) * inner + column);
        } else {
            reporter.report(index, size);
        }
        store(out + flat, pack);
    }
};

// `lines` leads to where each element's line begins in x, whose elements lie `along` apart.
template <class T, class Index, int MAX_RANK> struct GatherAlong {
    const T* x;
    const Index* indices;
    T* out;
    i64 count, size, along;
    Reporter reporter;
    Walk<1, MAX_RANK> lines;

    DEVICE void run() const {
        const i64 flat = thread_number();
        if (flat >= count) return;
        const i64 index = indices[flat];
        const bool inside = 0 <= index && index < size;
        if (!inside) reporter.report(index, size);
        out[flat] = inside ? x[lines.locate(flat)[0] + index * along] : T();
    }
};

// Adds [outer, picks, inner] to [outer, size, inner]; T is a float. Each thread owns one column of
// every so manyth row, so sums are taken in order and need no atomics. `shares` is a power of two.
template <class T, class Index> struct AddRows {
    const Index* indices;
    const T* updates;
    T* out;
    i64 count, shares, size, picks, inner;
    Reporter reporter;

    DEVICE void run() const {
        i64 outer = thread_number();
        if (outer >= count) return;
        const i64 column = peel(outer, inner), share = peel(outer, shares);
        for (i64 pick = 0; pick < picks; ++pick) {
            const i64 index = indices[pick];
            if ((index & (shares - 1)) != share) continue;
            if (0 <= index && index < size) {
                T& sum = out[(outer * size + index) * inner + column];
                sum = T(f32(sum) + f32(updates[(outer * picks + pick) * inner + column]));
            } else {
                reporter.report(index, size);
            }
        }
    }
};

struct Range {
    i64* out;
    i64 count;

    DEVICE void run() const {
        const i64 flat = thread_number();
        if (flat < count) out[flat] = flat;
    }
};
