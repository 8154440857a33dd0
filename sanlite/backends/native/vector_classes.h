// The 256-bit vectors as classes, for a compiler that lacks GCC's vector types. They have only what the kernels use.

template <class Lane, class Register>
inline Lane lane_of(Register value, Int index) {
    Lane lanes[sizeof value / sizeof(Lane)];
    std::memcpy(lanes, &value, sizeof value);
    return lanes[index];
}

template <class Lane>
struct Integers {
    static constexpr bool SHORT = sizeof(Lane) == 2;
    __m256i value;

    Integers() = default;
    explicit Integers(__m256i bits) : value(bits) {}
    Integers(Lane each) : value(SHORT ? _mm256_set1_epi16(short(each)) : _mm256_set1_epi32(int(each))) {}
    template <class Other>
    explicit Integers(Integers<Other> other) : value(other.value) {}
    operator __m256i() const { return value; }
    Lane operator[](Int index) const { return lane_of<Lane>(value, index); }

    friend INLINE Integers operator+(Integers a, Integers b) {
        return Integers(SHORT ? _mm256_add_epi16(a.value, b.value) : _mm256_add_epi32(a.value, b.value));
    }
    friend INLINE Integers operator-(Integers a, Integers b) {
        return Integers(SHORT ? _mm256_sub_epi16(a.value, b.value) : _mm256_sub_epi32(a.value, b.value));
    }
    friend INLINE Integers operator<<(Integers a, int bits) {
        return Integers(SHORT ? _mm256_slli_epi16(a.value, bits) : _mm256_slli_epi32(a.value, bits));
    }
};

using Ints = Integers<uint32_t>;
using SignedInts = Integers<int32_t>;
using Shorts = Integers<uint16_t>;

INLINE Ints operator*(Ints a, Ints b) { return Ints(_mm256_mullo_epi32(a.value, b.value)); }
INLINE SignedInts operator>>(SignedInts a, int bits) { return SignedInts(_mm256_srai_epi32(a.value, bits)); }
INLINE SignedInts operator<(SignedInts a, SignedInts b) { return SignedInts(_mm256_cmpgt_epi32(b.value, a.value)); }
INLINE SignedInts choose(SignedInts mask, SignedInts a, SignedInts b) {
    return SignedInts(_mm256_blendv_epi8(b.value, a.value, mask.value));
}

struct Floats {
    __m256 value;

    Floats() = default;
    Floats(__m256 values) : value(values) {}
    Floats(float each) : value(_mm256_set1_ps(each)) {}
    operator __m256() const { return value; }
    float operator[](Int index) const { return lane_of<float>(value, index); }
};

INLINE Floats operator+(Floats a, Floats b) { return _mm256_add_ps(a.value, b.value); }
INLINE Floats operator-(Floats a, Floats b) { return _mm256_sub_ps(a.value, b.value); }
INLINE Floats operator*(Floats a, Floats b) { return _mm256_mul_ps(a.value, b.value); }
INLINE SignedInts operator>(Floats a, Floats b) {
    return SignedInts(_mm256_castps_si256(_mm256_cmp_ps(a.value, b.value, _CMP_GT_OQ)));
}
INLINE SignedInts operator==(Floats a, Floats b) {
    return SignedInts(_mm256_castps_si256(_mm256_cmp_ps(a.value, b.value, _CMP_EQ_OQ)));
}
INLINE Floats choose(SignedInts mask, Floats a, Floats b) {
    return _mm256_blendv_ps(b.value, a.value, _mm256_castsi256_ps(mask.value));
}
