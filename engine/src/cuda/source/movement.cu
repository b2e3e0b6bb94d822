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
