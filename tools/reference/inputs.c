#include "reference/inputs.h"

#include <math.h>
#include <sys/param.h>

#define MOST_FULL_FACTORS 8 /* each is below 2, so their product fits every type */

/* Random bits for one element: some that all ranks share, and some of this rank's own. */
struct draw {
    uint64_t shared, own;
    int place; /* of the rank, counted from one that the element picks */
};

static uint64_t scramble(uint64_t bits)
{
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93U;
    return bits ^ bits >> 32;
}

static struct draw draw_for(const struct trial *trial, int rank, size_t index)
{
    uint64_t shared = scramble(scramble(trial->seed + 1) + index % TRIAL_PERIOD);

    return (struct draw){ .shared = shared,
                          .own = scramble(shared + (uint64_t)rank + 1),
                          .place =
                              (int)(((shared >> 32) + (uint64_t)rank) % (uint64_t)trial->nranks) };
}

/* The bits that a sum of so many numbers may have beyond those of one. */
static int carry_bits(int count)
{
    return count > 1 ? 32 - __builtin_clz((unsigned)count - 1) : 0;
}

/* Floats narrower than fp32 are worked in fp32. */
static int working_precision(weft_datatype type)
{
    return number_precision(type == WEFT_FLOAT64 ? type : WEFT_FLOAT32);
}

/* An odd number of exactly @p bits bits. */
static uint64_t full_integer(uint64_t random, int bits)
{
    return random >> (64 - bits) | UINT64_C(1) << (bits - 1) | 1;
}

static double with_sign(uint64_t random, double magnitude)
{
    return random & 1 ? -magnitude : magnitude;
}

/* Between 1 and 2 in magnitude, and with its last bit set. */
static double full_fraction(weft_datatype type, uint64_t random)
{
    int bits = number_precision(type);
    return with_sign(random, ldexp((double)full_integer(random, bits), 1 - bits));
}

/*
 * A whole number of units. One rank's has all p bits and is below 3/4 of 2^p, and the others'
 * together are below 1/4 of that, so every partial sum fits p bits. The unit differs by element.
 */
static double wide_term(const struct trial *trial, struct draw draw)
{
    int bits = number_precision(trial->type);
    uint64_t units = draw.place == 0
                         ? full_integer(draw.own, bits) & ~(UINT64_C(1) << (bits - 2))
                         : full_integer(draw.own, MAX(bits - 2 - carry_bits(trial->nranks - 1), 1));

    return with_sign(draw.own, ldexp((double)units, (int)(draw.shared % 41) - 20 - bits));
}

/* All are full, and at most so far apart in size that their sums fit fp32. */
static double narrow_term(const struct trial *trial, struct draw draw)
{
    int spare =
        working_precision(trial->type) - number_precision(trial->type) - carry_bits(trial->nranks);
    uint64_t sizes = (uint64_t)MIN(MAX(spare + 1, 1), 3);

    return ldexp(full_fraction(trial->type, draw.own), (int)((draw.own >> 1) % sizes));
}

static int count_full_factors(const struct trial *trial, struct draw draw)
{
    return MIN(1 + (int)(draw.shared % MOST_FULL_FACTORS), trial->nranks);
}

/* Such an element of a scaled sum is rounded just once, so it too shows the loss of a last bit. */
static bool has_one_term(const struct trial *trial, struct draw draw)
{
    return (trial->op == WEFT_AVG || trial->op == NUMBER_MUL_SUM) && !trial_is_lossy(trial) &&
           draw.shared % 4 == 0;
}

static uint64_t float_input(const struct trial *trial, struct draw draw)
{
    weft_datatype type = trial->type;

    if (has_one_term(trial, draw) && draw.place)
        return 0;
    if (trial->op == WEFT_PROD)
        return number_encode(type, draw.place < count_full_factors(trial, draw)
                                       ? full_fraction(type, draw.own)
                                       : with_sign(draw.own, 1));
    if (trial->op != WEFT_MAX && trial->op != WEFT_MIN)
        return number_encode(type, weft_type_size(type) >= sizeof(float)
                                       ? wide_term(trial, draw)
                                       : narrow_term(trial, draw));
    /* In every other element, the last two bits decide. */
    uint64_t random = draw.shared & 2 ? draw.shared : draw.own;
    return number_encode(type, ldexp(full_fraction(type, random), (int)(random >> 2 & 7) - 4)) ^
           (draw.own >> 8 & 3);
}

/* Each bit is set with so small a chance that it is clear on all ranks about as often as not. */
static uint64_t sparse_bits(const struct trial *trial, struct draw draw)
{
    uint64_t bits = draw.own;

    for (int i = 0; i < carry_bits(trial->nranks); i++)
        bits &= scramble(draw.own + (uint64_t)i);
    return bits;
}

static uint64_t integer_input(const struct trial *trial, struct draw draw)
{
    uint64_t one_bit = UINT64_C(1) << (draw.own >> 16) % (8 * weft_type_size(trial->type));

    switch (trial->op) {
    case WEFT_PROD: /* odd, or it would soon be 0 */
        return draw.own | 1;
    case WEFT_MAX:
    case WEFT_MIN:
        return draw.shared & 2 ? draw.shared ^ (draw.own & 3) : draw.own;
    case WEFT_BAND:
        return ~sparse_bits(trial, draw);
    case WEFT_BOR:
        return sparse_bits(trial, draw);
    case WEFT_LAND:
        return sparse_bits(trial, draw) & 1 ? 0 : one_bit;
    case WEFT_LOR:
        return sparse_bits(trial, draw) & 1 ? one_bit : 0;
    case WEFT_LXOR:
        return draw.own & 1 ? one_bit : 0;
    default:
        return draw.own;
    }
}

uint64_t trial_input(const struct trial *trial, int rank, size_t index)
{
    struct draw draw = draw_for(trial, rank, index);

    if (trial_is_lossy(trial) && trial->op != WEFT_PROD)
        return number_encode(trial->type, full_fraction(trial->type, draw.own));
    if (!trial_shapes[trial->kind].reduces)
        return draw.own;
    return (number_is_float(trial->type) ? float_input : integer_input)(trial, draw);
}

uint64_t trial_scalar(const struct trial *trial, int rank)
{
    uint64_t random = scramble(~(uint64_t)rank);

    if (number_is_float(trial->type))
        return number_encode(trial->type, full_fraction(trial->type, random));
    return random >> (64 - 8 * weft_type_size(trial->type)) | 1;
}

/* How often narrow floats may be rounded to their own type on the way, before the result is. */
static int narrow_roundings(const struct trial *trial)
{
    bool is_narrow = number_is_float(trial->type) && weft_type_size(trial->type) < sizeof(float);
    bool picks_one = trial->op == WEFT_MAX || trial->op == WEFT_MIN;

    return is_narrow && !picks_one && trial->nhosts > 1 ? 2 + carry_bits(trial->nhosts) : 0;
}

/* Scaling by a power of two rounds nothing. */
bool trial_depends_on_order(const struct trial *trial)
{
    if (narrow_roundings(trial))
        return true;
    return number_is_float(trial->type) && (trial->op == WEFT_PROD || trial->op == NUMBER_MUL_SUM ||
                                            (trial->op == WEFT_AVG && !powerof2(trial->nranks)));
}

/*
 * With a unit roundoff of u, k roundings change a product by at most about k u of itself, and a sum
 * by k u of the sum of its terms' magnitudes, in whatever order. The result is then rounded once.
 */
struct trial_bounds trial_bounds(const struct trial *trial, size_t index)
{
    weft_datatype type = trial->type;
    bool multiplies = trial->op == WEFT_PROD;
    struct draw draw = draw_for(trial, 0, index);
    int roundings = multiplies                  ? count_full_factors(trial, draw) - 1
                    : has_one_term(trial, draw) ? 0
                                                : trial->nranks;
    long double exact = multiplies;
    long double magnitude = 0;

    for (int rank = 0; rank < trial->nranks; rank++) {
        long double term = number_decode(type, trial_input(trial, rank, index));
        if (trial->op == WEFT_AVG)
            term *= number_reciprocal(type, trial->nranks);
        else if (trial->op == NUMBER_MUL_SUM)
            term *= number_decode(type, trial_scalar(trial, rank));
        exact = multiplies ? exact * term : exact + term;
        magnitude = multiplies ? fabsl(exact) : magnitude + fabsl(term);
    }
    /* The hundredth covers the terms of higher order, and this function's own roundings. */
    long double error = ldexpl(1.01L * roundings * magnitude, -working_precision(type));
    /* A sum is rounded once at each level on any path, but a product's roundings all add up. */
    int narrow = multiplies && narrow_roundings(trial) ? roundings : narrow_roundings(trial);
    long double growth = 1;
    while (narrow-- > 0)
        growth *= 1 + ldexpl(1, -number_precision(type));
    error += (growth - 1) * magnitude;
    return (struct trial_bounds){
        .low = number_decode(type, number_encode(type, (double)(exact - error))),
        .high = number_decode(type, number_encode(type, (double)(exact + error))),
    };
}

static double scale_of_element(const struct trial *trial, size_t index)
{
    bool picks_one =
        !trial_shapes[trial->kind].reduces || trial->op == WEFT_MAX || trial->op == WEFT_MIN;
    double scale = trial->op == WEFT_PROD;

    for (int rank = 0; rank < trial->nranks; rank++) {
        double term = fabs(number_decode(trial->type, trial_input(trial, rank, index)));
        if (picks_one)
            scale = fmax(scale, term);
        else if (trial->op == WEFT_PROD)
            scale *= term;
        else if (trial->op == NUMBER_MUL_SUM)
            scale += term * fabs(number_decode(trial->type, trial_scalar(trial, rank)));
        else
            scale += trial->op == WEFT_AVG ? term / trial->nranks : term;
    }
    return scale;
}

double trial_tolerance(const struct trial *trial)
{
    size_t count = trial_send_bytes(trial) / MAX(weft_type_size(trial->type), 1);
    double scale = 0;

    for (size_t index = 0; index < MIN(count, TRIAL_PERIOD); index++)
        scale = fmax(scale, scale_of_element(trial, index));
    return trial->max_error * scale;
}
